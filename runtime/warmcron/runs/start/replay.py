"""Shows a rerun the memory, the gate's output and the news that the occurrence it repeats was shown."""

import re

import sqlalchemy as sa

from warmcron.config.schedule import Schedule
from warmcron.runs import snapshots
from warmcron.runs.start.briefing import briefing_of
from warmcron.runs.state import Run
from warmcron.runs.tools import links, outputs
from warmcron.runs.tools.own_tools import REMEMBER
from warmcron.store.records import KeptOutput, Occurrence, Outcome, Session
from warmcron.store.schema import occurrences
from warmcron.store.states import DONE, EVENTS, Reason, Status
from warmcron.store.transaction import Tx

_POINTER = re.compile(r'with id "(\w+)" and offset')  # as `outputs.where` words it


def plan(tx: Tx, rerun: Occurrence, schedule: Schedule) -> None:
    """Decide what a new rerun is shown again, and log what it must read afresh."""
    original, session = tx.get(Occurrence, rerun.repeats), tx.get(Session, rerun.session_id)
    afresh = [name for name, is_set in (("gate", schedule.gate), ("sources", schedule.sources)) if is_set]
    if why := why_nothing_stands(tx, original, trial=rerun.trial):
        afresh += ["memory"] * (REMEMBER.name in schedule.tools)
    else:
        earlier = tx.get(Session, original.session_id)
        session.progress.replays = earlier.id
        why = why_news_does_not_stand(tx, original, schedule)
        if afresh and not why:
            session.progress.news_of = earlier.progress.news_of or earlier.id
            tx.log("rerun.planned", session, detail=f"It is shown what {original.id} was shown.")
    if afresh and why:
        detail = f"Read afresh, since {original.id} {why}: {', '.join(afresh)}."
        tx.log("rerun.planned", session, "warning", detail=detail)


def why_nothing_stands(tx: Tx, original: Occurrence, *, trial: bool) -> str | None:
    """Why a rerun can be shown nothing of an occurrence's first message, in words that follow its id."""
    earlier = tx.find(Session, original.session_id)
    if earlier is None or earlier.plan is None:
        return "is past runtime.retention" if original.pruned else "never reached the model"
    return "was a trial, which leaves its news for a real run" if original.trial and not trial else None


def why_news_does_not_stand(tx: Tx, original: Occurrence, schedule: Schedule) -> str | None:
    """Why an occurrence's gate output and news are not those that a rerun would have had at the time.

    `schedule` has the rerun's inputs filled in. A program gets them all, whichever its arguments name.
    """
    then = snapshots.schedule_if_readable(tx, tx.get(Session, original.session_id).definition)
    if not then or (then.gate, then.sources) != (schedule.gate, schedule.sources):
        return "had another gate or other sources"
    runs_a_program = schedule.gate or not all(each.url for each in schedule.sources)
    return "had other inputs" if runs_a_program and original.inputs != schedule.inputs else None


def needs_preparing(schedule: Schedule) -> bool:
    """Whether a rerun must run the gate and the sources all the same, as they can fill its empty folder."""
    return schedule.fresh_workspace and bool(schedule.gate or any(each.command for each in schedule.sources))


def lost(tx: Tx, run: Run) -> Outcome | None:
    """The end of a rerun whose original was pruned while it waited for its turn."""
    if run.progress.replays is None or tx.find(Session, run.progress.replays):
        return None
    return Outcome(Status.FAILED, Reason.UNREADABLE, "What it was to be shown is past runtime.retention.")


def shown(tx: Tx, run: Run, memory: str, gate_output: str, news: str) -> tuple[str, str, str]:
    """Today's memory, gate output and news, with the original's in place of those that `plan` chose."""
    earlier = tx.get(Session, run.progress.replays)
    then = briefing_of(tx, earlier.id)
    assert then
    had_memory = earlier.tools and REMEMBER.name in snapshots.tools(tx, earlier.tools)
    if had_memory and REMEMBER.name in run.tools:
        memory = then.memory
    if run.progress.news_of:
        gate_output, news = then.gate_output, then.news
        links.note(tx, run, *_with_the_rest(tx, run, earlier, f"{gate_output}\n{news}"))
    return tx.mask(memory), tx.mask(gate_output), tx.mask(news)


def _with_the_rest(tx: Tx, run: Run, earlier: Session, text: str) -> list[str]:
    """A text and all that was cut from it, which is kept again for the rerun to page through."""
    texts, names = [text], set[str]()
    for each in texts:  # which grows, since what was cut can point to more
        for name in set(_POINTER.findall(each)) - names:
            names.add(name)
            if kept := tx.find(KeptOutput, f"{earlier.occurrence_id}/{name}"):
                outputs.keep(tx, run, kept.text)
                texts.append(kept.text)
    return texts


def has_old_memory(tx: Tx, run: Run) -> bool:
    """Whether a real rerun was shown a memory that later runs have had the chance to add to."""
    if run.session.trial or run.progress.replays is None:
        return False
    rerun, original = tx.get(Occurrence, run.session.occurrence_id), occurrences.alias()
    begun = sa.select(original.c.started_at).where(original.c.id == rerun.repeats).scalar_subquery()
    was_overtaken = occurrences.c.trigger.in_(EVENTS) & (occurrences.c.started_at > begun)
    later = (
        occurrences.c.schedule_id == run.schedule.id,
        occurrences.c.status.in_((*DONE, Status.PARTIAL)),
        (occurrences.c.scheduled_for > rerun.scheduled_for) | was_overtaken,
        ~occurrences.c.trial,
    )
    return bool(tx.where(Occurrence, *later, limit=1))
