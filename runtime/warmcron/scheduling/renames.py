"""Recognises a renamed `at` schedule by its time, prompt, sources and inputs, so that it is not run again.

A mark, "at TASK NAME", records the task that each schedule had when the daemon last saw it.
"""

from collections import defaultdict

from warmcron.config.inputs import as_json
from warmcron.config.loader import Config
from warmcron.config.names import file_of
from warmcron.config.schedule import Schedule
from warmcron.scheduling import intake
from warmcron.scheduling.triggers import Firing
from warmcron.store.records import Mark, Occurrence, Outcome
from warmcron.store.schema import marks
from warmcron.store.states import Reason, Status
from warmcron.store.transaction import Tx, digest

_PREFIX = "at "
_SETTLED = (Reason.RENAMED, Reason.REQUESTED)  # though it never started, the task is no longer owed


def carry_over(tx: Tx, config: Config) -> None:
    """Skip the time of each new `at` schedule whose task had its occurrence under a name that has gone.

    Each old name accounts for one new name, so schedules that exist side by side each run.
    """
    schedules = config.schedules
    current = {_mark_id(each): each for each in schedules.values() if each.at}
    known = {mark.id: mark for mark in tx.where(Mark, marks.c.id.startswith(_PREFIX))}
    gone: defaultdict[str, list[str]] = defaultdict(list)
    for key in sorted(known.keys() - current.keys()):
        task, _, name = key.rpartition(" ")
        if file_of(name) not in config.stopped:
            gone[task].append(key)

    for key, schedule in current.items():
        if key in known or not schedule.enabled or schedule.at is None:
            continue
        tx.add(Mark(id=key, at=schedule.at))
        candidates = gone[key.rpartition(" ")[0]]
        while candidates:
            tx.delete(known[old := candidates.pop()])
            earlier = intake.occurrence_of(tx, old.rpartition(" ")[2], Firing.due_at(schedule.at))
            if earlier and (earlier.started_at or earlier.reason in _SETTLED):
                _skip(tx, schedule, earlier)
                break

    # A removed schedule's mark stays, since its file may come back under another name. An edited one's goes.
    for keys in gone.values():
        for key in keys:
            edited = schedules.get(key.rpartition(" ")[2])
            if edited and edited.at == known[key].at:
                tx.delete(known[key])


def _mark_id(schedule: Schedule) -> str:
    sources = sorted(source.key for source in schedule.sources)
    inputs = [as_json(schedule.inputs)] if schedule.inputs else []
    task = digest(" ".join([str(schedule.at), schedule.prompt.strip(), *sources, *inputs]).encode())
    return f"{_PREFIX}{task} {schedule.id}"


def _skip(tx: Tx, schedule: Schedule, earlier: Occurrence) -> None:
    firing = Firing.due_at(earlier.scheduled_for)
    if not intake.occurrence_of(tx, schedule.id, firing):  # it has one if it is renamed back
        why = f"The same task at the same time is occurrence {earlier.id} of {earlier.schedule_id}."
        intake.skip(tx, schedule, firing, Outcome(Status.SKIPPED, Reason.RENAMED, why))
