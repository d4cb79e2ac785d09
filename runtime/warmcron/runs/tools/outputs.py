"""Masks and cuts text on its way into a transcript, and keeps the whole for paging."""

from collections.abc import Callable

from warmcron.runs.state import Run
from warmcron.runs.tools.own_tools import READ_OUTPUT
from warmcron.store.records import KeptOutput
from warmcron.store.transaction import Tx, digest
from warmcron.tools.marks import note
from warmcron.tools.tool import Output

PAGE_CHARS = 32_000  # every later request pays for what enters the transcript

Keep = Callable[[str], str]  # stores a text for paging, and returns its id


def bounded(tx: Tx, run: Run, text: str, limit: int = PAGE_CHARS) -> str:
    """Mask a text and cut it to `limit`. The whole is kept for paging if the run has `read_output`."""
    text = tx.mask(text)
    if len(text) <= limit:
        return text
    if READ_OUTPUT.name not in run.tools:
        return start_of(text, limit)
    keep(tx, run, text)
    return first_page(text, limit)


def both_ends(text: str, limit: int, keep: Keep) -> str:
    """The start and the end of a masked text, and how to read what lies between."""
    if len(text) <= limit:
        return text
    start, end = text[: limit // 2], text[len(text) - limit // 2 :]
    start, end = start[: start.rfind("\n") + 1 or None], end[end.find("\n", 0, -1) + 1 :]
    first = page(keep(text), text, 0, len(start))
    return f"{first}\n{note('It ends with:')}\n{end}" if end else f"{first}\n"


def keep(tx: Tx, run: Run, text: str) -> str:
    """Store a masked text for paging, and return its id."""
    name = name_of(text)
    tx.put(KeptOutput(id=f"{run.session.occurrence_id}/{name}", session_id=run.session.id, text=text))
    return name


def first_page(text: str, limit: int) -> str:
    """Cut a text to `limit`, with a note on how to read on. The caller must `keep` the whole."""
    return text if len(text) <= limit else page(name_of(text), text, 0, limit)


def start_of(text: str, limit: int) -> str:
    """Cut a text to `limit`, for a model that cannot read on."""
    return text if len(text) <= limit else f"{text[:limit]}\n[Cut at {limit} of {len(text)} characters.]"


def read_kept(tx: Tx, run: Run, name: str, offset: int) -> Output:
    """Answer a `read_output` call with one page of a kept text."""
    kept = tx.find(KeptOutput, f"{run.session.occurrence_id}/{name}")
    if kept is None:
        return Output(f"There is no cut result with the id {name}.", is_error=True)
    return Output(page(name, kept.text, offset, PAGE_CHARS))


def name_of(text: str) -> str:
    return digest(text.encode())[:12]


def page(name: str, text: str, start: int, limit: int) -> str:
    """A part of the text that is kept under this id, with a note on how to read on."""
    end = start + limit
    if end >= len(text):
        return text[start:]
    return f"{text[start:end]}\n[Cut at {end} of {len(text)} characters; {where(name, end)} has the rest.]"


def where(name: str, offset: int) -> str:
    return f'{READ_OUTPUT.name} with id "{name}" and offset {offset}'
