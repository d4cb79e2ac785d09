"""Words the sources' news for the first message. What does not fit is kept, for the model to page through."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from decimal import Decimal
from itertools import accumulate

from warmcron.budget.pricing import MILLION
from warmcron.runs import prompts
from warmcron.runs.state import Run
from warmcron.runs.tools import outputs
from warmcron.runs.tools.outputs import PAGE_CHARS, Keep
from warmcron.sources.news import Form, News, counted, size_of
from warmcron.sources.reader import Reading
from warmcron.tools.marks import note

# For all sources together. Every call of the run pays for them.
MOST_BYTES = 4 * PAGE_CHARS
# News that the first call could not afford or hold would stay new, and so stop every later run too.
_CAP_SHARE, _WINDOW_SHARE = Decimal("0.1"), 0.25
_BYTES_PER_TOKEN = 3
_HEADLINE_CHARS = 200  # an entry's title and link
_OPENING_CHARS = 600  # and how it begins
_POINTER_CHARS = 90


def room_for(run: Run) -> int:
    """The bytes of news that a run's first message can take."""
    price, tokens = run.model.tiers[0].input, run.model.context_window * _WINDOW_SHARE
    if price:
        tokens = min(tokens, float(run.cap_usd * _CAP_SHARE * MILLION / price))
    return min(MOST_BYTES, int(tokens * _BYTES_PER_TOKEN))


def written(readings: Sequence[Reading], room: int, keep: Keep) -> str:
    """A paragraph for each source that has anything to say. The short ones leave their room to the long."""
    if not readings:
        return ""
    told = [each for each in readings if each.is_new or each.failure or each.shows_all]
    share = min(
        _fair_share([sum(size_of(item) + 2 for item in each.news.items) for each in told], room), PAGE_CHARS
    )
    paragraphs = [prompts.quoted("source", _paragraph(each, share, keep)) for each in told]
    # The names and notes of hundreds of sources can be too much by themselves.
    fitting = _leading(paragraphs, 2 * room)
    if rest := paragraphs[len(fitting) :]:
        fitting.append(_pointer(counted(len(rest), "more source", "more sources"), "\n\n".join(rest), keep))
    has_diff = any(each.news.form is Form.DIFF and each.news.is_new for each in told)
    keys = {each.key for each in told}
    silent = [each.name for each in readings if each.key not in keys]
    return "\n\n".join([prompts.about_sources(silent, has_diff=has_diff), *fitting])


def _paragraph(reading: Reading, share: int, keep: Keep) -> str:
    news, remarks = reading.news, []
    if reading.failure:
        remarks.append(prompts.source_failed(reading.failure, is_known=reading.was_failing))
    elif reading.was_failing:
        remarks.append(prompts.SOURCE_WORKS_AGAIN)
    if not news.is_new and not reading.shows_all:
        return f"{reading.name}\n{note(' '.join(remarks + ['Nothing is new.'] * (not reading.failure)))}"
    remark = " ".join([*remarks, f"Here: {news.summary}.", *news.notes])
    return f"{reading.name}\n{note(remark)}\n{_excerpt(news, share, keep).rstrip()}"


def _excerpt(news: News, share: int, keep: Keep) -> str:
    """The news if it fits into so many bytes, or else its newest part."""
    text = "\n\n".join(reversed(news.items)) if news.form is Form.ENTRIES else "\n".join(news.items)
    if size_of(text) <= share:
        return text
    limit = share * len(text) // size_of(text)
    match news.form:
        case Form.ENTRIES:
            return _newest_entries(news.items[::-1], limit, keep(text))
        case Form.LINES:
            start = len(text) - limit
            start = text.find("\n", start - 1) + 1 or start
            earlier = counted(text.count("\n", 0, start - 1) + 1, "earlier line", "earlier lines")
            return f"{_pointer(earlier, text[:start], keep)}\n{text[start:]}"
        case Form.PAGE:
            return outputs.page(keep(text), text, 0, _cut(text, limit))
    return outputs.both_ends(text, limit, keep)


def _newest_entries(entries: Sequence[str], limit: int, name: str) -> str:
    """As many entries as fit. Long ones are shortened, since a title says more than a tenth paragraph."""
    longest = _fair_share([len(entry) + 2 for entry in entries], limit) - _POINTER_CHARS
    if longest < _HEADLINE_CHARS:  # not all can be named, so the newest may as well be readable
        longest = _OPENING_CHARS
    shortened, offsets = [], [0]
    for entry in entries:
        cut = _cut(entry, longest)
        more = note(f"Cut; {outputs.where(name, offsets[-1] + cut)} has the rest.")
        shortened.append(entry if len(entry) <= cut + len(more) else f"{entry[:cut]}\n{more}")
        offsets.append(offsets[-1] + len(entry) + 2)
    shown = _leading(shortened, limit, len)
    if left := len(entries) - len(shown):
        shown.append(_not_shown(counted(left, "older entry", "older entries"), name, offsets[len(shown)]))
    return "\n\n".join(shown)


def _pointer(what: str, text: str, keep: Keep) -> str:
    return _not_shown(what, keep(text), 0)


def _not_shown(what: str, name: str, offset: int) -> str:
    return note(
        f"Not shown: {what}, which no later run is given. To read on, call {outputs.where(name, offset)}."
    )


def _cut(text: str, limit: int) -> int:
    """Where to cut a text: between words if it can be, which keeps a link whole."""
    if len(text) <= limit:
        return len(text)
    between = max(text.rfind(each, limit // 2, limit) for each in " \n")
    return between if between > 0 else limit


def _leading(texts: Sequence[str], limit: int, size: Callable[[str], int] = size_of) -> list[str]:
    """The first texts that fit together, and at least one."""
    return list(texts[: max(1, bisect_right(list(accumulate(size(text) + 2 for text in texts)), limit))])


def _fair_share(sizes: Sequence[int], room: int) -> int:
    """The largest size to which all can be cut so that they fit the room together."""
    for at, size in enumerate(sorted(sizes)):
        if size * (len(sizes) - at) > room:
            return room // (len(sizes) - at)
        room -= size
    return max(sizes, default=0)
