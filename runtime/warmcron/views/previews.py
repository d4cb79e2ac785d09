"""The first request that a schedule would send now."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

import msgspec

from warmcron.context.plan import Place
from warmcron.context.request import Request
from warmcron.context.transcript import Message, text_block
from warmcron.providers.anthropic.wire import valid_ttls
from warmcron.providers.encoding import encode
from warmcron.runs.cache import ttl_review
from warmcron.runs.definition import Catalog, Definition
from warmcron.runs.model import drafts, sizing
from warmcron.runs.start import allowance
from warmcron.runs.state import Run
from warmcron.sources.reader import Reading
from warmcron.store.records import ScheduleState
from warmcron.store.states import Ttl
from warmcron.store.transaction import Tx
from warmcron.tools.tool import Tool
from warmcron.views.encoding import plain


@dataclass(frozen=True)
class Marker:
    place: str  # a `Place`, or "history" for the rolling one
    ttl: Ttl
    tokens: int  # up to it, estimated from the bytes
    cacheable: bool


@dataclass(frozen=True)
class SourceNews:
    source: str
    new: str | None  # such as "3 new entries"
    error: str | None


@dataclass(frozen=True)
class Preview:
    schedule_id: str
    model: str
    prefix_hash: str
    breakpoints: list[Marker]
    min_cacheable_tokens: int
    worst_case_usd: Decimal | None  # of this call; None where the run's cap cannot pay for one
    cap_usd: Decimal
    sources: list[SourceNews]
    would_call_model: bool  # false where `only_on_change` finds no news. A gate is taken to have some.
    request: dict[str, Any]


def preview(
    tx: Tx | None,
    catalog: Catalog,
    definition: Definition,
    described: Sequence[Tool],
    readings: Sequence[Reading],
    now: datetime,
    shown_again: str | None = None,
) -> Preview:
    """Build the first request that a schedule would send now, without changing anything.

    Where there is a journal, `tx` is a read transaction, and supplies the memory and the TTLs.
    For a rerun, `shown_again` is what follows the prompt.
    """
    schedule = definition.schedule
    state = tx.find(ScheduleState, schedule.id) if tx else None
    run = allowance.unstarted_run(
        catalog, definition, described, now, state.memory if state else "", readings
    )
    if shown_again:
        run.messages = (Message.of("user", [text_block(schedule.prompt), text_block(shown_again)]),)
    has_news = bool(schedule.gate or shown_again) or any(each.is_new for each in readings)
    if tx and run.plans_cache:
        run.plan = ttl_review.with_chosen_ttls(tx, run)
    draft = allowance.first_call(run, run.session.cap_usd)
    request = Request(run.plan, run.messages, draft.max_tokens if draft else drafts.most_tokens(run))
    return Preview(
        schedule_id=schedule.id,
        model=schedule.model,
        prefix_hash=run.plan.prefix_hash,
        breakpoints=_markers(run, request),
        min_cacheable_tokens=run.model.min_cacheable_tokens,
        worst_case_usd=draft.worst if draft else None,
        cap_usd=run.session.cap_usd,
        sources=[
            SourceNews(each.name, each.news.summary if each.news.is_new else None, each.failure or None)
            for each in readings
        ],
        would_call_model=has_news or not schedule.only_on_change,
        request=plain(msgspec.json.decode(encode(request, run.model)), catalog.mask),
    )


def _markers(run: Run, request: Request) -> list[Marker]:
    frozen, rolling = request.markers()
    ttls: dict[Place, Ttl] = valid_ttls(frozen, run.model)
    sizes = [(str(each.place), ttls[each.place], each.size) for each in frozen]
    if rolling:
        sizes.append(("history", Ttl.FIVE_MINUTES, run.plan.prefix_size + run.messages[0].size))
    return [
        Marker(place, ttl, tokens := sizing.usual_tokens(size), tokens >= run.model.min_cacheable_tokens)
        for place, ttl, size in sizes
    ]
