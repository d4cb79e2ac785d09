"""`warmcron show --transcript` and `--request`."""

import json
import sys
from itertools import groupby

import typer

from warmcron.cli.invocation import Invocation
from warmcron.errors import WarmcronError
from warmcron.views.blocks import parts_of, tool_names
from warmcron.views.conversations import request_body, transcript


def print_request(cli: Invocation, occurrence_id: str, number: int) -> None:
    body = cli.store.query(lambda tx: request_body(tx, occurrence_id, number))
    if cli.json:
        cli.emit(json.loads(body))
    elif sys.stdout.isatty():
        cli.out.piece(f"{body.decode()}\n")
    else:
        typer.echo(body, nl=False)


def print_transcript(cli: Invocation, occurrence_id: str) -> None:
    turns = cli.read_masked(lambda tx: transcript(tx, occurrence_id))
    if not turns:
        raise WarmcronError(f"Occurrence {occurrence_id} has no stored conversation.")
    if cli.json:
        cli.emit(*turns)
        return
    names: dict[str, str] = {}
    for (actor, epoch), group in groupby(turns, key=lambda turn: (turn.actor, turn.epoch)):
        if title := ", ".join(filter(None, (actor, f"after rewrite {epoch}" if epoch else ""))):
            cli.out.say((f"=== {title} ===", "bold cyan"))
        for turn in group:
            names |= tool_names(turn.content)
            cli.out.say((turn.role, "bold"))
            for part in parts_of(turn.content, names):
                if part.title:
                    cli.out.say((f"  [{part.title}]", "dim"))
                cli.out.block(part.text.rstrip(), indent=4 if part.title else 2)
            cli.out.say()
