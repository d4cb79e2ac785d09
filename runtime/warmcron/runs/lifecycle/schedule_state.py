"""Adds a schedule's row to the journal."""

from warmcron.config.names import fleet_of
from warmcron.store.records import ScheduleState
from warmcron.store.transaction import Tx


def state_of(tx: Tx, schedule_id: str) -> ScheduleState:
    """A schedule's row in the journal, added if it is new."""
    return tx.find(ScheduleState, schedule_id) or tx.add(
        ScheduleState(id=schedule_id, accounted_until=tx.now, paused=pause_of_fleet(tx, schedule_id))
    )


def pause_of_fleet(tx: Tx, schedule_id: str) -> str | None:
    """Why a new member starts paused: its fleet is."""
    state = tx.find(ScheduleState, fleet) if (fleet := fleet_of(schedule_id)) else None
    return state.paused if state else None
