"""Reads a file: its text or a range of its lines, or an image or a PDF."""

import os

from warmcron.config.masking import cut_mark
from warmcron.errors import WarmcronError
from warmcron.tools.decoding import NotText
from warmcron.tools.files.text_file import TextFile, identity_of, open_file, shown
from warmcron.tools.marks import note
from warmcron.tools.media.formats import HEAD_BYTES, media_type_of
from warmcron.tools.media.job import Wanted
from warmcron.tools.output import CONTENT_BYTES
from warmcron.tools.tool import Attachment, Output
from warmcron.tools.workspace import Workspace

# A larger file's lines are counted only if the request needs that.
_MAX_COUNTED_BYTES = 100_000_000


def read_file(
    workspace: Workspace,
    path: str,
    start_line: int = 1,
    end_line: int = -1,
    start_column: int = 1,
    pages: str = "",
    text_only: bool = False,
) -> Output:
    """An image or a PDF as an attachment, or else text, after a note if it is a part or may be wrong."""
    with open_file(real := workspace.readable(path), path) as binary:
        if media_type_of(os.pread(binary.fileno(), HEAD_BYTES, 0)):
            attachment = Attachment(path, real, Wanted(pages, text_only), identity=identity_of(binary))
            return Output("", attachments=(attachment,))
        try:
            file = TextFile(binary)
        except NotText as error:
            raise WarmcronError(
                f"{path} is {error.kind}, and read_file reads only text, images and PDFs."
            ) from error
        # JSON Schema takes 5.0 for an integer.
        text, place = _part(file, path, int(start_line), int(end_line), int(start_column))
    remarks = f"{place} {file.format.caveats(text)}".strip()
    return Output(f"{note(remarks)}\n{shown(text)}" if remarks else text)


def _part(file: TextFile, path: str, start_line: int, end_line: int, column: int) -> tuple[str, str]:
    """As much of the range as one result holds and, unless that is the whole file, where it lies."""
    counts = start_line < 0 or end_line < -1 or file.size <= _MAX_COUNTED_BYTES
    total = file.count_lines() if counts else 0
    first = max(1, total + 1 + start_line if start_line < 0 else start_line)
    last = total + 1 + end_line if end_line < -1 else end_line
    if end_line != -1 and last < first:
        raise WarmcronError(f"end_line is line {last}, which comes before line {first}.")
    rest = _text_from(file, path, first, column)
    if not rest and first > 1:
        raise WarmcronError(f"{path} has only {total or file.count_lines():,} lines.")

    separator = file.separator
    wanted = rest if end_line == -1 else rest[: _after_lines(rest, separator, last - first + 1)]
    text = wanted[: len(shown(wanted).encode()[:CONTENT_BYTES].decode(errors="ignore"))]
    if text != wanted:
        text = text[: text.rfind(separator) + 1] or text
    if text == rest and first == column == 1:
        return text, ""

    last = first + text.count(separator, 0, len(text) - 1)
    place = f"Lines {first} to {last} of {total or f'a file of {file.size:,} bytes'}."
    lead = cut_mark() if column > 1 else ""
    if text == rest:
        return lead + text, place
    if text.endswith(separator):
        return lead + text, f"{place} Read on with start_line={last + 1}, or the end with start_line=-100."
    onward = f"start_line={last} and start_column={column + len(text)}"
    return lead + text + cut_mark(), f"{place} The line is too long to show. Read on with {onward}."


def _text_from(file: TextFile, path: str, line: int, column: int) -> str:
    """The text from this place on: all of it, or more than one result holds."""
    lines_left, columns_left, text = line - 1, column - 1, ""
    for whole in file.chunks():
        if lines_left > (count := whole.count(file.separator)):
            lines_left -= count
            continue
        chunk = whole[_after_lines(whole, file.separator, lines_left) :]
        if file.separator in chunk[:columns_left]:
            break
        text += chunk[columns_left:]
        lines_left, columns_left = 0, max(0, columns_left - len(chunk))
        if len(text) > CONTENT_BYTES:
            break
    if column > 1 and not text:
        raise WarmcronError(f"Line {line} of {path} has no column {column}.")
    return text


def _after_lines(text: str, separator: str, count: int) -> int:
    """Where the text goes on after this many lines."""
    pieces = text.split(separator, min(count, len(text)))
    return len(text) - len(pieces[-1]) if len(pieces) > count else len(text)
