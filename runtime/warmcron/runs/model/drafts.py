"""Fits the next request, and the wrap-up after it, into the money and the context window that are left."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial

from warmcron.budget.pricing import MILLION, Exposure, likely_case, worst_case
from warmcron.config.schedule import DEFAULT_MAX_TOKENS
from warmcron.context.plan import Place
from warmcron.context.transcript import Message, ToolResult
from warmcron.runs.actions import CountTokens, Draft
from warmcron.runs.model import sizing
from warmcron.runs.model.sizing import Size
from warmcron.runs.state import Run
from warmcron.runs.tools import outputs
from warmcron.store.records import BatchTtls
from warmcron.store.states import Ttl

# A job that costs up to this share of its cap is never cut short.
SAFE_SHARE = Decimal("0.4")
# So while a prompt's worst case is within the first share, its wrap-up keeps no more than the second.
_SAFE_PROMPT_SHARE = Decimal("0.46")
_SAFE_HOLD_SHARE = Decimal("0.52")

# Room for output, as so many tokens unless that is more than this share of the run's cap.
_LEAST_WORK = (512, Decimal("0.03"))  # a call with less is wasted
_MODEST_WORK = (4000, Decimal("0.1"))
_WRAP_UP = (4000, Decimal("0.05"))
_FEWEST_TOKENS = 16
_LEAST_WRAP_UP_TOKENS = 128

_WRAP_UP_EXTRA = 1000  # the notice, and the tool results at their shortest
_REPLY_WEIGHT = 1.5  # a reply as input, against its output count
_WINDOW_SHARE = 0.95
# Of the window or the cheapest price tier. It leaves room for a summary and one more turn.
_COMPACTION_SHARE = 0.8
_WORTH_COUNTING = Decimal("0.01")  # of the money or the window, that a count could free
_NO_ROOM = "the run's money or its context window has no room for them"


@dataclass(frozen=True)
class Funds:
    """The dollars available to the next call."""

    left: Decimal  # after real spend; this sizes the call
    free_now: Decimal  # after other attempts' reservations too; the call waits for these


def work(run: Run, notice: str | None, funds: Funds, cached: int = 0) -> Draft | CountTokens | None:
    """Draft an ordinary call, or return None if none fits. Text is cut for the window, never for money.

    `cached` is the number of tokens that it can expect to read from the cache.
    """
    for new, cut in _shortened_messages(run, notice, outputs.first_page):
        size = sizing.size_of(run, new)
        if run.calls and _window_is_in_doubt(run, size):
            return CountTokens(sizing.uncounted(run, new))
        if not run.calls or _fits_window(run, size):
            draft = _largest(
                run, partial(_price_work, run, new, size, cached), _output(run, *_LEAST_WORK), funds.left
            )
            if _count_would_help(run, size, draft, most_tokens(run), funds):
                return CountTokens(sizing.uncounted(run, new))
            if draft or not any(message.media for message in new):
                return draft and replace(draft, cut=cut)
    return None


def wrap_up(run: Run, notice: str | None, funds: Funds) -> Draft | CountTokens | None:
    """Draft the last call, cutting tool results until the answer has the room that was kept for it."""
    best, wanted = None, _wrap_up_tokens(run)
    for new, _ in _shortened_messages(run, notice, outputs.start_of):
        size = sizing.size_of(run, new)
        least = run.plan.thinking_budget + _LEAST_WRAP_UP_TOKENS
        draft = _largest(run, partial(_price_wrap_up, run, new, size), least, funds.left)
        if (run.calls and _window_is_in_doubt(run, size)) or _count_would_help(
            run, size, draft, wanted, funds
        ):
            return CountTokens(sizing.uncounted(run, new))
        if not run.calls or _fits_window(run, size):
            best = draft
            if best and best.max_tokens >= wanted:
                break
    return best


def in_batch(run: Run, draft: Draft, ttls: BatchTtls) -> Draft:
    """A draft with the worst case of a batch. A wrap-up holds the money to be sent live after all."""
    exposure, one_hour = draft.exposure, 0
    if Ttl.ONE_HOUR in (ttls.history, ttls.prefix):
        prefix = sizing.prefix_at_most(run.plan, run.plan.stops[Place.PROMPT].size)
        one_hour = exposure.prompt_tokens if ttls.history is Ttl.ONE_HOUR else prefix
    exposure = replace(exposure, one_hour_tokens=one_hour, batched=True)
    worst = _worst(run, exposure, draft.max_tokens)
    return replace(draft, exposure=exposure, worst=worst, hold=draft.hold or draft.worst)


def price_of_a_turn(run: Run) -> Decimal:
    """The money that a session needs for one call with a fair answer, and for its wrap-up."""
    new = uncut_results(run)
    return _price_work(run, new, sizing.size_of(run, new), 0, _output(run, *_MODEST_WORK)).needs


def tokens_to_spare(run: Run) -> int:
    """The tokens that the context window has left beside the calls' results so far and a fair answer."""
    used = sizing.size_of(run, uncut_results(run)).likely.prompt_tokens + _output(run, *_MODEST_WORK)
    return max(int(run.model.context_window * _WINDOW_SHARE) - used, 0)


def tokens_affordable(run: Run, money: Decimal, most: int) -> int:
    """The tokens, up to `most`, that the next call can add and still pay for a fair answer and a wrap-up."""
    size, answer = sizing.size_of(run, uncut_results(run)), _output(run, *_MODEST_WORK)

    def needs(more: int) -> Decimal:
        at_most, likely = (each.resized(each.prompt_tokens + more) for each in (size.at_most, size.likely))
        return _price_work(run, (), Size(at_most, likely, 0), run.session.tokens.cached, answer).needs

    return bisect_right(range(1, most + 1), money, key=needs)


def cold_prompt(run: Run) -> Decimal:
    """About the most that the transcript as it stands can cost to send."""
    return _worst(run, sizing.size_of(run).likely.of_the_prompt(), max_tokens=0)


def hold_after_reply(run: Run) -> Decimal:
    """The wrap-up's reserve for the reply that came. What is held allowed for the longest one."""
    return min(_hold(run, sizing.size_of(run), max_tokens=0), run.session.held_usd)


def uncut_results(run: Run) -> tuple[Message, ...]:
    """The next user message, with the calls' results uncut. The tuple is empty if there are no calls."""
    return next(_shortened_messages(run, None, outputs.start_of))[0]


def most_tokens(run: Run) -> int:
    """The `max_tokens` of a call when money is no limit."""
    wanted = run.progress.max_tokens or run.schedule.max_tokens or DEFAULT_MAX_TOKENS
    return min(wanted, run.model.max_output_tokens)


def crowded_at(run: Run) -> float:
    """The context size, in tokens, from which a summary is due."""
    window = run.model.context_window
    window -= min(most_tokens(run), window // 4)
    return _COMPACTION_SHARE * min(window, run.model.tiers[0].up_to or window)


def fits_window(run: Run) -> bool:
    """Whether the tool results can be cut to fit the window. With none to cut, the provider decides."""
    candidates = _shortened_messages(run, None, outputs.first_page)
    return not run.calls or any(_fits_window(run, sizing.size_of(run, new)) for new, _ in candidates)


def _fits_window(run: Run, size: Size) -> bool:
    return size.likely.prompt_tokens <= run.model.context_window * _WINDOW_SHARE


def _window_is_in_doubt(run: Run, size: Size) -> bool:
    """Whether the context may be nearly full, with enough uncounted bytes to be worth a count."""
    crowded = crowded_at(run)
    return size.at_most.prompt_tokens > crowded and size.countable > crowded * float(_WORTH_COUNTING)


def _count_would_help(run: Run, size: Size, draft: Draft | None, wanted: int, funds: Funds) -> bool:
    """Whether a token count could let the call be longer, or be sent sooner."""
    is_full = draft is not None and draft.max_tokens >= wanted
    if not size.countable or (draft and is_full and draft.needs <= funds.free_now):
        return False
    at_best = size.at_most.resized(max(size.at_most.prompt_tokens - size.countable, 0))
    gain = _worst(run, size.at_most, 0) - _worst(run, at_best, 0)
    if draft and is_full:
        return draft.needs - gain <= funds.free_now
    return funds.left > 0 and gain > funds.left * _WORTH_COUNTING


def _price_wrap_up(run: Run, new: tuple[Message, ...], size: Size, max_tokens: int) -> Draft:
    worst = _worst(run, size.at_most, max_tokens)
    return Draft(new, max_tokens, size.at_most, worst, needs=worst)


def _price_work(run: Run, new: tuple[Message, ...], size: Size, cached: int, max_tokens: int) -> Draft:
    """Price an ordinary call together with the wrap-up after it.

    The cap must bear the call at its worst, and also the wrap-up after the call at its likely price. So a
    call that misses the cache unexpectedly can cost the run its wrap-up, but never passes the cap.
    """
    worst, hold = _worst(run, size.at_most, max_tokens), _hold(run, size, max_tokens)
    likely = likely_case(run.registry, run.model, size.likely, cached, max_tokens)
    return Draft(new, max_tokens, size.at_most, worst, max(worst, likely + hold), hold)


def _hold(run: Run, size: Size, max_tokens: int) -> Decimal:
    """The worst case of a wrap-up that follows a call of this size."""
    now, cap = size.likely, run.cap_usd
    growth = round(max_tokens * _REPLY_WEIGHT) + now.server_tool_tokens + _WRAP_UP_EXTRA
    later = replace(
        size.at_most, prompt_tokens=now.prompt_tokens + growth, one_hour_tokens=now.one_hour_tokens
    )
    hold = _worst(run, later, _wrap_up_tokens(run))
    is_expensive = hold > cap * _SAFE_HOLD_SHARE
    if is_expensive and not now.server_tool_uses and _worst(run, now, 0) <= cap * _SAFE_PROMPT_SHARE:
        return round(cap * _SAFE_HOLD_SHARE, 9)
    return hold


def _largest(run: Run, draft: Callable[[int], Draft], least: int, money: Decimal) -> Draft | None:
    """The draft with the largest `max_tokens` that the money pays for, or None if `least` is too dear."""
    most = most_tokens(run)
    if (full := draft(most)).needs <= money:
        return full
    sizes = range(min(least, most), most)
    affordable = bisect_right(sizes, money, key=lambda size: draft(size).needs)
    return draft(sizes[affordable - 1]) if affordable else None


def _worst(run: Run, exposure: Exposure, max_tokens: int) -> Decimal:
    return worst_case(run.registry, run.model, exposure, max_tokens)


def _wrap_up_tokens(run: Run) -> int:
    return _output(run, *_WRAP_UP, fewest=_LEAST_WRAP_UP_TOKENS)


def _output(run: Run, tokens: int, share: Decimal, fewest: int = _FEWEST_TOKENS) -> int:
    """A `max_tokens` with room for `tokens` of output, or for `share` of the cap if that is less.

    The room is never under `fewest`, and comes on top of a manual thinking budget.
    """
    rate = run.model.tiers[0].output
    affordable = int(run.cap_usd * share * MILLION / rate) if rate else tokens
    return min(run.plan.thinking_budget + max(min(tokens, affordable), fewest), most_tokens(run))


def _shortened_messages(
    run: Run, notice: str | None, shorten: Callable[[str, int], str]
) -> Iterator[tuple[tuple[Message, ...], tuple[str, ...]]]:
    """Yield the next user message with its results whole, then without images and PDFs, then ever shorter.

    Each message comes with the results that it cuts.
    """
    limit = max((len(call.result) for call in run.calls), default=0)
    whole = [ToolResult(call.tool_use_id, call.result, call.is_error, call.media) for call in run.calls]
    if any(each.media for each in whole):
        yield (Message.answering(whole, notice),), ()
    while True:
        results = [replace(each, text=shorten(each.text, limit)).without_media(_NO_ROOM) for each in whole]
        cut = tuple(call.result for call in run.calls if len(call.result) > limit)
        yield (Message.answering(results, notice),) if results or notice else (), cut
        if limit == 0:
            return
        limit //= 2
