"""The life of one attempt in the ledger: reserved before it is sent, and charged once after."""

from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

from warmcron.budget import tracker
from warmcron.budget.pricing import Unpriced, price
from warmcron.budget.registry import Registry
from warmcron.budget.tracker import Cap
from warmcron.budget.usage import Tokens
from warmcron.money import exact
from warmcron.providers.provider import Failure, Progress, Reply
from warmcron.runs.lifecycle.status import wake_those_waiting_for_money
from warmcron.store.records import ZERO, Attempt
from warmcron.store.states import AttemptState
from warmcron.store.transaction import Tx


def begin(tx: Tx, attempt: Attempt, caps: Sequence[Cap], worst: Decimal) -> Attempt:
    """Store an attempt, and reserve its worst case under each cap."""
    caps = tracker.in_force(tx, caps)
    attempt.accounts, attempt.reserved_usd = tuple(cap.account for cap in caps), worst
    tracker.reserve(tx, caps, worst)
    return tx.add_with_key(attempt)


def answered(tx: Tx, attempt: Attempt, registry: Registry, reply: Reply, **facts: Any) -> str | None:
    """Charge a reply. If its usage has no price, charge the reservation and return which price is missing."""
    cost, unpriced = None, None
    try:
        if reply.usage:
            cost = price(registry, attempt.model, reply.usage) if reply.billed else ZERO
    except Unpriced as error:
        unpriced = str(error)
    tokens = reply.usage.total if reply.usage else Tokens()
    _charge(tx, attempt, AttemptState.ANSWERED, cost, cost is None, tokens)
    attempt.message_id = reply.id
    if cost and reply.usage:
        attempt.web_searches = reply.usage.web_searches
        attempt.web_search_usd = attempt.web_searches * registry.usd_per_web_search
    tx.log(
        "model.response.completed",
        attempt,
        "warning" if attempt.estimated else "info",
        **_facts(attempt),
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_input_tokens=tokens.cache_read,
        cache_write_input_tokens=tokens.cache_write,
        cache_write_1h_input_tokens=tokens.cache_write_1h,
        web_searches=attempt.web_searches,
        stop_reason=reply.stop_reason,
        **facts,
    )
    return unpriced


def failed(tx: Tx, attempt: Attempt, registry: Registry, failure: Failure, progress: Progress) -> None:
    """Charge a failed attempt the most that it can have cost.

    The provider bills a dropped request and never says how much.
    """
    cost, tokens = (None if progress.may_be_billed else ZERO), Tokens()
    if progress.may_be_billed and progress.prompt and progress.prompt.total.prompt:
        output = min(progress.output_at_most or attempt.max_tokens, attempt.max_tokens)
        tokens = replace(progress.prompt.total, output=output)
        try:
            cost = price(registry, attempt.model, replace(progress.prompt, passes=(tokens,)))
        except Unpriced:
            cost = None
    _charge(tx, attempt, AttemptState.FAILED, cost, progress.may_be_billed, tokens)
    tx.log("model.attempt.failed", attempt, "warning", **_facts(attempt), error=failure.message)


def abandon(tx: Tx, attempt: Attempt) -> None:
    """Charge an attempt its whole reservation, because the worker that sent it is gone."""
    _charge(tx, attempt, AttemptState.FAILED, None, True, Tokens())
    tx.log("model.attempt.failed", attempt, "warning", **_facts(attempt), error="Its outcome is unknown.")


def _charge(
    tx: Tx, attempt: Attempt, state: AttemptState, cost: Decimal | None, estimated: bool, tokens: Tokens
) -> None:
    """Close an attempt and turn its reservation into spend. A `cost` of None charges the reservation."""
    attempt.state, attempt.ended_at = state, tx.now
    attempt.cost_usd, attempt.estimated = attempt.reserved_usd if cost is None else cost, estimated
    attempt.input_tokens, attempt.output_tokens = tokens.input, tokens.output
    attempt.cache_read_tokens = tokens.cache_read
    attempt.cache_write_5m_tokens, attempt.cache_write_1h_tokens = (
        tokens.cache_write_5m,
        tokens.cache_write_1h,
    )
    tracker.charge(tx, attempt.accounts, attempt.reserved_usd, attempt.cost_usd)
    wake_those_waiting_for_money(tx)


def smallest_prompt(tx: Tx, session_id: str) -> int:
    """The tokens of a session's smallest counted prompt, which bounds its prefix; zero if it has none."""
    counted = (
        each for each in tx.find_by(Attempt, session_id=session_id) if each.message_id and each.messages
    )
    return min(filter(None, (each.prompt_tokens for each in counted)), default=0)


def _facts(attempt: Attempt) -> dict[str, Any]:
    assert attempt.ended_at
    return {
        "attempt_id": attempt.id,
        "model": attempt.model,
        "cache_source": attempt.source,
        "cost_usd": exact(attempt.cost_usd),
        "estimated": attempt.estimated,
        "seconds": round((attempt.ended_at - attempt.started_at).total_seconds(), 3),
    }
