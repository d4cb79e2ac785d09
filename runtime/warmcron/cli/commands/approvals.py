"""`warmcron approvals`, `approve`, `deny` and `reply`."""

from typing import Annotated

import typer

from warmcron.cli.arguments import valid_text
from warmcron.cli.invocation import Invocation
from warmcron.cli.screen import Screen
from warmcron.cli.text import local
from warmcron.runs.tools import waits
from warmcron.store.states import WaitKind, WaitState
from warmcron.views import lookup
from warmcron.views.approvals import Approval, approval, open_approvals
from warmcron.views.wording import short

RequestName = Annotated[
    str, typer.Argument(metavar="ID", help="A request's id, or the start of it.", callback=valid_text)
]


def approvals_command(ctx: typer.Context) -> None:
    cli = Invocation(ctx)
    found = cli.read_masked(open_approvals)
    if cli.json:
        cli.emit(*found)
        return
    for number, each in enumerate(found):
        if number:
            cli.out.say()
        _print(cli.out, each)
    if not found:
        cli.out.say("Nothing waits for an answer.")


def approve_command(ctx: typer.Context, name: RequestName) -> None:
    _answer(Invocation(ctx), name, WaitState.APPROVED)


def deny_command(
    ctx: typer.Context,
    name: RequestName,
    why: Annotated[
        str, typer.Argument(metavar="WHY", help="What the model is told.", callback=valid_text)
    ] = "",
) -> None:
    _answer(Invocation(ctx), name, WaitState.DENIED, why)


def reply_command(
    ctx: typer.Context,
    name: RequestName,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The call's result.", callback=valid_text)],
) -> None:
    """Put -- before a TEXT that starts with a dash."""
    _answer(Invocation(ctx), name, WaitState.REPLIED, text)


def _answer(cli: Invocation, name: str, state: WaitState, text: str = "") -> None:
    answered = cli.write(lambda tx: approval(tx, waits.answer(tx, lookup.wait(tx, name), state, text)))
    cli.confirm(answered, f"{state.capitalize()}: {answered.tool} for {answered.schedule_id}.")


def _print(out: Screen, request: Approval) -> None:
    key = short(request.approval_id)
    place = ", ".join(filter(None, (f"occurrence {short(request.occurrence_id)}", request.session)))
    who = f"  {request.schedule_id} ({place}) calls "
    out.say((request.approval_id, "bold"), who, (request.tool, "bold"))
    for label, text in request.notes.items():
        out.say((f"  {label}: ", "dim"), " ".join(text.split()), hang=4)
    for part in request.parts:
        out.say((f"  {part.label}:", "dim"))
        for line in part.lines:
            # Where a line wraps, its rest hangs further in, and so cannot pass for the next line.
            out.say(f"    {line.expandtabs(4)}", hang=12)
    answer = f"approve {key}" if request.kind is WaitKind.APPROVAL else f"reply {key} TEXT"
    out.say(
        f"  By {local(request.expires_at, '%a %H:%M')}: warmcron {answer}, or warmcron deny {key}", hang=2
    )
