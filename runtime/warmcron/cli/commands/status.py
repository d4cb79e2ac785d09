"""`warmcron status`."""

from collections.abc import Iterator
from datetime import datetime

import typer

from warmcron.cli.invocation import Invocation
from warmcron.cli.screen import Screen, Span, styled
from warmcron.cli.text import short
from warmcron.config.problems import ConfigError
from warmcron.money import dollars
from warmcron.store.states import Pause
from warmcron.views.attention import nearly_spent, undelivered, went_wrong
from warmcron.views.overview import Overview, ScheduleView, Spend, Standing, overview
from warmcron.views.timeline import span
from warmcron.views.wording import cap, counted, since


def status_command(ctx: typer.Context) -> None:
    cli = Invocation(ctx)
    config, problems = None, []
    try:
        config = cli.config
    except ConfigError as error:
        problems = [str(each) for each in error.problems]
    shown = cli.read_masked(lambda tx: overview(tx, config, cli.state_dir))
    if cli.json:
        cli.emit(vars(shown) | {"config_problems": problems})
    else:
        _print(cli.out, shown, problems, cli.store.clock.now())


def _print(out: Screen, shown: Overview, problems: list[str], now: datetime) -> None:
    down = ("not running. Start it with: warmcron daemon", "yellow")
    out.field("daemon", ("running", "green") if shown.daemon_running else down, width=8)
    for node in shown.nodes:
        age = since(now, node.started_at)
        out.field("node", f"{node.name}, {'a daemon' if node.is_daemon else 'a command'}, up {age}", width=8)
    if shown.today and shown.month:
        out.field("spent", _spend(shown.today), " today, ", _spend(shown.month), " this month", width=8)
    if shown.schedules:
        out.say()
        rows = [_row(each, now) for each in shown.schedules]
        out.table(("schedule", "next", "last", "today", "month"), rows)
    notes = [*((f"The config does not load: {each}", "red") for each in problems), *_notes(shown, now)]
    out.say()
    for note in notes:
        out.say("- ", note, hang=2)
    if not notes:
        out.say("Nothing needs attention." if shown.daemon_running else "Nothing else needs attention.")


def _row(schedule: ScheduleView, now: datetime) -> list[Span]:
    coming: Span = "-" if schedule.state is Standing.ACTIVE else styled(schedule.state)
    if schedule.next_due:
        coming = f"in {span((schedule.next_due - now).total_seconds())}"
    last: Span = "never"
    if ended := schedule.last:
        ago = since(now, ended.ended_at or now).split()[0]
        last = styled(ended.status, f"{ended.status} {ago} ago")
    return [schedule.schedule_id, coming, last, _spend(schedule.today), _spend(schedule.month)]


def _spend(spend: Spend | None) -> Span:
    if spend is None:
        return "-"
    if spend.cap_usd is None:
        return dollars(spend.spent_usd)
    text = f"{dollars(spend.spent_usd)} of {cap(spend.cap_usd)}"
    return text, "yellow" if nearly_spent(spend) else ""


def _notes(shown: Overview, now: datetime) -> Iterator[Span]:
    for node in shown.nodes:
        if node.config_differs:
            yield f"The config on {node.name} differs from that on the oldest daemon.", "yellow"
    for each in shown.approvals:
        left = span((each.expires_at - now).total_seconds())
        what = "approval" if each.kind is Pause.APPROVAL else "a reply"
        text = f"{each.schedule_id} waits for {what} to {each.tool} ({short(each.approval_id)}, {left} left)."
        yield f"{text} See: warmcron approvals", "yellow"
    if nearly_spent(shown.today) or nearly_spent(shown.month):
        yield "The budget of all schedules is nearly spent.", "yellow"
    for schedule in shown.schedules:
        yield from _schedule_notes(schedule)
    if shown.pending_deliveries:
        yield f"{counted(shown.pending_deliveries, 'message')} in the outbox.", "yellow"


def _schedule_notes(schedule: ScheduleView) -> Iterator[Span]:
    name, last = schedule.schedule_id, schedule.last
    if schedule.state is Standing.PAUSED:
        yield f"{name} is paused. {schedule.paused} To go on: warmcron resume {name}", "yellow"
    if schedule.live:
        first, *queued = schedule.live
        so_far = f"{counted(first.model_calls, 'model call')}, {dollars(first.cost_usd)}"
        behind = f", with {len(queued)} more behind it" if queued else ""
        yield f"{name} is {first.status} ({short(first.occurrence_id)}: {so_far}){behind}."
    if nearly_spent(schedule.today) or nearly_spent(schedule.month):
        yield f"{name} has nearly reached a cap.", "yellow"
    if last is None:
        return
    see = f"See: warmcron show {short(last.occurrence_id)}"
    if went_wrong(last):
        why = (last.detail or "").strip().partition("\n")[0]
        yield styled(last.status, f"{name}: {last.status} ({last.reason}). {why} {see}")
    if undelivered(last):
        yield f"{name}: the delivery of its last result is {last.delivery}. {see}", "red"
