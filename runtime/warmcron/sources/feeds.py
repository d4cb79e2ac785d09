"""Finds the entries of a feed that have not been seen."""

from collections import Counter
from collections.abc import Sequence
from hashlib import blake2b
from typing import IO

import msgspec

from warmcron.sources.backlog import Backlog
from warmcron.sources.news import Form, Found
from warmcron.sources.seen import Seen
from warmcron.sources.sieve import Sieve

# Besides those that the feed lists. It is a year of fifty entries a day, in 160 KB of the journal.
REMEMBERED_ENTRIES = 20_000
_HASH_BYTES = 8


class _Entry(msgspec.Struct):
    """An entry of `tools/fetch/feed.py`, a module that is too heavy to import outside a worker."""

    id: str
    time: float | None
    text: str


def new_entries(converted: IO[bytes], earlier: Seen, sieve: Sieve, adjective: str = "new ") -> Found:
    """Read a converted feed from its start. It blocks."""
    converted.seek(0)
    entries = _oldest_first(msgspec.json.decode(converted.read(), type=list[_Entry]))
    old = earlier.entries or b""
    known = dict.fromkeys(old[at : at + _HASH_BYTES] for at in range(0, len(old), _HASH_BYTES))
    # Some feeds give many entries one id, or one link and no id. Then only the text tells them apart.
    texts = Counter(key for key, _ in {(entry.id, entry.text) for entry in entries})
    listed: dict[bytes, None] = {}
    backlog = Backlog(Form.ENTRIES, earlier)
    for entry in entries:
        key = _hash(entry.id if entry.id and texts[entry.id] == 1 else entry.text)
        if not sieve.passes(entry.text):
            continue  # it may match once it is edited
        if key not in known and key not in listed:
            backlog.extend([sieve.mask(entry.text).replace("\0", "\ufffd")])
        listed |= {_hash(entry.id): None, key: None}
    gone = [key for key in known if key not in listed][-REMEMBERED_ENTRIES:]
    return backlog.found(Seen(entries=b"".join([*gone, *listed])), adjective=adjective)


def _oldest_first(entries: Sequence[_Entry]) -> list[_Entry]:
    """Order entries by their dates. Without those, a feed is taken to list its newest first."""
    if all(entry.time is not None for entry in entries):
        entries = sorted(entries, key=lambda entry: -(entry.time or 0))
    return list(reversed(entries))


def _hash(text: str) -> bytes:
    return blake2b(text.encode(), digest_size=_HASH_BYTES).digest()
