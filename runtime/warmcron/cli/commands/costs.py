"""`warmcron costs`."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import typer

from warmcron.cli.arguments import AnySchedule, Since, Statuses, Until, selection_of
from warmcron.cli.endpoint_lines import print_endpoint
from warmcron.cli.invocation import Invocation
from warmcron.cli.screen import Screen
from warmcron.cli.text import local
from warmcron.config.problems import ConfigError
from warmcron.money import dollars
from warmcron.runs.definition import Catalog
from warmcron.views.advice.advice import Advice
from warmcron.views.advice.report import advise
from warmcron.views.baselines import Comparison, together
from warmcron.views.costs import ScheduleCosts, by_file, costs, pruned_usd, total_usd
from warmcron.views.endpoints import endpoints
from warmcron.views.wording import counted, price

_USUAL_PERIOD = timedelta(days=30)
_LISTED_MEMBERS = 10  # the dearest, unless their fleet is asked about


def costs_command(
    ctx: typer.Context,
    schedule: AnySchedule = None,
    statuses: Statuses = None,
    since: Since = None,
    until: Until = None,
) -> None:
    """Without --since, it covers 30 days. Its advice always rests on the newest runs."""
    cli = Invocation(ctx)
    selection = selection_of(cli, schedule, statuses, since, until)
    end = selection.until or datetime.now(UTC)
    start = selection.since or end - _USUAL_PERIOD
    selection = replace(selection, since=start)
    report, left_out = cli.store.query(lambda tx: (costs(tx, selection), pruned_usd(tx, selection)))
    if left_out:
        cli.err.say(f"This leaves out {dollars(left_out)} for occurrences that retention has pruned.")
    advice = _advice(cli, schedule, report) if report else []
    if cli.json:
        cli.emit(*_with_advice(report, advice))
        return
    cli.out.say((dollars(total_usd(report)), "bold"), f" from {local(start)} to {local(end)}")
    for name, rows in by_file(report).items():
        cli.out.say()
        if len(rows) == 1:
            _print(cli.out, rows[0])
        else:
            _print_fleet(cli.out, name, rows, len(rows) if schedule else _LISTED_MEMBERS)
    if report:
        cli.out.say()
        cli.out.say(("The other policies' prices are estimates, from replaying the same calls.", "dim"))
    with suppress(ConfigError):  # only the config says which endpoints are in use
        catalog = Catalog(cli.config)
        for endpoint in cli.store.query(lambda tx: endpoints(tx, catalog)).values():
            cli.out.say()
            print_endpoint(cli.out, endpoint)
    for one in advice:
        cli.out.say()
        _print_advice(cli.out, one)
    if advice:
        cli.out.say()
        cli.out.say(
            ("Each saving is an estimate for that one change. Savings on one schedule overlap.", "dim")
        )


def _advice(cli: Invocation, schedule: str | None, report: Sequence[ScheduleCosts]) -> list[Advice]:
    """The advice on the reported schedules. Unlike the costs, it needs a config that loads."""
    try:
        catalog = Catalog(cli.config)
    except ConfigError:
        cli.err.say("There is no advice, because the config has mistakes. `warmcron check` lists them.")
        return []
    found = cli.read_masked(lambda tx: advise(tx, catalog, schedule))
    if found.unread:
        cli.err.say(
            f"The advice leaves out the {counted(found.unread, 'cheapest schedule')}. Name one for its own."
        )
    names = {each.schedule_id for each in report}
    return [each for each in found.advice if names.intersection(each.schedules)]


def _with_advice(report: Sequence[ScheduleCosts], advice: Sequence[Advice]) -> list[dict[str, object]]:
    """Each schedule's fields and advice. Advice on several goes with the first, so that none counts twice."""
    under = defaultdict(list)
    for one in advice:
        under[next(each.schedule_id for each in report if each.schedule_id in one.schedules)].append(one)
    return [vars(each) | {"advice": under[each.schedule_id]} for each in report]


def _print_advice(out: Screen, advice: Advice) -> None:
    out.say((advice.subject, "bold"), f": {advice.title}, to save ", (advice.saving, "bold"), " a month")
    out.say("  ", advice.detail, hang=2)
    out.say("  ", (f"From {counted(advice.runs, 'run')} since {local(advice.since)}.", "dim"), hang=2)
    for edit in advice.edits:
        out.say("  ", (edit.place, "cyan"), hang=2)
        for sign, text, colour in (("-", edit.old or "", "red"), ("+", edit.new, "green")):
            for line in text.expandtabs(4).splitlines():
                out.say("  ", (f"{sign} {line}", colour), hang=4)


def _print_fleet(out: Screen, name: str, members: Sequence[ScheduleCosts], most: int) -> None:
    total, ran = total_usd(members), sum(each.occurrences for each in members)
    counts = f"{counted(ran, 'occurrence')} of {counted(len(members), 'member')}"
    out.say((name, "bold"), f": {dollars(total)}, {counts}")
    rows = [
        (
            f"  {each.schedule_id}",
            f"{each.occurrences:,}",
            _percent(each.success_rate),
            _percent(each.read_share),
            price(each.cost_usd),
        )
        for each in members[:most]
    ]
    out.table(("  member", "occurrences", "successful", "read", "cost"), rows, right=range(1, 5))
    if rest := members[most:]:
        out.say(f"  And {len(rest):,} more. See: warmcron costs {name}")
    _print_comparison(out, together([each.comparison for each in members]), total)


def _print(out: Screen, shown: ScheduleCosts) -> None:
    ran = ""
    if shown.occurrences:
        ran = f", {counted(shown.occurrences, 'occurrence')} of {shown.calls_per_occurrence:.1f} calls"
        ran += f", {_percent(shown.success_rate)} successful"
    out.say((shown.schedule_id, "bold"), f": {dollars(shown.cost_usd)}{ran}")
    rows = [
        (
            f"  {each.cache_source}",
            f"{each.attempts:,}",
            _percent(each.read_share),
            f"{each.output_tokens:,}",
            price(each.miss_usd),
            price(each.cost_usd),
        )
        for each in shown.sources
    ]
    out.table(("  source".ljust(18), "requests", "read", "output", "misses", "cost"), rows, right=range(1, 6))
    if gaps := [f"{count:,} {name.replace('_', ' ')}" for name, count in shown.gaps.items() if count]:
        out.field("  gaps", ", ".join(gaps))
    if shown.web_searches:
        out.field("  searches", f"{dollars(shown.web_search_usd)} for {shown.web_searches:,} on the web")
    if shown.estimated_usd:
        out.field(
            "  estimate", f"{dollars(shown.estimated_usd)}, the most that its broken calls can have cost"
        )
    if shown.ping_usd:
        out.field("  pings", dollars(shown.ping_usd))
    _print_comparison(out, shown.comparison, shown.cost_usd)


def _print_comparison(out: Screen, compared: Comparison, cost_usd: Decimal) -> None:
    if compared.actual_usd:
        others = compared.baseline_usd
        heads = ("  policy ", "as run", *(policy.replace("_", "-") for policy in others))
        prices = ("", *map(price, (compared.actual_usd, *others.values())))
        changes = ("", "", *(_change(compared.actual_usd, usd) for usd in others.values()))
        out.table(heads, [prices, changes], right=range(1, len(heads)))
        if compared.actual_usd != cost_usd:
            out.field("", f"These compare only the newest {counted(compared.attempts, 'request')}.")


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"


def _change(actual: Decimal, other: Decimal) -> str:
    return f"{round((other / actual - 1) * 100):+}%"
