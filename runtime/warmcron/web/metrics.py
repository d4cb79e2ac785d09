"""`/metrics`, for Prometheus."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal

import anyio
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import Metric
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from warmcron.errors import WarmcronError
from warmcron.store.states import LIVE, Status
from warmcron.views.overview import Activity, FleetView, Overview, ScheduleView, overview
from warmcron.web.site import Site


class Metrics:
    def __init__(self, site: Site) -> None:
        self._site = site

    def routes(self) -> list[Route]:
        return [Route("/metrics", self._metrics)]

    async def _metrics(self, request: Request) -> Response:
        site, shown = self._site, None
        with suppress(WarmcronError):  # the rest matters most when the journal is out of reach
            shown = await site.read(lambda tx: overview(tx, site.config, site.store.state_dir))
        process = list(_of_process(site, store_up=bool(shown) and not site.store.trouble))

        def encode() -> bytes:
            journal = _of_journal(shown) if shown else ()
            return generate_latest(_Scrape([*process, *journal, *PROCESS_COLLECTOR.collect()]))

        return Response(await anyio.to_thread.run_sync(encode), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@dataclass(frozen=True)
class _Scrape:
    metrics: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.metrics


def _of_process(site: Site, store_up: bool) -> Iterator[Metric]:
    tally, tick = site.tally, site.daemon.timers.ticked_at.timestamp()
    yield _metric("store_up", "", "Whether the journal is in working order.", {(): store_up})
    yield _metric("scheduler_tick_timestamp_seconds", "", "When the scheduler last ticked.", {(): tick})
    yield _metric("occurrences_total", "schedule status", "Occurrences that ended.", tally.occurrences)
    yield _metric("requests_total", "schedule cache_source", "Requests to a provider.", tally.requests)
    yield _metric("cost_usd_total", "schedule cache_source", "What the requests cost.", tally.cost_usd)
    yield _metric("tokens_total", "schedule kind", "Tokens, by how they were billed.", tally.tokens)
    yield _metric("events_total", "event level", "Lines of the daemon's log.", tally.events)


def _of_journal(shown: Overview) -> Iterator[Metric]:
    schedules = {each.schedule_id: each for each in shown.schedules}
    yield from _spend("budget", "period", {(): shown})
    yield from _spend("fleet", "fleet period", {(each.fleet,): each for each in shown.fleets})
    yield from _spend("schedule", "schedule period", {(name,): each for name, each in schedules.items()})
    live = {
        (name, status): sum(run.status is status for run in each.live)
        for name, each in schedules.items()
        for status in LIVE
    }
    yield _metric("occurrences_live", "schedule status", "Occurrences that have not ended.", live)
    paused = {(name,): each.state is Activity.PAUSED for name, each in schedules.items()}
    yield _metric("schedule_paused", "schedule", "Whether it is paused.", paused)
    broken = {(name,): each.state is Activity.BROKEN for name, each in schedules.items()}
    yield _metric("schedule_broken", "schedule", "Whether a mistake keeps it from running.", broken)
    failed = {(name,): each.last.status is Status.FAILED for name, each in schedules.items() if each.last}
    yield _metric("schedule_last_failed", "schedule", "Whether its last occurrence failed.", failed)
    due = {(name,): each.next_due.timestamp() for name, each in schedules.items() if each.next_due}
    yield _metric("schedule_next_due_timestamp_seconds", "schedule", "When it is next due.", due)
    yield _metric("approvals_open", "", "Requests that wait for an answer.", {(): len(shown.approvals)})
    yield _metric("deliveries_pending", "", "Messages in the outbox.", {(): shown.pending_deliveries})
    lost = {(name,): 0 for name in schedules}
    lost |= {(each.schedule_id,): each.count for each in shown.troubles.undelivered}
    yield _metric("results_undelivered", "schedule", "Results that wait to be resent or dismissed.", lost)


def _spend(
    prefix: str, labels: str, owners: Mapping[tuple[str, ...], Overview | FleetView | ScheduleView]
) -> Iterator[Metric]:
    spends = {
        (*key, period): spend
        for key, owner in owners.items()
        for period, spend in (("day", owner.today), ("month", owner.month))
        if spend
    }
    spent = {key: each.spent_usd for key, each in spends.items()}
    yield _metric(f"{prefix}_spent_usd", labels, "Spent in this day or month.", spent)
    caps = {key: each.cap_usd for key, each in spends.items() if each.cap_usd is not None}
    yield _metric(f"{prefix}_cap_usd", labels, "The cap on this day or month.", caps)


def _metric[Labels: tuple[str, ...]](
    name: str, labels: str, meaning: str, samples: Mapping[Labels, Decimal | float]
) -> Metric:
    kind = "counter" if name.endswith("_total") else "gauge"
    metric = Metric(f"warmcron_{name.removesuffix('_total')}", meaning, kind)
    for values, number in samples.items():
        metric.add_sample(f"warmcron_{name}", dict(zip(labels.split(), values, strict=True)), float(number))
    return metric
