"""The tools that read files. Each blocks, so the toolbox calls it in a thread or a worker."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

from warmcron.config.masking import cut_mark
from warmcron.errors import WarmcronError
from warmcron.tools.decoding import NotText
from warmcron.tools.marks import note
from warmcron.tools.output import CONTENT_BYTES
from warmcron.tools.text_file import TextFile, open_file, shown
from warmcron.tools.workspace import Workspace

# These keep a listing or a search of a large tree from flooding the context.
_MAX_ENTRIES = 2000
_MAX_MATCHES = 500
_MAX_REMARKS = 20
_MAX_SHOWN_LINE = 2000
_EXCERPT_CHARS = 600
# Protects memory: a search holds this much of a line.
_MAX_HELD_CHARS = 10_000_000
# A larger file's lines are counted only if the request needs that.
_MAX_COUNTED_BYTES = 100_000_000


def read_file(
    workspace: Workspace, path: str, start_line: int = 1, end_line: int = -1, start_column: int = 1
) -> str:
    """A file's text. A note comes first if it is only a part, or may be wrong."""
    with open_file(workspace.readable(path), path) as binary:
        try:
            file = TextFile(binary)
        except NotText as error:
            raise WarmcronError(f"{path} is {error.kind}, and read_file reads only text.") from error
        # JSON Schema takes 5.0 for an integer.
        text, place = _part(file, path, int(start_line), int(end_line), int(start_column))
    remarks = f"{place} {file.format.doubts(text)}".strip()
    return f"{note(remarks)}\n{shown(text)}" if remarks else text


def list_files(workspace: Workspace, path: str = ".", glob: str = "") -> str:
    folder = workspace.readable(path)
    if not folder.is_dir():
        raise WarmcronError(f"{path} is not a folder.")
    remarks: list[str] = []
    found = _matching(workspace, folder, glob, remarks) if glob else workspace.entries(folder)
    names = (workspace.name_of(entry) + ("/" if entry.is_dir() else "") for entry in found)
    return _with_remarks(_first(names, _MAX_ENTRIES) or "No files.", remarks)


def search_files(workspace: Workspace, pattern: str, path: str = ".", glob: str = "*") -> str:
    start = workspace.readable(path)
    if not start.exists():
        raise WarmcronError(f"{path} does not exist.")
    expression = re.compile(pattern)
    remarks: list[str] = []
    matches = (
        match
        for file in _matching(workspace, start, glob, remarks)
        for match in _search(file, workspace.name_of(file), expression, remarks)
    )
    return _with_remarks(_first(matches, _MAX_MATCHES) or "No matches.", remarks)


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


def _search(path: Path, name: str, expression: re.Pattern[str], remarks: list[str]) -> Iterator[str]:
    try:
        with open_file(path, name) as binary:
            file = TextFile(binary)
            if file.format.doubt:
                remarks.append(f"{name}: {file.format.doubt}")
            yield from (f"{name}:{shown(match)}" for match in _matches(file, expression))
    except NotText as error:
        remarks.append(f"{name} was passed over: it is {error.kind}.")
    except (OSError, WarmcronError):  # such as a log that was rotated away meanwhile
        remarks.append(f"{name} was passed over: it cannot be read.")


def _matches(file: TextFile, expression: re.Pattern[str]) -> Iterator[str]:
    number, before, overlap = 1, 0, ""
    for piece in file.lines(_MAX_HELD_CHARS):
        line = (overlap + piece).rstrip("\r\n")
        ends = piece[-1] == file.separator or len(piece) < _MAX_HELD_CHARS
        if before or len(line) > _MAX_SHOWN_LINE:
            yield from (f"{number}:{each}" for each in _excerpts(line, expression, before, ends=ends))
        elif expression.search(line):
            yield f"{number}: {line}"
        if ends:
            number, before, overlap = number + 1, 0, ""
        else:  # a match may lie across two pieces
            overlap = line[-_MAX_SHOWN_LINE:]
            before += len(line) - len(overlap)


def _excerpts(line: str, expression: re.Pattern[str], before: int, *, ends: bool) -> Iterator[str]:
    """The column and the surroundings of each match in a long line, of which `before` characters are gone."""
    end = 0
    while end < len(line) and (match := expression.search(line, end)):
        start = max(0, match.start() - _EXCERPT_CHARS // 2)
        end = max(start + _EXCERPT_CHARS, min(match.end(), start + _MAX_SHOWN_LINE))
        lead, trail = (cut_mark() if cut else "" for cut in (before + start, end < len(line) or not ends))
        yield f"{before + match.start() + 1}: {lead}{line[start:end]}{trail}"
        # A match that the excerpt shows only in part gets one of its own.
        end = max(match.end(), match.start() + 1, end - _EXCERPT_CHARS // 4) if end < len(line) else end


def _matching(workspace: Workspace, start: Path, glob: str, remarks: list[str]) -> Iterator[Path]:
    def unreadable(path: Path) -> None:
        remarks.append(f"{workspace.name_of(path)} was passed over: it cannot be read.")

    glob = glob.replace("**/", "*")
    for file in workspace.walk(start, unreadable):
        if fnmatchcase(file.name, glob) or fnmatchcase(workspace.name_of(file), glob):
            yield file


def _first(lines: Iterator[str], limit: int) -> str:
    kept = list(islice(lines, limit))
    if next(lines, None) is not None:
        kept.append(note(f"Only the first {limit} are shown. Narrow the request to see the rest."))
    return "\n".join(kept)


def _with_remarks(text: str, remarks: list[str]) -> str:
    if len(remarks) > _MAX_REMARKS:
        more = f"There are {len(remarks) - _MAX_REMARKS:,} more such files. Narrow the request to see them."
        remarks = [*remarks[:_MAX_REMARKS], more]
    return "\n".join([text, *map(note, remarks)])
