"""What happens in the demo, scene by scene, with the real daemon doing the work."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import anyio

from warmcron.cli.demo import model, samples
from warmcron.cli.demo.stage import DISK_WATCH, KEY, LOG_WATCH, WEEKLY_NOTES, stage
from warmcron.daemon import foreground, service
from warmcron.daemon.wiring import Dependencies
from warmcron.simulator.server import Simulator
from warmcron.views.details import Details, details


@dataclass(frozen=True)
class Scene:
    schedule_id: str
    caption: str
    logged: tuple[str, ...] = ()  # what the watched service logs just before


SCENES = (
    Scene(LOG_WATCH, "An error appears in a log, and turns out to be harmless.", samples.HICCUP),
    Scene(LOG_WATCH, "Nothing has changed, so the model is not called."),
    Scene(LOG_WATCH, "Real trouble. The prefix is still in the cache.", samples.OUTAGE),
    Scene(WEEKLY_NOTES, "Three children read notes, on their parent's prefix."),
    Scene(DISK_WATCH, "Its gate looks at this machine's disks."),
)


async def perform(root: Path, show: Callable[[Scene, Details], None]) -> None:
    """Run each scene on a real daemon against the simulator, and pass its occurrence to `show`."""
    stop = anyio.Event()

    async def direct(daemon: service.Daemon) -> None:
        samples.write_notes(root, daemon.services.store.clock.now().astimezone().date())
        for scene in SCENES:
            show(scene, await _play(daemon, root, scene))
        stop.set()

    async with Simulator(model.answer, api_key=KEY).serve() as base_url:
        await service.serve(stage(root, base_url), Dependencies(), stop, [direct])


async def _play(daemon: service.Daemon, root: Path, scene: Scene) -> Details:
    store, catalog = daemon.services.store, daemon.services.catalog
    samples.add_to_log(root, scene.logged, store.clock.now().astimezone())
    queued = await foreground.start_by_hand(store, catalog, catalog.config.schedule(scene.schedule_id))
    await foreground.run_to_end(store, catalog, Dependencies(), queued)
    return await store.read(lambda tx: details(tx, queued.id))
