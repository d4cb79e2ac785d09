"""Trials and reruns in a `world`."""

from contextlib import closing

import anyio

from warmcron.daemon import foreground
from warmcron.daemon.wiring import open_store
from warmcron.scheduling.by_hand import Options, varied
from warmcron.simulator.script import Say, finish, tool_use
from warmcron.store.records import ScheduleState


async def by_hand(world, original=None, *, name="job", model=None, effort=None, **options):
    """Run one occurrence as `run` would, or as `rerun` would if given the original."""
    catalog = world.catalog()
    catalog = varied(catalog, catalog.config.schedule(name), model, effort)
    options = Options(repeats=original and original.id, **options)
    await anyio.sleep(0.001)
    with closing(open_store(catalog, world.dependencies)) as own:
        store = world.running.services.store if world.running and not options.trial else own
        return await foreground.run(
            store, catalog, world.dependencies, catalog.config.schedule(name), options
        )


async def trial(world, original=None, **options):
    return await by_hand(world, original, trial=True, **options)


def remembering(text):
    return Say(tool_use("remember", text=text), finish("Done."))


def memory(world):
    (state,) = world.all(ScheduleState)
    return state.memory


def last_opening(world):
    """The first message of the newest call."""
    return world.calls[-1].asked.first_text
