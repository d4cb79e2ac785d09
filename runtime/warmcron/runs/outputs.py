"""Masks and cuts text on its way into a transcript, and keeps the whole for paging."""

from warmcron.runs.own_tools import READ_OUTPUT
from warmcron.runs.run import Run
from warmcron.store.records import KeptOutput
from warmcron.store.transaction import Tx, digest
from warmcron.tools.tool import Output

PAGE_CHARS = 32_000  # every later request pays for what enters the transcript


def bounded(tx: Tx, run: Run, text: str, limit: int = PAGE_CHARS) -> str:
    text = tx.mask(text)
    if len(text) <= limit:
        return text
    if READ_OUTPUT.name not in run.tools:
        return f"{text[:limit]}\n[Cut at {limit} of {len(text)} characters.]"
    name = digest(text.encode())[:12]
    tx.put(KeptOutput(id=f"{run.session.occurrence_id}/{name}", session_id=run.session.id, text=text))
    return _page(name, text, 0, limit)


def read_on(tx: Tx, run: Run, name: str, offset: int) -> Output:
    kept = tx.find(KeptOutput, f"{run.session.occurrence_id}/{name}")
    if kept is None:
        return Output(f"There is no cut result with the id {name}.", is_error=True)
    return Output(_page(name, kept.text, offset, PAGE_CHARS))


def _page(name: str, text: str, start: int, limit: int) -> str:
    end = start + limit
    if end >= len(text):
        return text[start:]
    more = f'{READ_OUTPUT.name} with id "{name}" and offset {end} has the rest'
    return f"{text[start:end]}\n[Cut at {end} of {len(text)} characters; {more}.]"
