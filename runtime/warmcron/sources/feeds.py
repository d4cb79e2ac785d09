"""Finds the entries of a feed that have not been seen, although feeds reuse, change and omit their ids."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from typing import IO

import msgspec

from warmcron.sources.backlog import Backlog
from warmcron.sources.news import Form, Found
from warmcron.sources.seen import Seen
from warmcron.sources.text_filter import TextFilter

# Besides those that the feed lists. It is a year of fifty entries a day, in 160 KB of the journal.
REMEMBERED_ENTRIES = 20_000
_HASH_BYTES = 8
_LINK = re.compile(r"https?://\S+")


class _Entry(msgspec.Struct, frozen=True):
    """An entry of `tools/fetch/feed.py`, a module that is too heavy to import outside a worker."""

    id: str
    link: str
    title: str
    dates: str
    time: float | None
    text: str


def new_entries(
    converted: IO[bytes], earlier: Seen, text_filter: TextFilter, adjective: str = "new "
) -> Found:
    """Read a converted feed from its start. It blocks."""
    converted.seek(0)
    entries = _oldest_first(msgspec.json.decode(converted.read(), type=list[_Entry]))
    # An entry that is listed twice counts once.
    keys = {entry: list(_keys(entry)) for entry in {(each.id, each.text): each for each in entries}.values()}
    uses = Counter(key for each in keys.values() for key in each)
    remembered = _split(earlier.entries or b"")
    known = {*remembered, *_split(earlier.aliases)}
    ids: list[bytes] = []
    aliases: list[bytes] = []
    backlog = Backlog(Form.ENTRIES, earlier)
    for entry, all_keys in keys.items():
        if not text_filter.passes(entry.text):
            continue  # it may match once it is edited
        # A key that several entries have tells nothing.
        own = [key for key in all_keys if uses[key] == 1]
        if known.isdisjoint(own):
            backlog.extend([text_filter.mask(entry.text).replace("\0", "\ufffd")])
        ids += own[:1]
        aliases += own[1:]
    listed = set(ids)
    gone = [key for key in remembered if key not in listed and uses[key] < 2][-REMEMBERED_ENTRIES:]
    # A feed that is empty for a moment must not make all of its entries new.
    seen = Seen(entries=b"".join(gone + ids), aliases=b"".join(aliases) if entries else earlier.aliases)
    return backlog.found(seen, adjective=adjective)


def _keys(entry: _Entry) -> Iterator[bytes]:
    """What an entry is known by. Its first key of its own is its id, and the others are its aliases.

    An alias counts only from one listing to the next, since "All is well again" can be news twice.
    """
    if entry.id:
        yield _hash("id", entry.id)
    elif entry.link:
        yield _hash("headline", entry.link, entry.title, entry.time)
    yield _hash("text", entry.id, entry.text)
    if entry.time is not None:  # for one whose id or links have changed
        yield _hash("words", _LINK.sub("", entry.text))
    if entry.link and entry.dates and not entry.id:  # for one that has another title, or another date
        yield _hash("dated link", entry.link, entry.time or entry.dates)
        yield _hash("undated text", entry.text.replace(entry.dates, ""))


def _oldest_first(entries: Sequence[_Entry]) -> list[_Entry]:
    """Order entries by their dates. Without those, a feed is taken to list its newest first."""
    if all(entry.time is not None for entry in entries):
        entries = sorted(entries, key=lambda entry: -(entry.time or 0))
    return list(reversed(entries))


def _hash(*parts: str | float | None) -> bytes:
    return blake2b(msgspec.msgpack.encode(parts), digest_size=_HASH_BYTES).digest()


def _split(hashes: bytes) -> list[bytes]:
    return [hashes[at : at + _HASH_BYTES] for at in range(0, len(hashes), _HASH_BYTES)]
