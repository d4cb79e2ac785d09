"""The news of feeds and logs, which is kept until a run reports it, since the source may lose it first."""

from collections import deque
from collections.abc import Iterable

from msgspec.structs import replace

from warmcron.sources.news import Form, Found, News, counted, size_of
from warmcron.sources.seen import Seen

# Of one source. It protects memory and the journal, and is more than a run can afford to read.
KEPT_BYTES = 1_000_000
_KEPT_NOTES = 5
_NOUNS = {Form.ENTRIES: ("entry", "entries"), Form.LINES: ("line", "lines")}


class Backlog:
    """Entries or lines, of which the newest `KEPT_BYTES` are kept, and always the very newest."""

    def __init__(self, form: Form, earlier: Seen) -> None:
        self.dropped = earlier.dropped  # bytes
        self._form, self._items, self._size = form, deque[str](), 0
        self._notes = earlier.notes
        self.extend(earlier.backlog)

    def extend(self, items: Iterable[str]) -> None:
        for item in items:
            self._items.append(item)
            self._size += size_of(item)
            while self._size > KEPT_BYTES and len(self._items) > 1:
                size = size_of(self._items.popleft())
                self._size -= size
                self.dropped += size

    def found(self, seen: Seen, *notes: str, adjective: str = "new ") -> Found:
        """The backlog as news. `seen` says how far the source has been read."""
        items, (one, many) = tuple(self._items), _NOUNS[self._form]
        summary = counted(len(items), adjective + one, adjective + many)
        if self.dropped:
            summary += f", after {self.dropped:,} bytes of older ones that were too much to keep"
        notes = tuple(filter(None, dict.fromkeys([*self._notes, *notes])))[-_KEPT_NOTES:]
        news = News(bool(items or self.dropped), summary, self._form, items, notes)
        waiting = replace(seen, backlog=items, dropped=self.dropped, notes=notes)
        reported = replace(seen, backlog=(), dropped=0, notes=())
        return Found(news, reported if news.is_new else waiting, waiting)


def unreported(earlier: Seen) -> Found:
    """The news of a source that is not modified, or cannot be read: what earlier runs failed to report."""
    if earlier.entries is None and not earlier.bookmarks:
        return Found(News(), earlier)
    return Backlog(Form.LINES if earlier.bookmarks else Form.ENTRIES, earlier).found(earlier)
