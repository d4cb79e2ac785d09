"""A start by hand through the API: a run, a rerun or a trial, of a schedule or a fleet."""

from dataclasses import replace
from functools import partial

import anyio
from starlette.exceptions import HTTPException

from warmcron.config.schedule import Schedule
from warmcron.daemon import foreground
from warmcron.daemon.endpoints import check_endpoints
from warmcron.errors import UsageError
from warmcron.runs import validation
from warmcron.runs.definition import Catalog
from warmcron.scheduling import by_hand, fleets
from warmcron.store.records import Occurrence
from warmcron.store.states import LIVE
from warmcron.views.occurrences import Summary, summaries
from warmcron.web.inputs import Start
from warmcron.web.site import Site


async def start(
    site: Site, name: str, wanted: Start, original: Occurrence | None = None
) -> Summary | list[Summary]:
    """Queue an occurrence, or one for each member of a fleet."""
    catalog, schedules, options = await anyio.to_thread.run_sync(
        _checked, site.catalog, name, wanted, original
    )
    if options.trial:
        started = [await _start_trial(site, catalog, schedules[0], options)]
    else:
        started = await fleets.start_all(site.write, catalog, schedules, options)
    found = await site.read(lambda tx: summaries(tx, started))
    return found if name in catalog.config.fleets else found[0]


def _checked(
    catalog: Catalog, name: str, wanted: Start, original: Occurrence | None
) -> tuple[Catalog, list[Schedule], by_hand.Options]:
    """The catalog, the schedules and the options to start with. What cannot be given is a 400."""
    schedules = validation.all_runnable(catalog, name)
    first = schedules[0]
    if name in catalog.config.fleets and (original or wanted.trial):
        what = "rerun" if original else "trial"
        raise HTTPException(400, f"{name} is a fleet, and a {what} is of one member, such as {first.id}.")
    is_varied = wanted.model is not None or wanted.effort
    if is_varied and not wanted.trial:
        raise HTTPException(400, "Only a trial takes a model or an effort. For real runs, edit the schedule.")
    try:
        given = validation.checked_inputs(
            catalog, schedules, wanted.inputs, original.inputs if original else None
        )
        if is_varied:
            catalog = by_hand.varied(catalog, first, wanted.model, wanted.effort)
            schedules = [catalog.config.schedule(first.id)]
    except UsageError as error:
        raise HTTPException(400, str(error).replace("--model: ", "")) from None
    check_endpoints(catalog, first.id)
    return catalog, schedules, by_hand.Options(given, wanted.trial, original.id if original else None)


async def _start_trial(
    site: Site, catalog: Catalog, schedule: Schedule, options: by_hand.Options
) -> Occurrence:
    """Start a trial on a worker of its own in this daemon, where it takes no real run's slot."""
    services = replace(site.daemon.services)  # a worker drains the services that it is given
    trial = await site.write(partial(foreground.start_trial, services.owner, catalog, schedule, options))
    if trial.status in LIVE:
        # The daemon has joined the cluster already, and its heartbeat covers this worker.
        site.tasks.start_soon(partial(foreground.work_on_trial, services, trial, alone=True))
    return trial
