"""Runs an occurrence's gate, reads its sources, and judges whether the model has anything to hear."""

from dataclasses import dataclass
from functools import partial

from warmcron.delivery import incidents
from warmcron.delivery.outbox import FINE
from warmcron.runs.lease import RunLease
from warmcron.runs.start import excerpts, gate, received, replay
from warmcron.runs.start.received import Received
from warmcron.runs.state import Run
from warmcron.runs.tools import links, outputs
from warmcron.sources import seen
from warmcron.sources.reader import Reader, Reading
from warmcron.store.records import Occurrence, Outcome
from warmcron.store.schema import occurrences
from warmcron.store.states import DONE, Reason, Status
from warmcron.store.transaction import Tx, digest

_NAMED_FAILURES = 20  # in one alert
_NAMED_UNCHANGED = 20  # in the log, which gets them again at every due time


@dataclass(frozen=True)
class Survey:
    """What was read before the model."""

    received: Received
    gate_output: gate.GateOutput | None = None
    sources: tuple[Reading, ...] = ()

    @property
    def readings(self) -> tuple[Reading, ...]:
        return (self.gate_output.reading, *self.sources) if self.gate_output else self.sources

    def idle_outcome(self) -> Outcome | None:
        """How `only_on_change` ends the occurrence, or None if there is news. An event always is."""
        if self.received or any(each.is_new for each in self.readings):
            return None
        if failing := [each for each in self.sources if each.failure]:
            # One dead feed among ten must not bury the runs that really fail.
            status = Status.FAILED if len(failing) == len(self.sources) else Status.SKIPPED
            return Outcome(status, Reason.SOURCE_FAILED, f"Still failing: {_causes(failing)}")
        detail = "No source has anything new." if self.sources else gate.SAME_AS_BEFORE
        return Outcome(Status.SKIPPED, Reason.UNCHANGED, detail)


async def take(lease: RunLease) -> Survey | Outcome:
    """Take the trigger's event, run the gate, and read the sources. An `Outcome` ends the occurrence."""
    run, store, toolbox = lease.run, lease.services.store, lease.services.toolbox
    event = await received.take(lease)
    if isinstance(event, Outcome):
        return event
    if not run.schedule.gate and not run.schedule.sources:
        return Survey(event)
    if run.progress.news_of and not replay.needs_preparing(run.schedule):
        return Survey(event)
    stored, last_success = await store.read(partial(history, run.schedule.id))
    env = variables(run.session.occurrence_id, last_success) | event.variables
    if run.session.trial:
        env["WARMCRON_TRIAL"] = "1"
    reader = Reader(toolbox, run.definition.toolset, store.mask, env)
    gate_output = (
        await gate.ask(lease, env, event, stored.get(seen.GATE), reader.mask) if run.schedule.gate else None
    )
    return (
        gate_output
        if isinstance(gate_output, Outcome)
        else Survey(event, gate_output, tuple(await reader.read_all(stored)))
    )


def variables(occurrence_id: str, last_success: str) -> dict[str, str]:
    """What a gate or a source's command is told of its occurrence."""
    return {"WARMCRON_OCCURRENCE": occurrence_id, "WARMCRON_LAST_SUCCESS": last_success}


def history(schedule_id: str, tx: Tx) -> tuple[dict[str, bytes], str]:
    """What the schedule has seen, and the id of its newest occurrence that succeeded or was quiet.

    A schedule's occurrences run one after another, so nothing changes either until this one ends.
    """
    ours = (occurrences.c.schedule_id == schedule_id) & ~occurrences.c.trial
    newest = [occurrences.c.scheduled_for.desc()]
    done = [
        each
        for status in DONE
        for each in tx.where(Occurrence, ours, occurrences.c.status == status, order=newest, limit=1)
    ]
    last = max(done, key=lambda each: each.scheduled_for, default=None)
    return seen.load(tx, schedule_id), last.id if last else ""


def record(tx: Tx, run: Run, survey: Survey) -> None:
    """Store how far each source was read, and tell the operator of those that broke or work again."""
    if not (run.session.trial or run.progress.news_of):
        usual = run.definition.usual  # a run with other inputs must not make the next one start afresh
        keys = {*(each.key for each in survey.readings), *(usual.source_keys if usual else ())}
        seen.keep_only(tx, run.schedule.id, keys)
        for each in survey.readings:
            seen.store(tx, run.session, each.key, each.now, each.once_reported)
    if not survey.sources:
        return
    news = {each.name: each.news.summary for each in survey.sources if each.news.is_new}
    detail = f"{len(news)} of {len(survey.sources)} with news"
    same = [each.name for each in survey.sources if not (each.news.is_new or each.failure)]
    counts = {"sources": len(survey.sources), "news": news, "unchanged": same[:_NAMED_UNCHANGED]}
    tx.log("sources.read", run.session, "info", **counts, detail=detail)
    failing = [each for each in survey.sources if each.failure]
    for each in failing:
        tx.log("source.failed", run.session, "warning", source=each.name, detail=_causes([each]))
    if run.session.trial:
        return
    if failing:
        state = digest(" ".join(sorted(each.key for each in failing)).encode())[:12]
        text = f"{run.schedule.id} cannot read {len(failing)} of its sources.\n{_causes(failing)}"
    else:
        state, text = FINE, f"{run.schedule.id} can read all of its sources again."
    audience, key = run.definition.audience, run.session.occurrence_id
    incidents.alert(tx, audience, "sources", state, text, cause=state, occurrence_id=key)


def shown(tx: Tx, run: Run, survey: Survey) -> str:
    """What the first message says of the sources. The run may fetch the links in it."""
    links.note(tx, run, *(item for each in survey.sources for item in each.news.items))
    return excerpts.written(survey.sources, excerpts.room_for(run), partial(outputs.keep, tx, run))


def _causes(failing: list[Reading]) -> str:
    lines = [f"{each.name}: {each.failure}" for each in failing[:_NAMED_FAILURES]]
    more = len(failing) - len(lines)
    return "\n".join(lines + [f"And {more} more."] * bool(more))
