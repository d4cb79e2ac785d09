"""Holds the journal against the simulator's bill, the webhook's inbox and each workload's records."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise

import sqlalchemy as sa

from benchmarks.crashes.bill import PRICES, bill_of
from benchmarks.crashes.outside import Outside
from warmcron.config.timetable import EPOCH
from warmcron.context.transcript import text_of
from warmcron.runs import snapshots
from warmcron.simulator.server import Exchange
from warmcron.store.records import Account, Attempt, Delivery, Event, Occurrence, Session
from warmcron.store.states import LIVE, AttemptState
from warmcron.store.transaction import Tx

_SHOWN = 10  # breaches of one promise
_MARKER = re.compile(rb',"cache_control":\{[^}]*\}')


@dataclass(frozen=True)
class Audit:
    breaches: dict[str, list[str]]  # by promise
    figures: dict[str, object]

    @property
    def broken(self) -> dict[str, list[str]]:
        return {promise: found for promise, found in self.breaches.items() if found}

    @property
    def verdicts(self) -> str:
        return "\n".join(
            "\n          ".join([f"{'BROKEN' if found else 'holds':<8}{promise}", *found[:_SHOWN]])
            for promise, found in self.breaches.items()
        )


def audit(tx: Tx, outside: Outside, since: datetime, until: datetime, strays: list[str]) -> Audit:
    due_times = _due_times(tx, outside.periods, since, until)
    own: dict[str, Iterable[str]] = {
        "Every due time has one occurrence or is counted as missed": due_times,
        "No process outlives its daemon": strays,
    }
    if not tx.is_shared:
        own["The database is sound"] = set(tx.connection.scalars(sa.text("PRAGMA integrity_check"))) - {"ok"}
    return audit_with(own, tx, outside)


def audit_with(
    own: dict[str, Iterable[str]], tx: Tx, outside: Outside, *, after_freezes: bool = False
) -> Audit:
    """Adds the checks that hold for any timetable and any database, and those of each workload."""
    checks = own | {
        "Every run reaches an end": _endings(tx),
        "No stored answer is paid for twice": _payments(tx, outside),
        "Each request extends the one before it": _prefixes(outside, after_freezes),
        "The ledger equals the bill, but for estimates above it": _ledger(tx, outside),
        "Each result is delivered, under one key and as one file": _deliveries(tx, outside),
    }
    figures = _figures(tx, outside)
    for workload in outside.workloads:
        checks |= workload.checks(tx)
        figures |= workload.figures(tx)
    return Audit({promise: list(found) for promise, found in checks.items()}, figures)


def _due_times(tx: Tx, periods: Mapping[str, timedelta], since: datetime, until: datetime) -> Iterator[str]:
    counted = tx.find_by(Event, event="schedule.missed")
    for name, period in periods.items():
        slots = range((since - EPOCH) // period + 1, (until - EPOCH) // period + 1)
        stored = Counter(each.scheduled_for for each in tx.find_by(Occurrence, schedule_id=name))
        yield from (f"{name} at {due}" for due in stored if stored[due] > 1 or (due - EPOCH) % period)
        lacking = {EPOCH + slot * period for slot in slots} - set(stored)
        if len(lacking) != sum(each.fields["count"] for each in counted if each.schedule_id == name):
            yield f"{name} lacks {sorted(map(str, lacking))}"


def _endings(tx: Tx) -> Iterator[str]:
    yield from (repr(each) for each in (*tx.where(Occurrence), *tx.where(Session)) if each.status in LIVE)
    yield from map(repr, tx.find_by(Attempt, state=AttemptState.OPEN))
    yield from (repr(each) for each in tx.where(Account) if each.reserved or each.held)
    details = (each.fields["detail"] for each in tx.find_by(Event, event="run.interrupted"))
    yield from (detail for detail in details if "fault in warmcron" in detail)


def _payments(tx: Tx, outside: Outside) -> Iterator[str]:
    """A turn is sent again only after an attempt whose answer was never stored."""
    tasks = {
        session.id: [text_of([block]) for block in snapshots.transcript(tx, session.id, 0)[0].parsed()]
        for session in tx.where(Session)
        if session.plan
    }
    turns: defaultdict[tuple[str, int], list[Attempt]] = defaultdict(list)
    for attempt in tx.where(Attempt, order=["id"]):
        if attempt.session_id and attempt.max_tokens:
            turns["\n".join(tasks[attempt.session_id]), attempt.messages].append(attempt)
    calls = (each.asked for each in outside.sim.exchanges if not each.is_ping)
    for turn, sent in Counter((each.first_text, len(each.body["messages"])) for each in calls).items():
        if sent > len(turns[turn]) or any(each.state is AttemptState.ANSWERED for each in turns[turn][:-1]):
            yield f"{turn} was sent {sent} times: {[each.state for each in turns[turn]]}"


def _prefixes(outside: Outside, after_freezes: bool) -> Iterator[str]:
    """A keep-alive repeats a request, so it can arrive just behind the next one.

    A node that was frozen between a reservation and its request sends that when it wakes. By then its
    successor has sent the same bytes, and gone on.
    """
    conversations: defaultdict[str, list[Exchange]] = defaultdict(list)
    for exchange in outside.sim.exchanges:
        conversations[exchange.asked.first_text].append(exchange)
        if exchange.status != 200:
            yield f"{exchange.status}: {exchange.error}"
    for task, exchanges in conversations.items():
        calls = [_cache_key(each) for each in exchanges if not each.is_ping]
        in_order = list(dict.fromkeys(calls)) if after_freezes else calls
        if not all(after.startswith(before) for before, after in pairwise(in_order)):
            yield task
        if calls and not {_cache_key(each) for each in exchanges if each.is_ping} <= set(calls):
            yield f"a keep-alive of {task}"


def _cache_key(exchange: Exchange) -> bytes:
    raw = _MARKER.sub(b"", exchange.asked.raw)
    return raw[: raw.rindex(b'],"max_tokens"')]


def _ledger(tx: Tx, outside: Outside) -> Iterator[str]:
    """Each exact charge is the bill of one request, and each other bill has an estimate that covers it."""
    attempts = tx.where(Attempt)
    billed = Counter(cost for each in outside.sim.exchanges if (cost := bill_of(each)))
    exact = Counter(each.cost_usd for each in attempts if each.cost_usd and not each.estimated)
    yield from (f"{cost} was charged and not billed" for cost in exact - billed)
    estimates = sorted((each.cost_usd for each in attempts if each.estimated), reverse=True)
    for rank, cost in enumerate(sorted((billed - exact).elements(), reverse=True)):
        if rank >= len(estimates) or estimates[rank] < cost:
            yield f"{cost} was billed and not charged"
    months = (each for each in tx.where(Account) if re.fullmatch(r"all/\d+-\d+", each.id))
    if sum(each.spent for each in months) != sum(each.cost_usd for each in attempts):
        yield "the months' total is not the sum of the attempts"
    for occurrence in tx.where(Occurrence):
        if occurrence.cost_usd != sum(
            each.cost_usd for each in attempts if each.occurrence_id == occurrence.id
        ):
            yield f"the cost of {occurrence.id} is not the sum of its attempts"


def _deliveries(tx: Tx, outside: Outside) -> Iterator[str]:
    results = Counter(each.id for each in tx.where(Occurrence) if each.has_result and outside.delivers)
    keys = Counter(occurrence_id for occurrence_id, _ in set(outside.posted))
    yield from (
        f"{each} came under {keys[each]} keys" for each in results | keys if results[each] != keys[each]
    )
    if (files := len(list((outside.root / "reports").glob("*.md")))) != len(results):
        yield f"{files} files for {len(results)} results"


def _figures(tx: Tx, outside: Outside) -> dict[str, object]:
    attempts, exchanges = tx.where(Attempt), outside.sim.exchanges
    estimates = [each for each in attempts if each.estimated]
    ends = Counter(
        f"{each.status} ({each.reason})" if each.reason else str(each.status) for each in tx.where(Occurrence)
    )
    return {
        "occurrences": ", ".join(f"{count} {end}" for end, count in ends.most_common()),
        "model calls": sum(not each.is_ping for each in exchanges),
        "keep-alives": sum(each.is_ping for each in exchanges),
        "model calls cut short": sum(bool(each.max_tokens) for each in estimates),
        "keep-alives cut short": sum(not each.max_tokens for each in estimates),
        "deliveries tried again": sum(each.tries > 1 for each in tx.where(Delivery)),
        "simulated bill": f"${outside.sim.bill(PRICES):.4f}",
        "ledger": f"${sum(each.cost_usd for each in attempts):.4f}",
        "of which estimates": f"${sum(each.cost_usd for each in estimates):.4f}",
    }
