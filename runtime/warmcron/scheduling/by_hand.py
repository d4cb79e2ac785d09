"""What a person can ask of a start by hand: other inputs, a trial, another model or effort, a rerun."""

from dataclasses import dataclass, field, replace
from typing import Any

from warmcron.config.schedule import Effort, Schedule
from warmcron.errors import UsageError, WarmcronError
from warmcron.runs.definition import Catalog
from warmcron.runs.lifecycle.schedule_state import state_of
from warmcron.runs.start import replay
from warmcron.runs.start.briefing import after_the_prompt
from warmcron.runs.validation import model_problems
from warmcron.scheduling import intake
from warmcron.scheduling.triggers import Firing
from warmcron.store.records import Blob, Occurrence
from warmcron.store.states import LIVE
from warmcron.store.transaction import Tx


@dataclass(frozen=True)
class Options:
    """How an occurrence that is started by hand differs from one that is due now."""

    inputs: dict[str, Any] = field(default_factory=dict)
    trial: bool = False
    repeats: str | None = None  # the id of the occurrence to run again


def start(tx: Tx, catalog: Catalog, schedule: Schedule, options: Options | None = None) -> Occurrence:
    """Queue an occurrence, even if its schedule is paused."""
    options = options or Options()
    tx.lock(schedule.id)
    state_of(tx, schedule.id)
    firing = replace(Firing.by_hand(tx.now), inputs=options.inputs, trial=options.trial)
    if options.repeats:
        firing = _again(tx, firing, tx.get(Occurrence, options.repeats))
    occurrence = intake.start(tx, catalog, schedule, firing)
    if occurrence.repeats and occurrence.session_id:
        replay.plan(tx, occurrence, catalog.config.with_inputs(schedule, occurrence.inputs))
    return occurrence


def _again(tx: Tx, firing: Firing, original: Occurrence) -> Firing:
    """A firing with the due time of an ended occurrence, and with what that was given."""
    if original.status in LIVE:
        raise WarmcronError(
            f"Occurrence {original.id} is still {original.status}. Rerun it when it has ended."
        )
    followed = tx.find(Occurrence, original.follows)
    if (original.payload and not tx.find(Blob, original.payload)) or (
        original.follows and (followed is None or followed.pruned)
    ):
        raise WarmcronError(f"What started occurrence {original.id} is past runtime.retention.")
    return replace(
        firing,
        due=original.scheduled_for,
        inputs=original.inputs | firing.inputs,
        payload=original.payload,
        follows=original.follows,
        repeats=original.id,
    )


def shown_again(catalog: Catalog, schedule: Schedule, options: Options, tx: Tx) -> str:
    """What follows the prompt in the first message of the occurrence to be repeated, for a dry run."""
    original = tx.get(Occurrence, options.repeats)
    given = catalog.config.with_inputs(schedule, original.inputs | options.inputs)
    why = replay.why_nothing_stands(tx, original, trial=options.trial) or replay.why_news_does_not_stand(
        tx, original, given
    )
    if why:
        raise WarmcronError(
            f"Occurrence {original.id} {why}, so a rerun would read afresh. "
            f"To see what there is now: warmcron run {schedule.id} --dry-run"
        )
    return after_the_prompt(tx, original.session_id)


def varied(catalog: Catalog, schedule: Schedule, model: str | None, effort: Effort | None) -> Catalog:
    """The catalog as it would be with this model and effort in the schedule's file.

    A `thinking` setting that does not go with them is left out, as it would have to be there.
    """
    changed = schedule.model_copy(
        update={"model": schedule.model if model is None else model, "effort": effort or schedule.effort}
    )
    if {"thinking", "effort"} & {key for key, _ in model_problems(catalog, changed)}:
        changed = changed.model_copy(update={"thinking": None})
    if causes := [cause for _, cause in model_problems(catalog, changed)]:
        raise UsageError("\n".join(f"--model: {cause}" for cause in causes))
    return Catalog(replace(catalog.config, schedules={**catalog.config.schedules, schedule.id: changed}))
