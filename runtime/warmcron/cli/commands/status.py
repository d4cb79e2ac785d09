"""`warmcron status`."""

from datetime import datetime
from operator import attrgetter

import typer

from warmcron.cli.arguments import AnySchedule
from warmcron.cli.invocation import Invocation
from warmcron.cli.screen import Screen, Span, styled
from warmcron.config.problems import ConfigError
from warmcron.errors import WarmcronError
from warmcron.money import dollars
from warmcron.store.transaction import Mask
from warmcron.views.attention import concerns, nearly_spent
from warmcron.views.overview import (
    Activity,
    FleetView,
    Overview,
    ScheduleView,
    Spend,
    members_of,
    only,
    overview,
)
from warmcron.views.troubles import journal_trouble
from warmcron.views.wording import cap, counted, short, since, span, tally

_LISTED_MEMBERS = 10  # a larger fleet has one row, unless it is asked about


def status_command(ctx: typer.Context, name: AnySchedule = None) -> None:
    cli = Invocation(ctx)
    if name is not None:
        cli.require_schedule(name)
    config, problems = None, []
    try:
        config = cli.config
    except ConfigError as error:
        problems = [str(each) for each in error.problems]
    try:
        shown = cli.read_masked(lambda tx: overview(tx, config, cli.state_dir))
    except WarmcronError as error:  # on a full disk, SQLite may not even open
        if cli.state_dir.is_dir() and (cause := journal_trouble(cli.state_dir)):
            raise WarmcronError(f"{cause}\n{error}") from error
        raise
    shown = shown if name is None else only(shown, name)
    if config:
        problems = [str(each) for each in config.problems]
    if cli.json:
        cli.emit(vars(shown) | {"config_problems": problems})
    else:
        _print(cli.out, shown, problems, cli.store.clock.now(), cli.store.mask, in_full=name is not None)


def _print(
    out: Screen, shown: Overview, problems: list[str], now: datetime, mask: Mask, in_full: bool
) -> None:
    down = ("not running. Start it with: warmcron daemon", "yellow")
    out.field("daemon", ("running", "green") if shown.daemon_running else down, width=8)
    for node in shown.nodes:
        age = since(now, node.started_at)
        out.field("node", f"{node.name}, {'a daemon' if node.is_daemon else 'a command'}, up {age}", width=8)
    if shown.today and shown.month:
        out.field("spent", _spend(shown.today), " today, ", _spend(shown.month), " this month", width=8)
    fleets = members_of(shown)
    large = {each.fleet for each in fleets if each.members > _LISTED_MEMBERS and not in_full}
    listed = [each for each in shown.schedules if each.fleet not in large]
    if shown.schedules:
        out.say()
        rows = {(each.fleet or each.schedule_id, each.schedule_id): _row(each, now) for each in listed}
        rows |= {(fleet.fleet, ""): _fleet_row(fleet, members, now) for fleet, members in fleets.items()}
        out.table(("schedule", "next", "last", "today", "month"), [rows[key] for key in sorted(rows)])
    told = {mistakes[0] for mistakes in shown.troubles.stopped.values() if mistakes}
    what = "does not load" if shown.today is None else "has a mistake"
    notes = [styled("error", f"The config {what}: {each}") for each in problems if each not in told]
    for each in concerns(shown, now, mask, in_full=in_full):
        notes.append(
            styled(each.level, each.text + (f" Try: warmcron {each.command}" if each.command else ""))
        )
    out.say()
    for schedule in filter(attrgetter("live"), listed):
        out.say(_under_way(schedule), hang=2)
    for fleet, members in fleets.items():
        if fleet.fleet in large and (live := tally(run.status for each in members for run in each.live)):
            out.say(f"{fleet.fleet} has {live}.", hang=2)
    for note in notes:
        out.say("- ", note, hang=2)
    if not notes:
        out.say("Nothing needs attention." if shown.daemon_running else "Nothing else needs attention.")


def _row(schedule: ScheduleView, now: datetime) -> list[Span]:
    coming: Span = "-" if schedule.state is Activity.ACTIVE else styled(schedule.state)
    if schedule.next_due:
        coming = f"in {span((schedule.next_due - now).total_seconds())}"
    elif schedule.state is Activity.ACTIVE and (schedule.after or schedule.webhook):
        coming = f"after {schedule.after}" if schedule.after else "on a webhook"
    last: Span = "never"
    if ended := schedule.last:
        ago = since(now, ended.ended_at or now).split()[0]
        last = styled(ended.status, f"{ended.status} {ago} ago")
    return [schedule.schedule_id, coming, last, _spend(schedule.today), _spend(schedule.month)]


def _fleet_row(fleet: FleetView, members: list[ScheduleView], now: datetime) -> list[Span]:
    active = next((each for each in members if each.state is Activity.ACTIVE), members[0])
    last = tally(each.last.status for each in members if each.last) or "never"
    name = f"{fleet.fleet} ({fleet.members:,})"
    return [name, _row(active, now)[1], last, _spend(fleet.today), _spend(fleet.month)]


def _spend(spend: Spend | None) -> Span:
    if spend is None:
        return "-"
    if spend.cap_usd is None:
        return dollars(spend.spent_usd)
    text = f"{dollars(spend.spent_usd)} of {cap(spend.cap_usd)}"
    return text, "yellow" if nearly_spent(spend) else ""


def _under_way(schedule: ScheduleView) -> str:
    first, *queued = schedule.live
    so_far = f"{counted(first.model_calls, 'model call')}, {dollars(first.cost_usd)}"
    behind = f", with {len(queued)} more behind it" if queued else ""
    return f"{schedule.schedule_id} is {first.status} ({short(first.occurrence_id)}: {so_far}){behind}."
