"""Results that a target lacks. Each stays in sight until it is sent again or dismissed."""

from collections.abc import Sequence

import sqlalchemy as sa

from warmcron.config.loader import Config
from warmcron.config.names import file_of
from warmcron.config.problems import ConfigError
from warmcron.delivery.outbox import post_result
from warmcron.delivery.targets import label
from warmcron.errors import WarmcronError
from warmcron.store.fleets import covers
from warmcron.store.records import Delivery, Occurrence
from warmcron.store.schema import deliveries, occurrences
from warmcron.store.states import GIVEN_UP, REPORTED, DeliveryKind, DeliveryState
from warmcron.store.transaction import Topic, Tx

_OUTSTANDING = (DeliveryState.PENDING, DeliveryState.SENDING, *GIVEN_UP)


def of_schedule(tx: Tx, name: str) -> list[Occurrence]:
    """The occurrences of a schedule or a fleet whose result a target still lacks, oldest first."""
    lacking = sa.select(deliveries.c.occurrence_id).where(
        deliveries.c.state.in_(_OUTSTANDING),
        deliveries.c.kind == DeliveryKind.RESULT,
        covers(deliveries.c.schedule_id, name),
    )
    return tx.where(Occurrence, occurrences.c.id.in_(lacking), order=[occurrences.c.scheduled_for])


def resend(tx: Tx, config: Config, occurrence: Occurrence) -> list[str]:
    """Queue a stored result for each target that lacks it, and return their labels: none if all have it.

    The targets are today's, so a corrected URL takes the old one's place. A delivery keeps its id, which
    lets a receiver drop a second copy.
    """
    _require_result(occurrence)
    rows = {each.target: each for each in _locked_deliveries(tx, occurrence)}
    targets = _targets(config, occurrence) or list(rows)
    if not targets:
        raise WarmcronError(f"{occurrence.schedule_id} has no target. Give it one under deliver.")
    lacking = [
        each for each in targets if each not in rows or rows[each].state is not DeliveryState.DELIVERED
    ]
    tx.delete(*(row for row in rows.values() if row.target not in targets and row.state in _OUTSTANDING))
    for row in filter(None, map(rows.get, lacking)):
        if row.state is not DeliveryState.SENDING:
            row.state, row.due_at, row.tries, row.error = DeliveryState.PENDING, tx.now, 0, None
    post_result(tx, occurrence, [each for each in lacking if each not in rows])
    if lacking:
        tx.log("delivery.resent", occurrence, target=", ".join(map(label, lacking)))
        tx.notify(Topic.OUTBOX)
    return list(map(label, lacking))


def dismiss(tx: Tx, occurrence: Occurrence) -> list[str]:
    """Give up a result for the targets that lack it, and return their labels. `resend` still works."""
    rows = [each for each in _locked_deliveries(tx, occurrence) if each.state in _OUTSTANDING]
    for row in rows:
        row.state, row.due_at = DeliveryState.DISMISSED, None
    labels = [label(each.target) for each in rows]
    if labels:
        tx.log("delivery.dismissed", occurrence, target=", ".join(labels))
    return labels


def _require_result(occurrence: Occurrence) -> None:
    if occurrence.trial:
        raise WarmcronError(f"Occurrence {occurrence.id} is a trial, and a trial delivers nothing.")
    if occurrence.status in REPORTED and occurrence.has_result:
        return
    why = "is past runtime.retention" if occurrence.pruned else f"is {occurrence.status}"
    raise WarmcronError(f"Occurrence {occurrence.id} {why}, and has no result to send.")


def _locked_deliveries(tx: Tx, occurrence: Occurrence) -> list[Delivery]:
    tx.lock(occurrence.schedule_id)  # against another resend, as the rows' locks are against a courier
    ours = (deliveries.c.occurrence_id == occurrence.id, deliveries.c.kind == DeliveryKind.RESULT)
    return tx.where(Delivery, *ours, order=[deliveries.c.id], lock=True)


def _targets(config: Config, occurrence: Occurrence) -> Sequence[str]:
    """The schedule's targets for this occurrence's inputs. A removed schedule has none."""
    if problems := config.broken.get(file_of(occurrence.schedule_id)):
        raise ConfigError(problems)
    schedule = config.schedules.get(occurrence.schedule_id)
    return tuple(dict.fromkeys(config.with_inputs(schedule, occurrence.inputs).deliver)) if schedule else ()
