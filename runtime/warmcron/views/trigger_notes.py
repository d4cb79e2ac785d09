"""What `check` says of a schedule's webhook and its `after`."""

from collections.abc import Iterator, Sequence
from datetime import datetime

import sqlalchemy as sa

from warmcron.config.loader import Config
from warmcron.config.schedule import Schedule
from warmcron.config.webhook import STRONG_SECRET
from warmcron.runs.lifecycle import backlog
from warmcron.store.schema import occurrences
from warmcron.store.states import Trigger
from warmcron.store.transaction import Tx


def notes(config: Config, schedule: Schedule) -> Iterator[str]:
    """Ways in which an enabled schedule's triggers may not do what its author expects."""
    if schedule.webhook and not config.settings.web.enabled:
        yield "web.enabled is false, so its webhook cannot be reached on this machine."
    if schedule.webhook and len(schedule.webhook.key(config.environment)) < STRONG_SECRET:
        yield "Its webhook's secret is short enough to guess. Make one with: openssl rand -hex 16"
    if schedule.after and not any(each.enabled for each in config.pipelines.predecessors(schedule)):
        yield f"{schedule.after} is disabled, so it is followed only when it is run by hand."
    if (count := len(config.pipelines.predecessors(schedule))) > backlog.LONGEST:
        yield (
            f"It runs after each of {count:,} members in turn, and starts are skipped while "
            f"{backlog.LONGEST:,} wait. Give it the same for_each."
        )


def events_since(tx: Tx, schedule_ids: Sequence[str], since: datetime) -> int:
    """Count the webhook events that these schedules have taken."""
    theirs = (occurrences.c.schedule_id.in_(schedule_ids), occurrences.c.trigger == Trigger.WEBHOOK)
    return int(tx.scalar(sa.select(sa.func.count()).where(*theirs, occurrences.c.scheduled_for > since)))
