"""Lists and searches the workspace's files."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

import msgspec

from warmcron.config.masking import cut_mark
from warmcron.errors import WarmcronError
from warmcron.tools.decoding import NotText
from warmcron.tools.files.text_file import TextFile, open_file, shown
from warmcron.tools.marks import note
from warmcron.tools.workspace import Workspace

# These keep a listing or a search of a large tree from flooding the context.
_MAX_ENTRIES = 2000
_MAX_MATCHES = 500
_MAX_REMARKS = 20
_MAX_SHOWN_LINE = 2000
_EXCERPT_CHARS = 600
# Protects memory: a search holds this much of a line.
_MAX_HELD_CHARS = 10_000_000


def list_files(workspace: Workspace, path: str = ".", glob: str = "") -> str:
    folder = workspace.readable(path)
    if not folder.is_dir():
        raise WarmcronError(f"{path} is not a folder.")
    remarks: list[str] = []
    found = _matching(workspace, folder, glob, remarks) if glob else workspace.entries(folder)
    names = (workspace.name_of(entry) + ("/" if entry.is_dir() else "") for entry in found)
    return _with_remarks(_first(names, _MAX_ENTRIES) or "No files.", remarks)


def search_files(workspace_json: object, pattern: str, path: str = ".", glob: str = "*") -> str:
    workspace = msgspec.convert(workspace_json, Workspace, dec_hook=lambda _, text: Path(text))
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


def _search(path: Path, name: str, expression: re.Pattern[str], remarks: list[str]) -> Iterator[str]:
    try:
        with open_file(path, name) as binary:
            file = TextFile(binary)
            if file.format.doubt:
                remarks.append(f"{name}: {file.format.doubt}")
            yield from (f"{name}:{shown(match)}" for match in _matches(file, expression))
    except NotText as error:
        remarks.append(f"{name} was passed over: it is {error.kind}.")
    except OSError, WarmcronError:  # such as a log that was rotated away meanwhile
        remarks.append(f"{name} was passed over: it cannot be read.")


def _matches(file: TextFile, expression: re.Pattern[str]) -> Iterator[str]:
    number, before, overlap = 1, 0, ""
    for piece in file.lines(_MAX_HELD_CHARS):
        line = (overlap + (piece if piece.isascii() else shown(piece))).rstrip("\r\n")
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
