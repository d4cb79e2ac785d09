from warmcron.simulator.script import Say, tool_use
from warmcron.simulator.tokens import text_of
from warmcron.store.records import Attempt

LONG = text_of(7000)  # a history that is worth keeping


def wait_on(*calls):
    """A run that gathers a long history, makes these calls, and ends."""
    return Say(LONG, tool_use("work")), Say(*calls), Say("Done.")


def cold_pings(world):
    return [
        ping
        for ping in world.pings
        if ping.status == 200
        and (ping.billed.cache_write_5m or ping.billed.cache_write_1h or not ping.billed.cache_read)
    ]


def misses(world):
    return [event.fields for event in world.events("cache.miss")]


def attempts_from(world, source):
    return [attempt for attempt in world.all(Attempt) if attempt.source == source]


def seconds_between(earlier, later):
    return round((later.started_at - earlier.started_at).total_seconds())


def written(exchange):
    return exchange.billed.cache_write_5m + exchange.billed.cache_write_1h
