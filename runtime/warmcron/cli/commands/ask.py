"""`warmcron ask`."""

import os
from contextlib import closing
from functools import partial
from typing import Annotated

import anyio
import typer

from warmcron.budget.tracker import spent_by
from warmcron.cli.arguments import OccurrenceName, valid_text
from warmcron.cli.invocation import ANSWERED, Invocation
from warmcron.cli.screen import Screen, styled
from warmcron.cli.signals import until_signalled
from warmcron.daemon import foreground
from warmcron.daemon.loading import sound_part
from warmcron.daemon.wiring import Dependencies, open_store
from warmcron.errors import UsageError
from warmcron.money import dollars
from warmcron.store.transaction import Mask
from warmcron.views import lookup
from warmcron.views.wording import counted


def ask_command(
    ctx: typer.Context,
    name: OccurrenceName,
    question: Annotated[str, typer.Argument(metavar="QUESTION", callback=valid_text)],
) -> None:
    """The model sees the whole conversation, and may use only tools that change nothing."""
    cli = Invocation(ctx)
    if not question.strip():
        raise UsageError("The question is blank.")
    catalog = sound_part(cli.config_file, os.environ)
    stream = None if cli.json else _Stream(cli.out, catalog.mask)
    with closing(open_store(catalog, Dependencies())) as store:
        occurrence = store.query(lambda tx: lookup.occurrence(tx, name, prefer=lookup.HAS_TALKED))
        on_text = stream.add if stream else lambda text: None
        asking = partial(foreground.ask, store, catalog, Dependencies(), occurrence, question, on_text)
        session = anyio.run(until_signalled, asking, "The question was withdrawn.")
        cost = store.query(lambda tx: spent_by(tx, session.id))
    outcome = session.outcome
    assert outcome
    if stream:
        stream.end_with(outcome.result or "")
        cli.err.say(
            styled(outcome.status),
            f": {counted(session.progress.model_calls, 'model call')}, {dollars(cost)}",
        )
        if outcome.detail:
            cli.err.block(outcome.detail)
    else:
        ids = {
            "occurrence_id": occurrence.id,
            "schedule_id": occurrence.schedule_id,
            "session_id": session.id,
        }
        counts = {
            "model_calls": session.progress.model_calls,
            "tool_calls": session.progress.tool_calls,
            "cost_usd": cost,
        }
        cli.emit(ids | vars(outcome) | counts)
    if outcome.status not in ANSWERED:
        raise typer.Exit(1)


class _Stream:
    """Prints whole words as they come, so that a secret cannot slip past the mask in two pieces."""

    def __init__(self, screen: Screen, mask: Mask) -> None:
        self._screen, self._mask = screen, mask
        self._shown = self._held = ""

    def add(self, text: str) -> None:
        self._held += text
        self._release(max(self._held.rfind(" "), self._held.rfind("\n")) + 1)

    def end_with(self, result: str) -> None:
        """Print the rest of the stream, and the result if it came through `finish` and was not streamed."""
        self._release(len(self._held))
        if self._shown:
            self._screen.say()
        if result not in self._shown:
            self._screen.block(result)

    def _release(self, length: int) -> None:
        piece, self._held = self._mask(self._held[:length]), self._held[length:]
        self._shown += piece
        self._screen.piece(piece)
