"""`warmcron compare`."""

from typing import Annotated

import typer

from warmcron.cli.arguments import OccurrenceName, valid_text
from warmcron.cli.invocation import Invocation
from warmcron.cli.screen import Screen
from warmcron.views.comparison import Comparison, changed_lines, compare, pair
from warmcron.views.definitions import Difference
from warmcron.views.wording import short

_MARKS = {"-": "red", "+": "green", " ": "dim", "…": "dim"}


def compare_command(
    ctx: typer.Context,
    name: OccurrenceName,
    other: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="The second occurrence.", callback=valid_text)
    ] = None,
) -> None:
    """Given one alone, it compares that with the one it repeats, or else with the run before it."""
    cli = Invocation(ctx)
    shown = cli.read_masked(lambda tx: compare(tx, *pair(tx, name, other)))
    if cli.json:
        cli.emit(shown)
    else:
        _print(cli.out, shown)


def _print(out: Screen, shown: Comparison) -> None:
    first, second = (short(each.occurrence_id) for each in shown.sides)
    kinds = ("", *(", ".join(filter(None, (each.schedule_id, each.kind))) for each in shown.sides), "")
    out.table(("", first, second, ""), [kinds, *shown.figures])
    for text in shown.caveats:
        out.say((text, "yellow"))
    _print_differences(out, "definition", shown.definition, first, second)
    for name, one, another in shown.results:
        out.say()
        if one == another:
            out.say((name, "bold"), (": the same", "dim"))
            out.block(one, indent=2)
        else:
            out.say((name, "bold"))
            out.side_by_side({first: one or "(none)", second: another or "(none)"})
    _print_differences(out, "what they were given", shown.given, first, second)


def _print_differences(
    out: Screen, title: str, found: list[Difference] | None, first: str, second: str
) -> None:
    out.say()
    note = "not known" if found is None else f"- {first}, + {second}" if found else "the same"
    out.say((title, "bold"), (f": {note}", "dim"))
    for each in found or ():
        out.say(f"  {each.key}")
        for mark, line in changed_lines(each):
            out.say((f"    {mark} {line.expandtabs(4)}", _MARKS[mark]), hang=6)
