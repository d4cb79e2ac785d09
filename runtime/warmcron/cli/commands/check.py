"""`warmcron check`."""

import os
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import groupby
from typing import Annotated

import anyio
import typer

from warmcron.cli.endpoint_lines import print_endpoint
from warmcron.cli.invocation import Invocation
from warmcron.cli.screen import Screen
from warmcron.cli.toolbox import describe, open_toolbox
from warmcron.config.problems import ConfigError, Problem
from warmcron.daemon.endpoints import models_of
from warmcron.delivery.links import shared_with_reports
from warmcron.delivery.targets import label
from warmcron.errors import UsageError
from warmcron.money import dollars
from warmcron.providers.endpoint import unset_key
from warmcron.runs import findings
from warmcron.runs.definition import Catalog
from warmcron.runs.validation import load_catalog
from warmcron.store.database import StoreUnavailable
from warmcron.store.records import ZERO
from warmcron.store.transaction import Tx
from warmcron.tools.tool import Tool
from warmcron.tools.toolset import Toolset
from warmcron.views import cap_advice
from warmcron.views.advice.advice import listed
from warmcron.views.endpoints import EndpointView, endpoints
from warmcron.views.outlook import DAYS, Outlook, outlooks
from warmcron.views.wording import counted
lazy from warmcron.cli.commands.check_live import check_live

Live = Annotated[bool, typer.Option("--live", help="Spend a few cents to test the real endpoint.")]
Wait = Annotated[
    bool, typer.Option("--wait", help="With --live, take seven minutes to show that pings and the hour work.")
]


def check_command(ctx: typer.Context, live: Live = False, wait: Wait = False) -> None:
    """It imports Python tools and tries the sandbox. It starts no MCP server or gate, and sends nothing.

    With --live it tests each model's endpoint instead. It then exits with 1 if anything failed, and with 3 if
    it was stopped or a model gave no answer.
    """
    if wait and not live:
        raise UsageError("--wait goes with --live.")
    cli = Invocation(ctx)
    catalog = load_catalog(cli.config_file, os.environ)
    if live:
        check_live(cli, catalog, waits=wait)
        return
    tools, now = anyio.run(_tools, catalog), datetime.now(UTC)
    if problems := list(cap_advice.problems(catalog, tools, now)):
        raise ConfigError(problems)

    def look(tx: Tx | None) -> tuple[list[Outlook], dict[str, EndpointView]]:
        left = findings.applied(tx, catalog) if tx else catalog
        return outlooks(tx, left, tools, now), endpoints(tx, catalog, _models_in_use(catalog))

    seen = None
    try:
        if cli.has_journal:
            seen = cli.store.query(look)
    except StoreUnavailable as error:
        cli.err.say((str(error), "yellow"))
    found, served = seen or look(None)
    if cli.json:
        cli.emit(*(vars(each) | {"endpoint": served.get(each.model)} for each in found))
    else:
        _print(cli.out, catalog, found, served.values())
    for variable in sorted(_unset_keys(catalog)):
        cli.err.say((f"{variable} is not set. Runs need it, in the environment or in .env.", "yellow"))
    for target in shared_with_reports(catalog.config) if catalog.config.settings.web.public_url else ():
        cause = f"{label(target)} is in runtime.notify and gets reports too"
        cure = "To approve with one tap, give alerts a target of their own."
        cli.err.say((f"{cause}, so its links to approval requests need a sign-in. {cure}", "yellow"))


def _models_in_use(catalog: Catalog) -> set[str]:
    return {name for each in catalog.config.schedules.values() if each.enabled for name in models_of(each)}


def _unset_keys(catalog: Catalog) -> set[str]:
    """The API key variables that enabled schedules need and that are not set.

    They are no mistake in the config, which may be checked on a machine that has no key.
    """
    models, environment = catalog.registry.models, catalog.config.environment
    return set(filter(None, (unset_key(models[name], environment) for name in _models_in_use(catalog))))


async def _tools(catalog: Catalog) -> dict[str, Sequence[Tool]]:
    """List the tools of each enabled file's first schedule.

    A Python tool is first tried alone, so that a mistake has its place.
    """
    config = catalog.config
    firsts = (config.named(name)[0] for name, each in config.written.items() if each.enabled)
    toolsets = {each.id: catalog.define(each).toolset for each in firsts}
    users = {
        name: toolset
        for toolset in toolsets.values()
        for name, tool in toolset.declared.items()
        if tool.python
    }
    problems: list[Problem] = []
    async with open_toolbox(catalog) as toolbox:
        for name, toolset in users.items():
            alone = toolset.model_copy(update={"servers": {}, "declared": {name: toolset.declared[name]}})
            try:
                await describe(toolbox, catalog, alone)
            except UsageError as error:
                problems.append(config.problem(f"tools.{name}.python", " ".join(str(error).split())))
        if problems:
            raise ConfigError(problems)
        alike = {
            _likeness(toolset): toolset.model_copy(update={"servers": {}}) for toolset in toolsets.values()
        }
        described = {key: await describe(toolbox, catalog, toolset) for key, toolset in alike.items()}
    return {name: described[_likeness(toolset)] for name, toolset in toolsets.items()}


def _likeness(toolset: Toolset) -> object:
    """What toolsets have in common if they list the same tools."""
    return toolset.tools, toolset.options, toolset.sandbox


def _print(out: Screen, catalog: Catalog, found: list[Outlook], served: Iterable[EndpointView]) -> None:
    for name, group in groupby(found, key=lambda each: each.fleet or each.schedule_id):
        if (members := list(group))[0].enabled:
            _print_file(out, name, members)
            out.say()
    for endpoint in served:
        if endpoint.lacks or endpoint.failures:
            print_endpoint(out, endpoint)
            out.say()
    if disabled := [each.fleet or each.schedule_id for each in found if not each.enabled]:
        out.say(("Disabled: ", "dim"), ", ".join(dict.fromkeys(disabled)))
    out.say(
        ("The config is valid", "green"), f", with {counted(len(found) - len(disabled), 'enabled schedule')}."
    )
    total = sum((each.forecast.usd for each in found if each.forecast), ZERO)
    cap = catalog.config.settings.budget.monthly_usd
    if len(found) > len(disabled):
        text = f"Forecast: about {dollars(total)} in {DAYS} days; budget.monthly_usd is {dollars(cap)}."
        out.say((text, "yellow" if total > cap else ""))


def _print_file(out: Screen, name: str, members: Sequence[Outlook]) -> None:
    shown, size = members[0], len(members)
    out.say((name, "bold"), f": {shown.timetable}, on {shown.model}", hang=2)
    if shown.fleet:
        out.field("  members", listed([each.schedule_id.removeprefix(f"{name}.") for each in members]))
    if shown.next_times:
        pattern = "%a %d %b %H:%M" + ":%S" * any(due.second for due in shown.next_times)
        if shown.next_times[-1].year != datetime.now(UTC).year:
            pattern = pattern.replace("%b", "%b %Y")
        out.field("  next", ", ".join(due.strftime(pattern) for due in shown.next_times))
    for note in shown.notes:
        out.field("  note", (note, "yellow"))
    if shown.sandbox:
        out.field("  sandbox", shown.sandbox)
    out.field("  cache", shown.cache_plan or "")
    if shown.batch_plan:
        out.field("  batches", shown.batch_plan)
    if shown.shares_prefix_with:
        out.field("  shares", f"a prefix with {', '.join(shown.shares_prefix_with)}")
    if (forecast := shown.forecast) and forecast.at_most_usd:  # which is 0 where nothing can start it
        runs = counted(forecast.due_times, "due time" if shown.next_times else "run")
        runs += f" of {counted(size, 'member')}" * bool(shown.fleet)
        likely = f"About {dollars(size * forecast.usd)} for {runs} in {DAYS} days"
        if not forecast.due_times:
            likely = f"About {dollars(forecast.usd_a_run)} a run, and no webhook event in {DAYS} days"
        out.field("  cost", f"{likely}; its caps allow {dollars(size * forecast.at_most_usd)}.")
        out.field("  assumes", (forecast.assumes, "dim"))
