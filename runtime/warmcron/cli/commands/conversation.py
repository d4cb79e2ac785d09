"""`warmcron show --transcript` and `--request`."""

import json
import sys
from itertools import groupby
from typing import Any

import typer

from warmcron.cli.invocation import Invocation
from warmcron.cli.screen import Screen
from warmcron.errors import WarmcronError
from warmcron.views.conversations import request_body, transcript
from warmcron.views.wording import counted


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
    for (actor, epoch), group in groupby(turns, key=lambda turn: (turn.actor, turn.epoch)):
        if title := ", ".join(filter(None, (actor, f"after rewrite {epoch}" if epoch else ""))):
            cli.out.say((f"=== {title} ===", "bold cyan"))
        for turn in group:
            cli.out.say((turn.role, "bold"))
            for block in turn.content:
                _print_block(cli.out, block)
            cli.out.say()


def _print_block(out: Screen, block: dict[str, Any]) -> None:
    match block:
        case {"type": "text", "text": str(text)}:
            out.block(text, indent=2)
            return
        case {"type": "thinking", "thinking": str(text)}:
            title = "thinking"
        case {"type": "tool_result", "content": str(text)}:
            title = "error" if block.get("is_error") else "result"
        case {"type": "tool_result", "content": [{"text": str(text)}, *files]}:
            _print_block(out, block | {"content": text})
            for each in files:
                _print_block(out, each)
            return
        case {"type": str(title), "source": {"type": "stored"} as source}:
            pages = [counted(source["pages"], "page")] if source["pages"] else []
            facts = [source["media_type"], *pages, f"{source['size']:,} bytes"]
            text = f"{source['label']} ({', '.join(facts)}, at most {source['tokens']:,} tokens)"
        case {"name": str(name), "input": arguments}:
            title, text = f"calls {name}", json.dumps(arguments, ensure_ascii=False)
        case _:
            title, text = block["type"], json.dumps(block, ensure_ascii=False)
    out.say((f"  [{title}]", "dim"))
    out.block(text.rstrip(), indent=4)
