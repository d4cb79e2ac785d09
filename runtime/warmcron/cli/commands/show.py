"""`warmcron show`."""

from pathlib import Path
from typing import Annotated

import typer

from warmcron.atomic import replace_file
from warmcron.cli import result_lines, timeline_lines
from warmcron.cli.arguments import OccurrenceName
from warmcron.cli.invocation import Invocation
from warmcron.cli.screen import Screen, styled
from warmcron.cli.text import local
from warmcron.errors import UsageError, WarmcronError
from warmcron.money import dollars
from warmcron.store import result_files
from warmcron.store.records import Occurrence
from warmcron.store.states import AttemptState, DeliveryKind, Trigger
from warmcron.views import lookup
from warmcron.views.charges import cost_shares, printed, questions_usd
from warmcron.views.definitions import as_json
from warmcron.views.details import Details, details
from warmcron.views.wording import counted, short, span
lazy from warmcron.cli.commands import conversation  # slow to import: it builds requests

_STARTED = {
    Trigger.MANUAL: ", by hand",
    Trigger.WEBHOOK: ", by a webhook",
    Trigger.AFTER: ", after another run",
}


def show_command(
    ctx: typer.Context,
    name: OccurrenceName,
    transcript: Annotated[bool, typer.Option("--transcript", help="Print all that was said.")] = False,
    request: Annotated[
        int | None, typer.Option(metavar="N", help="Print the timeline's request #N exactly as it was sent.")
    ] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Write the result's files there.")
    ] = None,
) -> None:
    cli = Invocation(ctx)
    if transcript + (request is not None) + (save is not None) > 1:
        raise UsageError("Give only one of --transcript, --request and --save.")
    occurrence = cli.store.query(lambda tx: lookup.occurrence(tx, name))
    key = occurrence.id
    if save is not None:
        _save(cli, occurrence, save)
    elif transcript or request is not None:
        if request is None:
            conversation.print_transcript(cli, key)
        else:
            conversation.print_request(cli, key, request)
    elif cli.json:
        cli.emit(cli.store.query(lambda tx: details(tx, key)))
    else:
        _print(cli.out, cli.store.query(lambda tx: details(tx, key)))


def _save(cli: Invocation, occurrence: Occurrence, folder: Path) -> None:
    """Write a result's files. None replaces a file, since the model chose their names."""
    if not occurrence.files:
        why = " Its result is past runtime.retention." * occurrence.pruned
        raise WarmcronError(f"Occurrence {occurrence.id} has no files.{why}")
    paths = {folder / file.name: file for file in occurrence.files}
    try:
        if taken := next((each for each in paths if each.exists(follow_symlinks=False)), None):
            raise WarmcronError(f"{taken} exists already, so nothing was saved. Name another folder.")
        folder.mkdir(parents=True, exist_ok=True)
        for path, file in paths.items():
            replace_file(path, result_files.content(cli.store.query, occurrence.id, file))
            cli.confirm({"path": str(path), **vars(file)}, str(path))
    except OSError as error:
        raise WarmcronError(f"The files cannot be saved in {folder}: {error.strerror}.") from error


def _print(out: Screen, shown: Details) -> None:
    out.say((shown.schedule_id, "bold"), f" {shown.occurrence_id}")
    out.field(
        "status", timeline_lines.outcome(shown), f": {' '.join(shown.detail.split())}" if shown.detail else ""
    )
    took = ""
    if shown.started_at and shown.ended_at:
        took = f", took {span((shown.ended_at - shown.started_at).total_seconds())}"
    out.field(
        "due", local(shown.scheduled_for, "%a %Y-%m-%d %H:%M:%S %Z"), _STARTED.get(shown.trigger, ""), took
    )
    if shown.inputs:
        out.field("inputs", as_json(shown.inputs))
    _print_progress(out, shown)
    _print_relations(out, shown)
    if shown.model_calls or shown.attempts:
        _print_cost(out, shown)
    for each in shown.deliveries:
        if each.kind is DeliveryKind.RESULT:
            out.field(
                "delivery", styled(each.state), f": {each.target}", f" ({each.error})" * bool(each.error)
            )
    if shown.pruned:
        out.field("pruned", "Its result, transcript and events are past runtime.retention.")
    if shown.sessions and shown.timeline:
        out.say()
        timeline_lines.print_head(out)
        timeline_lines.print_steps(out, shown.timeline, shown.origin)
        if len(shown.attempts) > 1:
            timeline_lines.print_total(out, shown.attempts)
    if shown.result:
        out.say()
        out.block(shown.result)
    result_lines.print_data_and_files(out, shown)


def _print_progress(out: Screen, shown: Details) -> None:
    for each in shown.pending:
        until = f", until {local(each.until, '%a %H:%M:%S')} at the latest" if each.until else ""
        out.field("now", f"{each.actor}: " * bool(each.actor), each.text, until)
    if shown.lapsed:
        out.field("lapsed", styled("warning", f"{counted(shown.lapsed, 'request')} expired with no answer."))


def _print_relations(out: Screen, shown: Details) -> None:
    hint = (f" (warmcron compare {short(shown.occurrence_id)})", "dim")
    if shown.trial:
        out.field("trial", "It delivers nothing, and changes nothing.")
    if shown.follows:
        out.field("follows", short(shown.follows))
    if shown.repeats:
        out.field("rerun of", short(shown.repeats), hint)
    if shown.changed:
        out.field("changed", ", ".join(shown.changed), "" if shown.repeats else hint)
    if shown.reruns:
        out.field("reruns", ", ".join(map(short, shown.reruns)))


def _print_cost(out: Screen, shown: Details) -> None:
    usual, attempts = shown.usual, shown.attempts
    calls = f"{counted(shown.model_calls, 'model call')}, {counted(shown.tool_calls, 'tool call')}"
    models = ", ".join(dict.fromkeys(each.model for each in attempts))
    out.field("work", calls, f", on {models}" * bool(models))
    if shown.batch_plan:
        batched = sum(each.batched and each.state is AttemptState.ANSWERED for each in attempts)
        out.field("batches", f"{counted(batched, 'call')} at the batch price. {shown.batch_plan}")
    parts = ", ".join(f"{word} {dollars(usd)}" for word, usd in cost_shares(attempts).items())
    out.field("cost", "~" * shown.estimated, dollars(shown.cost_usd), f", of which {parts}" * bool(parts))
    for name, quantity, usd in printed(shown.charges):
        out.field("", f"{usd:>9}  {name}", (f" ({quantity})", "dim"))
    if usual:
        median = f"{dollars(usual.cost_usd)} and {counted(usual.model_calls, 'model call')}"
        out.field("usual", median, (f" (the median of {usual.occurrences} before it)", "dim"))
    if questions := questions_usd(attempts):
        out.field("questions", f"{dollars(questions)} more")
