"""Fits the next request, and the wrap-up after it, into the money and the context window that are left."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial

from warmcron.budget.pricing import MILLION, Exposure, worst_case
from warmcron.context.transcript import Message, result_block, text_block
from warmcron.runs import sizing
from warmcron.runs.run import Run
from warmcron.store.records import ZERO, Call

_LEAST_WORK_TOKENS = 512  # a call with less room to answer is wasted
_MODEST_TOKENS = 1000
_LEAST_WRAP_UP_TOKENS = 128
_WRAP_UP_TOKENS = 4000  # kept for the wrap-up's answer,
_WRAP_UP_SHARE = Decimal("0.1")  # unless that is more than this share of the run's cap
_WRAP_UP_EXTRA = 1000  # the notice, and the tool results at their shortest
_WINDOW_SHARE = 0.95


@dataclass(frozen=True)
class Draft:
    new: tuple[Message, ...]  # what it adds to the transcript
    max_tokens: int
    exposure: Exposure
    worst: Decimal
    hold: Decimal = ZERO  # for the wrap-up after it


def work(run: Run, calls: Sequence[Call], notice: str | None, money: Decimal) -> Draft | None:
    """An ordinary call. Its results are cut only for the window, never for money."""
    new = next(_fitting_window(run, calls, notice), None)
    if new is None:
        return None
    exposure = sizing.exposure(run, (*run.messages, *new))
    return _largest(run, partial(_work, run, new, exposure), _LEAST_WORK_TOKENS, money)


def least_outlay(run: Run) -> Decimal:
    """What a session must be able to reserve for one modest call and its wrap-up."""
    modest = min(run.plan.thinking_budget + _MODEST_TOKENS, most_tokens(run))
    draft = _work(run, (), sizing.exposure(run, run.messages), modest)
    return draft.worst + draft.hold


def wrap_up(run: Run, calls: Sequence[Call], notice: str | None, money: Decimal) -> Draft | None:
    """The last call. Its results are cut until the answer has the room that was kept for it."""
    best = None
    for new in _fitting_window(run, calls, notice):
        exposure = sizing.exposure(run, (*run.messages, *new))
        best = _largest(run, partial(_last, run, new, exposure), _LEAST_WRAP_UP_TOKENS, money)
        if best and best.max_tokens >= _wrap_up_tokens(run):
            break
    return best


def most_tokens(run: Run) -> int:
    return min(run.schedule.max_tokens, run.model.max_output_tokens)


def fits_window(run: Run, calls: Sequence[Call]) -> bool:
    return any(True for _ in _fitting_window(run, calls, None))


def _last(run: Run, new: tuple[Message, ...], exposure: Exposure, max_tokens: int) -> Draft:
    return Draft(new, max_tokens, exposure, _worst(run, exposure, max_tokens))


def _work(run: Run, new: tuple[Message, ...], exposure: Exposure, max_tokens: int) -> Draft:
    # A reply can weigh up to twice its output count when it comes back as input.
    growth = 2 * max_tokens + _WRAP_UP_EXTRA
    # By then the provider will have counted what is now known only by its bytes.
    later = exposure.resized(sizing.dense_tokens(run, (*run.messages, *new)) + growth)
    hold = _worst(run, later, _wrap_up_tokens(run))
    return Draft(new, max_tokens, exposure, _worst(run, exposure, max_tokens), hold)


def _largest(run: Run, draft: Callable[[int], Draft], least: int, money: Decimal) -> Draft | None:
    most = most_tokens(run)
    if (full := draft(most)).worst + full.hold <= money:
        return full
    sizes = range(min(run.plan.thinking_budget + least, most), most)
    affordable = bisect_right(sizes, money, key=lambda size: (each := draft(size)).worst + each.hold)
    return draft(sizes[affordable - 1]) if affordable else None


def _worst(run: Run, exposure: Exposure, max_tokens: int) -> Decimal:
    return worst_case(run.registry, run.model, exposure, max_tokens)


def _wrap_up_tokens(run: Run) -> int:
    rate = run.model.tiers[-1].output
    share = int(run.session.cap_usd * _WRAP_UP_SHARE * MILLION / rate) if rate else _WRAP_UP_TOKENS
    answer = max(min(_WRAP_UP_TOKENS, share), _LEAST_WRAP_UP_TOKENS)
    return min(run.plan.thinking_budget + answer, most_tokens(run))


def _fitting_window(run: Run, calls: Sequence[Call], notice: str | None) -> Iterator[tuple[Message, ...]]:
    """The message that is owed, with its results cut ever shorter."""
    limit = max((len(call.result) for call in calls), default=0)
    while True:
        new = _owed(run, calls, notice, limit)
        # Before the first reply there is no count to go by, so the provider is the judge.
        likely = sizing.likely_tokens(run, (*run.messages, *new)) if run.session.counted_messages else 0
        if likely <= run.model.context_window * _WINDOW_SHARE:
            yield new
        if limit == 0:
            return
        limit //= 2


def _owed(run: Run, calls: Sequence[Call], notice: str | None, limit: int) -> tuple[Message, ...]:
    texts, after = [_cut(call.result, limit) for call in calls], []
    if notice and not run.awaits_server_tool:
        after = [text_block(notice)]
    elif notice and texts:
        texts[-1] += f"\n\n{notice}"
    results = [
        result_block(call.tool_use_id, text, call.is_error) for call, text in zip(calls, texts, strict=True)
    ]
    return (Message.of("user", [*results, *after]),) if results or after else ()


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}\n[Cut: no room for more.]"
