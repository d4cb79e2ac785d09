"""Which lock guards which record, on a database where writers work side by side.

A transaction commits only if it holds the lock of each record that it changes. Its work need not know which
those are: work that lacks one is rolled back, and run again with the lock taken before its first read.
"""

from warmcron.store.records import (
    Account,
    Alert,
    Attempt,
    Batch,
    Finding,
    KeepAlive,
    Mark,
    Node,
    Occurrence,
    PrefixUser,
    ScheduleState,
    Session,
    SourceState,
    Wait,
)


def lock_for(record: object) -> str | None:
    """The name of the lock that guards a record. A schedule's lock is named by the schedule's id.

    The other records are written with their session, never change, or are claimed by a lock on their row.
    """
    match record:
        case Session() | Attempt() | Batch() | KeepAlive() | Occurrence() | Wait():
            return record.schedule_id
        case PrefixUser() | SourceState():
            return record.schedule_id
        case ScheduleState() | Alert() | Mark() | Node() | Account() | Finding():
            return record.id
    return None
