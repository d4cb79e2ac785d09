"""What a schedule's caps allow a run, judged before its first call."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from decimal import Decimal

from warmcron.config.schedule import Schedule
from warmcron.config.settings import Budget
from warmcron.config.values import MAX_DOLLARS
from warmcron.context.plan import Plan
from warmcron.context.transcript import Message, text_block
from warmcron.runs.actions import CountTokens, Draft
from warmcron.runs.definition import Catalog, Definition
from warmcron.runs.model import drafts, sizing
from warmcron.runs.model.drafts import Funds
from warmcron.runs.start import excerpts, opening
from warmcron.runs.state import Run
from warmcron.runs.tools import outputs
from warmcron.sources.reader import Reading
from warmcron.store.records import Session
from warmcron.store.states import Reason, Source
from warmcron.tools.tool import Tool

ROOM = Decimal("1.5")  # over a first call's outlay, so that a session can also make a second


def smallest_cap(schedule: Schedule, budget: Budget) -> tuple[Reason, Decimal]:
    """The cap that limits a run even when nothing else has been spent."""
    limits = schedule.limits
    caps = {
        Reason.COST_USD: limits.cost_usd,
        Reason.DAILY_USD: limits.daily_usd,
        Reason.MONTHLY_USD: limits.monthly_usd,
        Reason.BUDGET_DAILY_USD: budget.daily_usd,
        Reason.BUDGET_MONTHLY_USD: budget.monthly_usd,
    }
    return min(((key, cap) for key, cap in caps.items() if cap is not None), key=lambda each: each[1])


def with_affordable_uses(run: Run, money: Decimal) -> Plan:
    """The run's plan, with as many uses of its server-side tools as the money can reserve, and at least one.

    The first message is left out of account, so that every occurrence comes to the same prefix.
    """
    choices = range(2, max(tool.get("max_uses", 1) for tool in run.plan.tools) + 1)
    if not choices:
        return run.plan
    bare = replace(run, messages=(Message.of("user", [text_block(run.plan.prompt)]),))

    def outlay(uses: int) -> Decimal:
        return ROOM * drafts.price_of_a_turn(_as_if_counted(replace(bare, plan=run.plan.with_uses(uses))))

    return run.plan.with_uses(1 + bisect_right(choices, money, key=outlay))


def unstarted_run(
    catalog: Catalog,
    definition: Definition,
    described: Sequence[Tool],
    now: datetime,
    memory: str = "",
    readings: Sequence[Reading] = (),
) -> Run:
    """Build a run as it would stand before its first call, without its gate's output. Nothing is stored."""
    schedule, tools = definition.schedule, opening.all_tools(definition, described)
    session = Session(
        id="",
        schedule_id=schedule.id,
        occurrence_id="",
        source=Source.SCHEDULED,
        created_at=now,
        definition="",
        registry="",
        cap_usd=schedule.limits.cost_usd,
    )
    run = Run(
        session, definition, catalog.registry, opening.plan_for(definition, tools, catalog.registry), tools
    )
    run.shared_cap_usd = smallest_cap(schedule, catalog.config.settings.budget)[1]
    run.plan = with_affordable_uses(run, run.cap_usd)
    news = excerpts.written(readings, excerpts.room_for(run), outputs.name_of)
    run.messages = (
        opening.first_message(definition, now, now, memory if "remember" in tools else "", news=news),
    )
    return run


def first_call(run: Run, money: Decimal) -> Draft | None:
    """Draft the first call at the usual tokens to a byte, or return None if the money pays for none."""
    draft = drafts.work(_as_if_counted(run), None, Funds(money, money))
    assert not isinstance(draft, CountTokens)
    return draft


def fair_cap(run: Run) -> Decimal:
    """A cap under which the run can make a few calls."""
    roomy = replace(run, session=replace(run.session, cap_usd=Decimal(MAX_DOLLARS)), shared_cap_usd=None)
    return ROOM * drafts.price_of_a_turn(_as_if_counted(roomy))


def _as_if_counted(run: Run) -> Run:
    """A copy of the run with an estimate in place of the provider's token count."""
    size = run.plan.prefix_size - sum(run.plan.deferred_sizes) + sum(message.size for message in run.messages)
    return replace(run, counts={run.messages: sizing.usual_tokens(size) + sizing.USUAL_TOOL_PREAMBLE})
