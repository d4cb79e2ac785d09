"""All there is to say about one occurrence."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from statistics import median_low

from warmcron.delivery.targets import label
from warmcron.store.payloads import Payload
from warmcron.store.records import Delivery, Occurrence
from warmcron.store.schema import deliveries, occurrences
from warmcron.store.states import DeliveryKind, DeliveryState, Reason, Source, Status
from warmcron.store.transaction import Tx
from warmcron.views.attempts import AttemptView, attempts_of, sessions_of
from warmcron.views.charges import Charge, charges
from warmcron.views.given import SourceView, payload_of, sources_of
from warmcron.views.occurrences import Entry, Summary, entries
from warmcron.views.progress import Pending, pending
from warmcron.views.timeline import Step, steps

_COMPARED_WITH = 100  # earlier due times that say what is usual


@dataclass(frozen=True)
class SessionView:
    session_id: str
    name: str
    cache_source: Source
    parent_session_id: str | None
    status: Status
    reason: Reason | None
    detail: str | None
    result: str | None  # a child's report, or a question's answer
    model_calls: int
    tool_calls: int
    cost_usd: Decimal  # of its own attempts, without its children's


@dataclass(frozen=True)
class DeliveryView:
    kind: DeliveryKind
    target: str  # a label, which holds no secret
    state: DeliveryState
    tries: int
    error: str | None
    retry_at: datetime | None


@dataclass(frozen=True)
class Follower:
    occurrence_id: str
    schedule_id: str
    status: Status


@dataclass(frozen=True)
class Medians:
    """Medians over the schedule's earlier occurrences that called the model."""

    occurrences: int
    cost_usd: Decimal
    model_calls: int


@dataclass(frozen=True)
class Details(Entry):
    reruns: list[str]  # the ids of those that repeat it, oldest first
    follows: str | None  # the occurrence whose success started it
    followers: list[Follower]
    payload: Payload | None  # a webhook's event
    sources: list[SourceView]
    more_sources: int  # with nothing new
    pending: list[Pending]
    charges: list[Charge]  # they add up to its cost
    usual: Medians | None
    batch_plan: str | None  # the planner's last choice between batches and live calls, and its reasons
    sessions: list[SessionView]
    attempts: list[AttemptView]
    deliveries: list[DeliveryView]
    timeline: list[Step]

    @property
    def origin(self) -> datetime:
        """The time that its timeline counts from. A rerun's due time is long past."""
        return self.timeline[0].timestamp if self.repeats and self.timeline else self.scheduled_for


def details(tx: Tx, occurrence_id: str) -> Details:
    occurrence = tx.get(Occurrence, occurrence_id)
    (head,), attempts = entries(tx, [occurrence]), attempts_of(tx, occurrence_id)
    mail = tx.where(Delivery, deliveries.c.occurrence_id == occurrence_id, order=[deliveries.c.created_at])
    timeline = steps(tx, occurrence_id)
    sources, more_sources = sources_of(tx, occurrence_id)
    return Details(
        **vars(head),
        reruns=_reruns(tx, head),
        follows=occurrence.follows,
        followers=[
            Follower(each.id, each.schedule_id, each.status)
            for each in tx.where(Occurrence, occurrences.c.follows == occurrence_id)
        ],
        payload=payload_of(tx, occurrence),
        sources=sources,
        more_sources=more_sources,
        pending=pending(tx, occurrence, attempts, timeline),
        charges=charges(tx, attempts),
        usual=_usual(tx, head),
        batch_plan=next((each.text for each in reversed(timeline) if each.event == "batch.planned"), None),
        sessions=session_views(tx, occurrence_id, attempts),
        attempts=attempts,
        deliveries=[
            DeliveryView(each.kind, label(each.target), each.state, each.tries, each.error, each.due_at)
            for each in mail
        ],
        timeline=timeline,
    )


def session_views(tx: Tx, occurrence_id: str, attempts: Sequence[AttemptView]) -> list[SessionView]:
    costs: defaultdict[str | None, Decimal] = defaultdict(Decimal)
    for each in attempts:
        costs[each.session_id] += each.cost_usd
    return [
        SessionView(
            session_id=session.id,
            name=name,
            cache_source=session.source,
            parent_session_id=session.parent_id,
            status=session.status,
            reason=session.outcome.reason if session.outcome else None,
            detail=session.outcome.detail if session.outcome else None,
            result=session.outcome.result if session.outcome and name else None,
            model_calls=session.progress.model_calls,
            tool_calls=session.progress.tool_calls,
            cost_usd=costs[session.id],
        )
        for name, session in sessions_of(tx, occurrence_id)
    ]


def _reruns(tx: Tx, head: Summary) -> list[str]:
    same_time = tx.find_by(Occurrence, schedule_id=head.schedule_id, scheduled_for=head.scheduled_for)
    reruns = (each for each in same_time if each.repeats == head.occurrence_id)
    return [each.id for each in sorted(reruns, key=lambda each: each.ended_at or tx.now)]


def _usual(tx: Tx, head: Summary) -> Medians | None:
    earlier = tx.where(
        Occurrence,
        occurrences.c.schedule_id == head.schedule_id,
        occurrences.c.scheduled_for < head.scheduled_for,
        ~occurrences.c.trial,
        order=[occurrences.c.scheduled_for.desc()],
        limit=_COMPARED_WITH,
    )
    ran = [each for each in earlier if each.model_calls]
    if not ran:
        return None
    costs, calls = [each.cost_usd for each in ran], [each.model_calls for each in ran]
    return Medians(len(ran), median_low(costs), median_low(calls))
