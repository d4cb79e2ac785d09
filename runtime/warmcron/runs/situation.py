"""Reads what a run's next action depends on, beyond the run's own state."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from warmcron.budget import tracker
from warmcron.budget.tracker import Headroom
from warmcron.runs import children
from warmcron.runs.actions import Routing
from warmcron.runs.batches import routing
from warmcron.runs.cache import first_writer, session_cache
from warmcron.runs.cache.first_writer import Leader
from warmcron.runs.lease import Services
from warmcron.runs.model import drafts
from warmcron.runs.state import Phase, Run
from warmcron.store.records import ZERO, Attempt, Wait
from warmcron.store.schema import attempts
from warmcron.store.states import AttemptState, CallState, WaitKind
from warmcron.store.transaction import Tx

_IDLE = timedelta(minutes=1)
_NOT_READ = Headroom((), ())


@dataclass(frozen=True)
class Situation:
    """The world around a run at one moment. Only what bears on the run's phase is filled in."""

    now: datetime
    draining: bool = False  # this process is stopping

    # While tool calls are open.
    requests: Sequence[Wait] = ()  # the approvals and device calls that they wait for
    children_end_by: datetime | None = None

    # Before a model call.
    backoff_until: datetime | None = None  # the model keeps failing
    leader: Leader | None = None  # another session is writing the same prefix
    headroom: Headroom = _NOT_READ
    holders_are_idle: bool = False  # others hold money for their wrap-ups, but nobody is calling a model
    cached_tokens: int = 0  # that the call can expect to read
    routing: Routing | None = None  # where the call could go in a batch
    after_batches: Headroom | None = None  # where it has waited for money, and batches are open


def observe(tx: Tx, run: Run, services: Services) -> Situation:
    if services.draining or run.phase in (Phase.NEW, Phase.BATCH, Phase.FILES, Phase.ENDED):
        return Situation(tx.now, services.draining)
    return _during_tools(tx, run) if run.phase is Phase.TOOLS else _before_call(tx, run, services)


def _during_tools(tx: Tx, run: Run) -> Situation:
    waiting = [call for call in run.calls if call.state is CallState.WAITING]
    requests = tx.get_many(Wait, [call.wait_id for call in waiting if call.wait_id])
    end = children.last_deadline(tx, run) if len(requests) < len(waiting) else None
    return Situation(tx.now, requests=requests, children_end_by=end)


def _before_call(tx: Tx, run: Run, services: Services) -> Situation:
    """Read only as far as the first wait that applies, in the order of `decide._wait_to_call`."""
    session = run.session
    if (retry_at := session.streaks.retry_at) and tx.now < retry_at:
        return Situation(tx.now)
    if tx.now < run.deadline:
        if until := services.backoff.holds_until(run.plan.model, session.id, tx.now):
            return Situation(tx.now, backoff_until=until)
        if leader := first_writer.leader_of(tx, run):
            return Situation(tx.now, leader=leader)
    caps = tracker.caps_of(tx, session, run.schedule, services.catalog.config.settings.budget)
    # A child and its parent send the same prefix, and need not each keep the price of missing it.
    headroom = tracker.headroom(tx, caps, session, drafts.cold_prompt(run) if session.parent_id else ZERO)
    is_held_up = not session.held_usd and headroom.left() < headroom.left(holds=0)
    return Situation(
        tx.now,
        headroom=headroom,
        holders_are_idle=is_held_up and _is_idle(tx),
        cached_tokens=session_cache.warm_tokens(tx, run),
        routing=routing.of_next_call(tx, run, services.catalog, headroom),
        after_batches=_after_batches(tx, headroom) if session.waits_for is WaitKind.BUDGET else None,
    )


def _after_batches(tx: Tx, headroom: Headroom) -> Headroom | None:
    batched = [each for each in tx.find_by(Attempt, state=AttemptState.OPEN) if each.batch_id]
    return headroom.after(batched) if batched else None


def _is_idle(tx: Tx) -> bool:
    """Whether the newest model call, of any session, ended a while ago or waits in a batch."""
    newest = tx.where(Attempt, attempts.c.max_tokens > 0, order=[attempts.c.id.desc()], limit=1)
    return all(each.ended_at <= tx.now - _IDLE if each.ended_at else each.batch_id for each in newest)
