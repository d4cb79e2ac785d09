"""Two occurrences side by side: their definitions, what they were given, their cost and their results."""

from collections import Counter
from dataclasses import dataclass
from decimal import Decimal

from warmcron.budget.pricing import token_price
from warmcron.budget.usage import Tokens
from warmcron.errors import UsageError
from warmcron.runs import snapshots
from warmcron.runs.start.briefing import briefing_of
from warmcron.sources.diff import hunks_between
from warmcron.store.records import ZERO, Attempt, Event, Occurrence, Session
from warmcron.store.states import LIVE, AttemptState, Source
from warmcron.store.transaction import Tx
from warmcron.views import definitions, lookup
from warmcron.views.attempts import sessions_of
from warmcron.views.baselines import PINGS
from warmcron.views.definitions import Difference
from warmcron.views.occurrences import Summary, summary
from warmcron.views.wording import price, short, size, span, spelled_out

_CHANGED_LINES = 200  # of one text; more would bury the results


@dataclass(frozen=True)
class Side(Summary):
    """One of two compared occurrences. What follows its summary counts its children in, and no question."""

    estimated: bool  # a part of its cost is
    models: list[str]
    effort: str | None
    requests: int  # answered model calls
    prompt_tokens: int
    cache_read_input_tokens: int
    output_tokens: int
    uncached_usd: Decimal  # its tokens at list prices, which luck with the cache and batches do not sway
    tools: dict[str, int]  # calls that began, by tool
    refused: dict[str, int]  # and those that were refused
    memory: str | None  # what it asked to have remembered

    @property
    def result_parts(self) -> dict[str, str]:
        files = (f"{each.name} ({size(each.size)}, {short(each.sha256)})" for each in self.files)
        return {
            "detail": self.detail or "",
            "result": self.result or "",
            "data": "" if self.data is None else spelled_out(self.data),
            "files": "\n".join(files),
            "memory": self.memory or "",
        }


@dataclass(frozen=True)
class Comparison:
    first: Side
    second: Side
    definition: list[Difference] | None  # None where either one's is not known
    given: list[Difference]
    same_result: bool  # text, data and files, to the byte
    caveats: list[str]  # why the comparison may mislead

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.first, self.second

    @property
    def figures(self) -> list[tuple[str, str, str, str]]:
        """The rows of a table: a name, each side's value, and the second as a multiple of the first."""
        first, second = map(_figures, self.sides)
        ratios = {
            "cost": _ratio(self.first.cost_usd, self.second.cost_usd),
            "cost, uncached": _ratio(self.first.uncached_usd, self.second.uncached_usd),
        }
        return [
            (name, first[name], second[name], ratios.get(name, ""))
            for name in first
            if first[name] or second[name]
        ]

    @property
    def results(self) -> list[tuple[str, str, str]]:
        """The name of each part of a result that either side has, and each side's text."""
        first, second = self.first.result_parts, self.second.result_parts
        return [(name, first[name], second[name]) for name in first if first[name] or second[name]]


def pair(tx: Tx, name: str, other: str | None) -> tuple[Occurrence, Occurrence]:
    """The two occurrences that a person names. One that is named alone comes second, after its baseline."""
    named = lookup.occurrence(tx, name, prefer=lookup.HAS_TALKED)
    if other is not None:
        return named, lookup.occurrence(tx, other, prefer=lookup.HAS_TALKED)
    baseline = tx.find(Occurrence, named.repeats or definitions.baselines(tx, [named])[named.id].baseline)
    if baseline is None:
        raise UsageError(f"Occurrence {named.id} has no run before it to be compared with. Name two.")
    return baseline, named


def compare(tx: Tx, first: Occurrence, second: Occurrence) -> Comparison:
    one, other = (tx.find(Session, each.session_id) for each in (first, second))
    before, after = _given(tx, first), _given(tx, second)
    sides = _side(tx, first), _side(tx, second)
    results = [(each.result, each.data, each.files) for each in (first, second)]
    return Comparison(
        *sides,
        definition=definitions.between(tx, one.definition, other.definition) if one and other else None,
        given=[
            Difference(key, *(tx.mask(each[key]) or None for each in (before, after)))
            for key in before
            if key in after and before[key] != after[key]
        ],
        same_result=first.has_result and results[0] == results[1],
        caveats=[text for side in sides for text in _caveats(side)],
    )


def _given(tx: Tx, occurrence: Occurrence) -> dict[str, str]:
    """What an occurrence was given, as far as that is still known."""
    briefing = briefing_of(tx, occurrence.session_id)
    return {
        "due": occurrence.scheduled_for.isoformat(timespec="seconds"),
        "inputs": definitions.as_json(occurrence.inputs) if occurrence.inputs else "",
        "payload": occurrence.payload or "",  # its digest
        "follows": occurrence.follows or "",
        **(vars(briefing) if briefing else {}),
    }


def _side(tx: Tx, occurrence: Occurrence) -> Side:
    family = {
        each.id: each for _, each in sessions_of(tx, occurrence.id) if each.source is not Source.FOLLOW_UP
    }
    own = family.get(occurrence.session_id or "")
    schedule = snapshots.schedule_if_readable(tx, own.definition) if own else None
    sent = tx.find_by(Attempt, session_id=tuple(family)) if family else []
    answered = (each for each in sent if each.state is AttemptState.ANSWERED)
    calls = sorted((each for each in answered if each.source not in PINGS), key=lambda each: each.started_at)

    def by_tool(event: str) -> dict[str, int]:
        found = tx.find_by(Event, occurrence_id=occurrence.id, event=event)
        return dict(Counter(each.fields["tool"] for each in found if each.session_id in family).most_common())

    return Side(
        **vars(summary(tx, occurrence.id)),
        estimated=any(each.estimated for each in sent),
        models=list(
            dict.fromkeys([*([schedule.model] if schedule else []), *(each.model for each in calls)])
        ),
        effort=schedule.effort if schedule else None,
        requests=len(calls),
        prompt_tokens=sum(each.prompt_tokens for each in calls),
        cache_read_input_tokens=sum(each.cache_read_tokens for each in calls),
        output_tokens=sum(each.output_tokens for each in calls),
        uncached_usd=sum((_uncached(tx, each) for each in calls), ZERO),
        tools=by_tool("tool.call.started"),
        refused=by_tool("tool.call.refused"),
        memory=own.progress.memory if own else None,
    )


def _uncached(tx: Tx, call: Attempt) -> Decimal:
    model = snapshots.registry(tx, call.registry).models[call.model]
    return token_price(model, Tokens(input=call.prompt_tokens, output=call.output_tokens))


def _caveats(side: Side) -> list[str]:
    name, blocked = short(side.occurrence_id), [each for each in side.refused if each != "finish"]
    facts = {
        f"{name} is still {side.status}.": side.status in LIVE,
        f"{name} is past runtime.retention, so only its status, counts and cost are known.": side.pruned,
        f"{name} was a trial and was refused {', '.join(blocked)}, so it did not do all of the job.": (
            side.trial and blocked
        ),
    }
    return [text for text, holds in facts.items() if holds]


def _figures(side: Side) -> dict[str, str]:
    def listed(counts: dict[str, int]) -> str:
        return ", ".join(f"{count} {name}" for name, count in counts.items())

    took = (side.ended_at - side.started_at).total_seconds() if side.started_at and side.ended_at else None
    cached = side.cache_read_input_tokens / (side.prompt_tokens or 1)
    return {
        "model": ", ".join(side.models),
        "effort": side.effort or "",
        "status": f"{side.status} ({side.reason})" if side.reason else side.status,
        "cost": price(side.cost_usd, side.estimated),
        "cost, uncached": price(side.uncached_usd) if side.requests else "",
        "took": "" if took is None else span(took),
        "model calls": f"{side.requests or side.model_calls:,}",
        "prompt tokens": f"{side.prompt_tokens:,}, {cached:.0%} cached" if side.requests else "",
        "output tokens": f"{side.output_tokens:,}" if side.requests else "",
        "tool calls": listed(side.tools) or f"{side.tool_calls if side.pruned else 0:,}",
        "refused calls": listed(side.refused),
    }


def _ratio(first: Decimal, second: Decimal) -> str:
    return f"{second / first:,.2f}x" if first and second else ""


def changed_lines(difference: Difference) -> list[tuple[str, str]]:
    """A difference as lines, each after its mark: "-" if the first has it, "+" if the second, " " if both.

    A line that is marked "…" stands for those left out.
    """
    before, after = ((text or "").splitlines() for text in (difference.first, difference.second))
    if before == after:  # they differ in line ends, or in a secret
        return [("…", "The difference cannot be shown.")]
    marked: list[tuple[str, str]] = []
    at = 0
    for hunk in hunks_between(before, after):
        same = [(" ", line) for line in after[at : hunk.new.start]]
        marked += same[-1:] if not marked else same if len(same) <= 2 else [same[0], ("…", ""), same[-1]]
        marked += [*(("-", before[n]) for n in hunk.old), *(("+", after[n]) for n in hunk.new)]
        at = hunk.new.stop
    marked += [(" ", line) for line in after[at : at + 1]]
    left = len(marked[_CHANGED_LINES:])
    return marked[:_CHANGED_LINES] + [("…", f"{left:,} more lines, which --json has.")] * bool(left)
