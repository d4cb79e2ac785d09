"""What becomes of the waiting work of a schedule that is removed, renamed or disabled."""

from collections import Counter
from collections.abc import Collection

import sqlalchemy as sa

from warmcron.config.loader import Config
from warmcron.config.names import file_of
from warmcron.delivery.outbox import Audience, raise_alert
from warmcron.runs.lifecycle import backlog, ending
from warmcron.scheduling.broken import alert_targets
from warmcron.store.records import ScheduleState
from warmcron.store.schema import occurrences
from warmcron.store.states import Reason
from warmcron.store.transaction import Tx


def retire(tx: Tx, config: Config, states: Collection[ScheduleState]) -> None:
    """Stop these schedules' timetables and queued runs, and tell of the events that a removal strands."""
    if not states:
        return
    for state in states:
        state.timetable, state.accounted_until = "", tx.now
    names = {each.id for each in states}
    ending.withdraw_queued(tx, names, Reason.REMOVED, "Its schedule was removed or disabled before its turn.")
    removed = names - config.schedules.keys()
    waiting = tx.connection.scalars(sa.select(occurrences.c.schedule_id).where(backlog.IS_WAITING))
    stranded = Counter(
        name if file_of(name) in config.written else file_of(name) for name in waiting if name in removed
    )
    for name, count in stranded.items():
        text = (
            f"{name} has left the config, with events still waiting: {count:,}. They run if it comes back "
            f"under that name within runtime.retention. To drop them: warmcron cancel {name} --all"
        )
        raise_alert(tx, Audience(alert_targets(tx, config, name), name), "backlog", "stranded", text)
