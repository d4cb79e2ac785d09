from contextlib import closing

import anyio

from warmcron.daemon import live_check
from warmcron.daemon.wiring import open_store
from warmcron.runs import findings
from warmcron.simulator.script import Say, finish, tool_use


def model(*turns):
    """Answers a live check as a real model would, and a run with these turns."""
    turns = turns or (Say(finish("Done.")),)

    def answer(asked):
        if "finish" in asked.tool_names:
            return turns[min(asked.turn, len(turns) - 1)]
        if asked.results:
            return Say(f"It holds a {asked.results[0].text}.")
        is_asked = asked.tool_names and "green locker" in asked.first_text
        return Say(tool_use("open_locker", locker="green")) if is_asked else Say("OK.")

    return answer


async def check(world, *, waits=False, stop=None):
    """Run a live check as a process of its own would, and see that it keeps to the price that it states."""
    catalog = world.catalog()
    scopes = live_check.scopes(catalog, waits=waits)
    with closing(open_store(catalog, world.dependencies)) as store:
        report = await live_check.run(store, catalog, world.dependencies, scopes, stop or anyio.Event())
    assert report.cost_usd <= sum(each.at_most_usd for each in scopes)
    return report


def with_verdict(report, verdict):
    return {each.assumption for each in report.results if each.verdict == verdict}


def detail(report, assumption):
    (found,) = (each.detail for each in report.results if each.assumption == assumption)
    return found


def standing(world):
    return {each.assumption for each in world.store.query(lambda tx: findings.standing(tx, world.catalog()))}
