"""The `warmcron` program: finds the command, and turns errors into messages and exit statuses."""

import io
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any
lazy from importlib.metadata import version

import typer
from typer.core import TyperGroup

from warmcron import heap
from warmcron.cli.text import harmless_lines
from warmcron.errors import WarmcronError
lazy from warmcron.config.problems import quoted, suggest

# Heading, then name: (module, summary). The summaries are here so that --help imports no command.
_COMMANDS = {
    "Set up": {
        "demo": ("demo", "See it work against a simulated provider. No key needed."),
        "init": ("init", "Write a starter config and schedule."),
        "check": ("check", "Validate everything; show next times, cache plans and a forecast."),
        "next": ("due_times", "List a schedule's coming due times."),
        "move": ("move", "Copy the journal from SQLite into PostgreSQL, for many machines."),
    },
    "Run": {
        "daemon": ("daemon", "Run all schedules, in the foreground, until signalled."),
        "run": ("run", "Run one occurrence now, and wait for it."),
        "rerun": ("run", "Run an occurrence again, with what it was given."),
        "ask": ("ask", "Ask a follow-up question about an occurrence."),
    },
    "Inspect": {
        "status": ("status", "Say whether everything is all right."),
        "history": ("history", "List occurrences, newest first."),
        "show": ("show", "Tell one occurrence as a timeline."),
        "compare": ("compare", "Put two occurrences side by side."),
        "logs": ("logs", "Print the events of one occurrence, or the newest of all."),
        "costs": ("costs", "Show where the money went, and what the cache saved."),
        "web": ("web", "Print the link to the daemon's web page."),
    },
    "Control": {
        "approvals": ("approvals", "List the requests that wait for an answer."),
        "approve": ("approvals", "Let a tool call go ahead."),
        "deny": ("approvals", "Refuse a tool call."),
        "reply": ("approvals", "Answer a device call."),
        "cancel": ("control", "End an occurrence and its children."),
        "resend": ("resend", "Send a stored result to the targets that lack it."),
        "dismiss": ("resend", "Give up an undelivered result."),
        "pause": ("control", "Skip a schedule's due times until it is resumed."),
        "resume": ("control", "Let a paused schedule run again."),
    },
}
_BY_NAME = {name: entry for group in _COMMANDS.values() for name, entry in group.items()}
_ANYWHERE = ("config", "json")  # options that work before and after the command's name


class _LazyCommands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(_BY_NAME)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in _BY_NAME:
            return None
        module, summary = _BY_NAME[cmd_name]
        with heap.permanent():
            function = getattr(import_module(f"warmcron.cli.commands.{module}"), f"{cmd_name}_command")
        single = typer.Typer(add_completion=False, rich_markup_mode=None)
        single.command(cmd_name, help=f"{summary}\n\n{function.__doc__ or ''}", short_help=summary)(function)
        command = typer.main.get_command(single)
        command.params += [each for each in self.params if each.name in _ANYWHERE]
        return command

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] not in _BY_NAME and not ctx.resilient_parsing:
            ctx.fail(f"There is no command {quoted(args[0])}.{suggest(args[0], _BY_NAME)}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, _BY_NAME))
        for heading, group in _COMMANDS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), summary) for name, (_, summary) in group.items()])


def _remember(ctx: typer.Context, param: typer.CallbackParam, value: Any) -> None:
    if value:
        ctx.meta[f"warmcron.{param.name}"] = value


def _print_version(ctx: typer.Context, wanted: bool) -> None:
    if wanted:
        number = version("warmcron")
        typer.echo(f'{{"version": "{number}"}}' if ctx.meta.get("warmcron.json") else f"warmcron {number}")
        raise typer.Exit


app = typer.Typer(
    cls=_LazyCommands,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.callback()
def _options(
    config: Annotated[
        Path | None,
        typer.Option(
            "--config",
            metavar="FILE",
            help="The config file. Default: $WARMCRON_CONFIG, or config.toml here.",
            callback=_remember,
            expose_value=False,
        ),
    ] = None,
    json: Annotated[
        bool,
        typer.Option(
            "--json",
            help="Print one JSON object a line.",
            callback=_remember,
            expose_value=False,
            is_eager=True,
        ),
    ] = False,
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    """Runs Claude agents on a schedule, with a warm prompt cache and caps that hold."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    errors: list[WarmcronError] = []
    try:
        app(prog_name="warmcron")
    except* WarmcronError as group:
        errors += _leaves(group)
    for message in dict.fromkeys(map(str, errors)):
        typer.echo(harmless_lines(message), err=True)
    sys.exit(max(each.exit_status for each in errors))


def _leaves(error: BaseException) -> Iterator[WarmcronError]:
    if isinstance(error, WarmcronError):
        yield error
    for each in getattr(error, "exceptions", ()):
        yield from _leaves(each)
