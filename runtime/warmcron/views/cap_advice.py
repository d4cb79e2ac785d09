"""What `check` says about a cap that is too small for its job."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from decimal import ROUND_UP, Context, Decimal

from warmcron.config.loader import Config
from warmcron.config.problems import Problem
from warmcron.money import dollars
from warmcron.runs.definition import Catalog
from warmcron.runs.model import drafts
from warmcron.runs.start import allowance
from warmcron.runs.state import Run
from warmcron.store.records import Occurrence
from warmcron.store.states import Reason
from warmcron.tools.tool import Tool
from warmcron.views.wording import counted

_RECENT = 10  # runs, by which a job's cost is judged
_TWO_DIGITS = Context(prec=2, rounding=ROUND_UP)


def problems(catalog: Catalog, tools: Mapping[str, Sequence[Tool]], now: datetime) -> Iterator[Problem]:
    """Yield a problem for each cap under which a schedule could do no work. A cap of 0 is taken as meant."""
    config = catalog.config
    for name, described in tools.items():
        schedule = config.schedules[name]
        key, cap = allowance.smallest_cap(schedule, config.settings.budget)
        run = allowance.unstarted_run(catalog, catalog.define(schedule), described, now)
        if cap and not allowance.first_call(run, cap):
            cause = (
                f"{dollars(cap)} cannot pay for the worst case of one call of {name} and its wrap-up. "
                f"Raise it to {_rounded(allowance.fair_cap(run))} or more, or choose a cheaper model."
            )
            yield config.problem(_dotted(key), cause, schedule_id=None if "." in key else name)


def notes(run: Run, config: Config, recorded: Sequence[Occurrence], assumed_usd: float) -> Iterator[str]:
    """Yield warnings about a cap that limits a schedule's work.

    `recorded` is newest first, and `assumed_usd` stands in where none of it called the model.
    """
    key, cap = allowance.smallest_cap(run.schedule, config.settings.budget)
    subject = f"{_dotted(key)} = {dollars(cap)}"
    if not cap:
        yield f"{subject} allows no spending, so it will not run."
        return
    asked = run.schedule.options.web_max_uses
    if (uses := min(tool.get("max_uses", asked) for tool in run.plan.tools)) < asked:
        yield f"{subject} affords {counted(uses, 'use')} of each web tool in a request, not {asked}."
    recent = [each for each in recorded if each.model_calls][:_RECENT]
    usd = max((each.cost_usd for each in recent), default=Decimal(assumed_usd))
    if stopped := sum(each.reason is Reason.COST_USD for each in recent):
        yield f"limits.cost_usd cut {stopped} of its last {counted(len(recent), 'run')} short."
    elif usd > cap * drafts.SAFE_SHARE:
        basis = "a recent run cost" if recent else "an assumed run costs"
        yield (
            f"{subject} looks too small: {basis} {dollars(usd)}, and a run can be cut short once it costs "
            f"over {drafts.SAFE_SHARE:.0%} of its cap. Allow {_rounded(usd / drafts.SAFE_SHARE)}."
        )


def _dotted(key: Reason) -> str:
    return key if "." in key else f"limits.{key}"


def _rounded(usd: Decimal) -> str:
    return dollars(_TWO_DIGITS.plus(usd))
