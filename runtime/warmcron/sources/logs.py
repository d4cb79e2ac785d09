"""Reads the lines that were appended to a log, and follows it through rotation and truncation."""

import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from hashlib import blake2b
from importlib import import_module
from io import BytesIO
from pathlib import Path
from stat import S_ISREG
from typing import IO

from anyio.from_thread import check_cancelled

from warmcron.config.masking import cut_mark
from warmcron.errors import WarmcronError
from warmcron.sources.backlog import KEPT_BYTES, Backlog
from warmcron.sources.news import Form, Found
from warmcron.sources.seen import Bookmark, Seen
from warmcron.sources.text_filter import TextFilter
from warmcron.tools.decoding import NotText
from warmcron.tools.files.text_file import Format, format_of, shown

# Of each file in one reading, for a source with `match`. It keeps a first reading to about a minute.
SEARCHED_BYTES = 2_000_000_000
# A last line without its end is taken to be whole once its file has been left alone for this long.
_SETTLED_SECONDS = 600
_BLOCK = 1_000_000
_FINGERPRINT_BYTES = 4096
_BOOKMARKS = 10
_STAMP_SECONDS = 2  # on the coarsest file systems, two changes within this time leave the same stamp

_LOG_NAME = re.compile(r"(?i)(^|[._-])(log|syslog)$|\.(jsonl|ndjson|out|err)$")
_DOCUMENT_NAME = re.compile(r"(?i)\.(html?|json|md|toml|xml|ya?ml)$")
# Imported when needed, since Python can be built without some of them.
_DECOMPRESSORS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": "compression.zstd"}
_PACKED = f"({'|'.join(map(re.escape, _DECOMPRESSORS))})?"
_DATE = r"\d{4}-?\d\d-?\d\d[\d._T-]*"
_LOST = (
    "The log was truncated or replaced since you last heard of it, and no rotated copy was found. Lines that "
    "were written just before that may be missing."
)

Opener = Callable[[Path], AbstractContextManager[IO[bytes]]]


@dataclass
class _File:
    """One open file of a log."""

    stream: IO[bytes]
    status: os.stat_result
    is_rotation: bool = False  # it is named as a log's older files are
    start: Bookmark | None = None

    def fingerprint(self, offset: int) -> bytes:
        size, hashed = min(offset, _FINGERPRINT_BYTES), blake2b(digest_size=16)
        for at in (0, offset - size):
            self.stream.seek(at)
            hashed.update(self.stream.read(size))
        return hashed.digest()

    def has(self, mark: Bookmark) -> bool:
        with suppress(Exception):  # a damaged file, for which each decompressor has its own errors
            if mark.offset:
                return self.fingerprint(mark.offset) == mark.fingerprint
        return not mark.offset and self.status.st_ino == mark.inode


def is_named_as_log(path: Path) -> bool:
    in_log_folder = path.parent.name.lower() in ("log", "logs") and not _DOCUMENT_NAME.search(path.name)
    return in_log_folder or bool(_LOG_NAME.search(path.name))


def new_lines(
    path: Path, opener: Opener, earlier: Seen, text_filter: TextFilter, adjective: str = "new "
) -> Found:
    """Read what a log and its rotated files have gained since the earlier reading. It blocks."""
    with ExitStack() as stack:

        def opened(each: Path, is_rotation: bool = False) -> _File:
            stream = stack.enter_context(opener(each))
            status = os.fstat(stream.fileno())
            if module := _DECOMPRESSORS.get(each.suffix):
                stream = stack.enter_context(import_module(module).open(stream))
            return _File(stream, status, is_rotation)

        siblings = _siblings(path)
        # Many programs make their log again only when they have a line to write.
        is_awaited = bool(earlier.bookmarks and siblings) and not os.path.lexists(path)
        current = _File(BytesIO(), path.parent.stat()) if is_awaited else opened(path)
        touched = [each for each, at in siblings.items() if earlier.bookmarks and at >= earlier.modified_ns]
        rotated = [opened(each, _is_rotation(each.name, path)) for each in touched]
        rotated = _with_starts(current, rotated, earlier)
        backlog, marks, notes = Backlog(Form.LINES, earlier), list[Bookmark](), list[str]()
        for file in (*rotated, current):
            is_settled = file is not current or time.time() - file.status.st_mtime > _SETTLED_SECONDS
            try:
                offset, doubt = _read_on(file, backlog, text_filter, is_settled)
            except Exception as error:
                if file is current:
                    raise
                notes.append(f"A rotated file of the log cannot be read, so lines may be missing: {error}")
                continue
            marks.insert(0, Bookmark(offset, file.fingerprint(offset), file.status.st_ino))
            notes.append(doubt)
    passed = {file.start for file in (*rotated, current)}
    if any(mark.offset and mark not in passed for mark in earlier.bookmarks[:1]):
        if is_awaited:
            raise WarmcronError(f"{path} does not exist, and no rotated copy of it was found.")
        notes.append(_LOST)
    marks += [mark for mark in earlier.bookmarks if mark.offset and mark not in passed]
    modified = max([current.status.st_mtime_ns, *siblings.values()])
    seen = Seen(bookmarks=tuple(marks[:_BOOKMARKS]), modified_ns=modified)
    return backlog.found(seen, *notes, adjective=adjective)


def _siblings(path: Path) -> dict[Path, int]:
    """The files that a log may have been rotated to, with their modification times, the oldest first."""
    found = {}
    after_stem, after_name = (tuple(start + mark for mark in "._-") for start in (path.stem, path.name))
    for name in [
        name for name in _names_in(path.parent) if name.startswith(after_stem) and name != path.name
    ]:
        if name.startswith(after_name) or _is_rotation(name, path):
            each = path.with_name(name)
            with suppress(FileNotFoundError):  # it is being rotated just now
                if S_ISREG((status := each.lstat()).st_mode) and os.access(each, os.R_OK):
                    found[each] = status.st_mtime_ns
    # Where times are equal, the higher number is the older file.
    return dict(sorted(sorted(found.items(), reverse=True), key=lambda each: each[1]))


def _names_in(folder: Path) -> Sequence[str]:
    """List a folder. Thousands of a fleet's logs can lie in one, so a listing serves all of one second."""
    if not os.access(folder, os.R_OK):
        return ()
    changed, now = folder.stat().st_ctime, time.time()
    listing = _listing if now - changed > _STAMP_SECONDS else _listing.__wrapped__
    return listing(folder, (changed, int(now)))


@lru_cache(maxsize=8)
def _listing(folder: Path, _version: object) -> Sequence[str]:
    return os.listdir(folder)  # noqa: PTH208 (a Path for each name costs more than the listing)


def _is_rotation(name: str, log: Path) -> bool:
    """Whether a name is one such as app.log.1, app.log-20270105.gz, app.1.log or app-2027-01-05.log."""
    whole, stem, suffix = map(re.escape, (log.name, log.stem, log.suffix))
    forms = rf"{whole}[._-](\d[\d._T-]*|old)|{stem}(\.\d+|[._-]{_DATE}){suffix}"
    return bool(re.fullmatch(f"({forms}){_PACKED}", name))


def _with_starts(current: _File, siblings: Sequence[_File], earlier: Seen) -> list[_File]:
    """Give each bookmark to the file that now has it, and return the siblings that are to be read."""
    copies = []
    for at, mark in enumerate(earlier.bookmarks):
        candidates = siblings if at else (current, *siblings)
        holders = [each for each in candidates if not each.start and each.has(mark)]
        # A new log can begin just as the old one did, and a copy can be made of a log that goes on.
        holders.sort(key=lambda each: each.status.st_ino != mark.inode)
        if holders:
            holders[0].start = mark
            copies += holders[1:]
    if current.start and current.start.offset:  # the log goes on, so any other file is a copy, or old
        copies += siblings
    return [
        each
        for each in siblings
        if each.start
        or (each.is_rotation and each not in copies and each.status.st_mtime_ns > earlier.modified_ns)
    ]


def _read_on(file: _File, backlog: Backlog, text_filter: TextFilter, is_settled: bool) -> tuple[int, str]:
    """Add a file's further lines to the backlog. Return the offset after them, and any doubt about them."""
    stream, start = file.stream, file.start.offset if file.start else 0
    end = stream.seek(0, os.SEEK_END)
    if end <= start:
        return start, ""
    form = _format_of(stream)
    start = max(start, len(form.bom))
    unit = len(form.newline[-1].encode(form.encoding))
    skipped = max(0, end - start - (SEARCHED_BYTES if text_filter.match else KEPT_BYTES)) // unit * unit
    backlog.dropped += skipped
    offset, doubt, is_cut = start + skipped, "", skipped > 0
    for block in _blocks(stream, offset, end, form, is_settled):
        check_cancelled()
        offset += len(block)
        # A log that was truncated while open starts with a hole, which reads as NULs.
        text = block.decode(form.encoding, form.errors).replace("\0", "").replace("\r\n", "\n")
        text, separator = cut_mark() * is_cut + text, form.newline[-1]
        is_cut = not text.endswith(separator) and bool(text) and offset < end
        lines = text_filter.lines_of(text + cut_mark() * is_cut, separator)
        if kept := "\n".join(filter(str.strip, lines)):
            doubt = doubt or form.caveats(kept)
            backlog.extend(text_filter.mask(shown(kept)).split("\n"))
    return offset, doubt


def _format_of(stream: IO[bytes]) -> Format:
    """A log's format. One that starts with a line of text is text, whatever was spilled into it later."""
    stream.seek(0)
    try:
        return format_of(stream)
    except NotText:
        stream.seek(0)
        return format_of(BytesIO(stream.readline(_BLOCK)))


def _blocks(stream: IO[bytes], start: int, end: int, form: Format, is_settled: bool) -> Iterator[bytes]:
    """The bytes between two offsets, in blocks that end with a line unless that is longer than a block."""
    newline, rest = form.newline[-1].encode(form.encoding), b""
    stream.seek(start)
    for read in iter(partial(stream.read, _BLOCK), b""):
        data, start = rest + read[: end - start], start + len(read)
        at = data.rfind(newline)
        while at > 0 and at % len(newline):  # in UTF-16, halves of two characters can spell a line end
            at = data.rfind(newline, 0, at + len(newline) - 1)
        cut = at + len(newline) if at >= 0 else len(data) if len(data) > _BLOCK else 0
        rest = data[cut:]
        if cut:
            yield data[:cut]
        if start >= end:
            break
    if rest and is_settled:
        yield rest
