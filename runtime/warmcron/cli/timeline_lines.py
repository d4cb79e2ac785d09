"""An occurrence in readable lines, for `show` afterwards and for `run` as it happens."""

from collections.abc import Sequence
from datetime import datetime

from warmcron.cli.screen import Screen, Span, styled
from warmcron.store.records import ZERO, Occurrence
from warmcron.views.attempts import AttemptView, token_counts
from warmcron.views.occurrences import Summary
from warmcron.views.timeline import Step
from warmcron.views.wording import price, since

_TIME, _NAME = 7, 23
HANG = _TIME + 2


def outcome(occurrence: Summary | Occurrence) -> Span:
    reason = f" ({occurrence.reason})" if occurrence.reason else ""
    return styled(occurrence.status, f"{occurrence.status}{reason}")


def print_head(screen: Screen) -> None:
    columns = _columns("cached", "written", "fresh", "output", "cost")
    screen.say((f"{'time':>{_TIME}}  {'step':<{_NAME}}{columns}", "dim"))


def print_steps(screen: Screen, steps: Sequence[Step], start: datetime) -> None:
    for step in steps:
        when = (f"{since(step.timestamp, start):>{_TIME}}  ", "dim")
        actor = f"{step.actor}: " if step.actor else ""
        if step.attempt and step.event == "model.response.completed":
            name, _, remark = (
                step.text.partition(", ") if len(actor + step.text) > _NAME else (step.text, "", "")
            )
            name = name.ljust(_NAME - len(actor))
            screen.say(when, (actor, "cyan"), (name, "bold"), _usage([step.attempt]), hang=HANG)
            if remark:
                screen.say(" " * HANG, (remark, "dim"), hang=HANG)
            continue
        charged = step.attempt.cost_usd if step.attempt else ZERO
        text = f"{step.text} Charged at most {price(charged)}." if charged else step.text
        screen.say(when, (actor, "cyan"), styled(step.level, " ".join(text.split())), hang=HANG)


def print_total(screen: Screen, attempts: Sequence[AttemptView]) -> None:
    screen.say((f"{'':{HANG}}{'total':<{_NAME}}{_usage(attempts)}", "bold"))


def _usage(attempts: Sequence[AttemptView]) -> str:
    usd = sum((each.cost_usd for each in attempts), ZERO)
    return _columns(*tokens_of(attempts), price(usd, any(each.estimated for each in attempts)))


def tokens_of(attempts: Sequence[AttemptView]) -> tuple[str, str, str, str]:
    """The attempts' cached, written, fresh and output tokens, each summed and formatted."""
    if all(each.estimated for each in attempts):
        return "-", "-", "-", "-"
    read, hour, minutes, fresh, output = token_counts(attempts).values()
    return f"{read:,}", f"{hour + minutes:,}", f"{fresh:,}", f"{output:,}"


def _columns(cached: str, written: str, fresh: str, output: str, cost: str) -> str:
    return f" {cached:>9} {written:>9} {fresh:>7} {output:>7} {cost:>9}"
