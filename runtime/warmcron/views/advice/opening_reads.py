"""Advice to list as `sources` the reads that every run opens with, to spare the turns that ask for them."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import takewhile
from typing import Any

from warmcron.config.masking import MASK
from warmcron.money import dollars
from warmcron.runs.start import excerpts
from warmcron.tools import tool as tools
from warmcron.tools.skill_files import FILE_READERS
from warmcron.tools.skills import READ_SKILL_FILE
from warmcron.views.advice.advice import CENT, Advice, Kind, advice_on, is_worthwhile, listed
from warmcron.views.advice.edits import Editor, toml
from warmcron.views.advice.record import Record, RecordedRun, Turn
from warmcron.views.advice.sharing import Group
from warmcron.views.advice.turns import spared_usd

_NEARLY_ALL = 0.9  # of the runs; a source is read for the others too
_NUMBER = re.compile(r"\d{4,}")
_SENTENCE = "The sources below have been read for you, so do not read them again."

Source = dict[str, Any]  # as the config spells one


def advise(group: Group, editor: Editor) -> Iterator[Advice]:
    for record in group.records:
        # There, a new source would also start runs that are now skipped.
        if not record.schedule.only_on_change and (advice := _advice(record, editor)):
            yield advice


def _advice(record: Record, editor: Editor) -> Advice | None:
    present = _present_sources(record)
    openings = {run.occurrence.id: _opening(record, run, present) for run in record.runs}
    counts = Counter(
        key for opening in openings.values() for key in {key for turn in opening for key in turn}
    )
    usual = {key for key, count in counts.items() if count >= _NEARLY_ALL * len(record.runs)}
    # A turn is spared only if nothing else is asked for in it, or before it.
    spared = {run: list(takewhile(usual.issuperset, opening)) for run, opening in openings.items()}
    sources = {key: each for turns in spared.values() for turn in turns for key, each in turn.items()}

    def saving(*, keeps_results: bool) -> Decimal:
        return record.monthly(
            lambda run: spared_usd(
                run.turns, range(len(spared[run.occurrence.id])), keeps_results=keeps_results
            )
        )

    usd, if_none_is_new = saving(keeps_results=True), saving(keeps_results=False)
    if usd < CENT or not is_worthwhile([record], if_none_is_new):
        return None
    read = listed(list(dict.fromkeys(each.get("url") or each["tool"] for each in sources.values())))
    detail = (
        f"Runs open by asking for the same things ({read}). As sources, these are in the first message, and "
        'no turn is spent on them. Leave out show = "all" where only what is new matters, to save up to '
        f"{dollars(round(if_none_is_new - usd, 2))} a month more."
    )
    name, new = record.schedule.id, [each | {"show": "all"} for each in sources.values()]
    edits = [editor.set(name, "sources", [*present, *new])]
    if _SENTENCE not in record.schedule.prompt:
        edits.append(editor.append_to_prompt(name, _SENTENCE))
    return advice_on([record], Kind.OPENING_READS, usd, "Make its opening reads sources", detail, edits)


def _present_sources(record: Record) -> list[Source]:
    return list(record.schedule.model_dump(mode="json", exclude_defaults=True).get("sources", ()))


def _opening(record: Record, run: RecordedRun, present: list[Source]) -> list[dict[str, Source]]:
    """For each of a run's first turns that only reads, the sources that would stand for it, by their text."""
    opening, chars = [], 0
    taken = {_text({key: each[key] for key in ("url", "tool", "input") if key in each}) for each in present}
    for turn in run.turns[:-1]:
        chars += sum(each.chars for each in turn.results)
        sources = _sources(record, turn)
        if not sources or chars > excerpts.MOST_BYTES or not taken.isdisjoint(sources):
            break
        opening.append(sources)
    return opening


def _sources(record: Record, turn: Turn) -> dict[str, Source]:
    """A source for each call of a turn, or none unless all the calls worked and can be sources."""
    if len(turn.inputs) != len(turn.results) or any(each.error is not None for each in turn.results):
        return {}
    if any(each.has_files for each in turn.results):  # a source shows only text
        return {}
    found = [_source(record, name, given) for name, given in turn.inputs]
    return {_text(each): each for each in found if each} if all(found) else {}


def _source(record: Record, name: str, given: object) -> Source | None:
    tool, schedule = record.tools.get(name), record.schedule
    if not (tool and tool.kind is tools.Kind.LOCAL and tool.read_only and not tool.approval):
        return None
    # A long input is logged only in part, and a source cannot reach a skill's files.
    if not isinstance(given, dict) or (schedule.skills and name in (*FILE_READERS, READ_SKILL_FILE)):
        return None
    with suppress(ValueError):
        text, told = toml(given), schedule.prompt + schedule.system
        # A date or an id can stay the same for many runs, and must not be frozen unless the operator gave it.
        is_given = all(number in told for number in _NUMBER.findall(text))
        # The config would take braces for a variable.
        if is_given and MASK not in text and not re.search(r"\$?\{\w+\}", text):
            if name == "fetch" and list(given) == ["url"]:
                return given if re.match(r"https?://\S+$", given["url"]) else None
            return {"tool": name, "input": given} if given else {"tool": name}
    return None


def _text(source: Source) -> str:
    return json.dumps(source, sort_keys=True)
