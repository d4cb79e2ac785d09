"""The URLs that an occurrence was shown, which it may fetch although its operator did not name their hosts.

A URL can carry data out. One that came from outside carries none, unless the model first put it there.
"""

import re
from collections.abc import Iterable, Sequence

import msgspec

from warmcron.runs.state import Run
from warmcron.store.records import Call, Links
from warmcron.store.schema import links
from warmcron.store.transaction import Tx
from warmcron.tools.fetch.urls import link_target
from warmcron.tools.toolset import Toolset

_FETCH = "fetch"
# A bracket ends a URL in Markdown and in prose, but can be part of one in a log.
_URLS = (re.compile(r"(?i)https?://[^\s<>\"'`\\()\[\]|]+"), re.compile(r"(?i)https?://[^\s<>\"`\\]+"))
_ADDRESS = re.compile(r"://\S+")
# What a composed URL may hold if the links on its page are to count: nothing that could spell another URL.
_PLAIN = re.compile(r"[\w/=&?+,~-]*", re.ASCII)
_HARMLESS = re.compile(r"(?i)^https?://[\w.-]+(:\d+)?|\.(html?|xml|json|rss|atom|php|aspx|txt)(?=$|\?)|%20")
_ONE_VERSION_DOT = re.compile(r"(?<=\d)\.(?=\d)")
_LONGEST_PLAIN = 1000
_ENCODED = re.compile(r"[A-Za-z0-9]{17}|(?=[\w-]*[A-Z])[\w-]{17}")


def note(tx: Tx, run: Run, *texts: str) -> None:
    """Let the occurrence fetch the URLs in texts that the model had no hand in."""
    if run.definition.toolset.named_hosts is not None:
        _store(tx, run, _urls_in("\n".join(texts)))


def note_page(tx: Tx, run: Run, call: Call, text: str) -> None:
    """Let the occurrence fetch the URLs on a fetched page, unless the page may be echoing the model's own."""
    if call.name != _FETCH or run.definition.toolset.named_hosts is None:
        return
    url = call.input["url"].partition("#")[0]
    if _is_plain(url) or _were_shown(tx, run, [url]):
        published = _urls_of(tx, run, published=True)
        _store(tx, run, [each for each in _urls_in(text) if each.lower() not in published])


def note_inputs(tx: Tx, run: Run, calls: Sequence[Call]) -> None:
    """Record the URLs given to tools that change things, since such a tool can put them on a page."""
    if run.definition.toolset.named_hosts is not None:
        inputs = [call.input for call in calls if not run.tools[call.name].read_only]
        _store(tx, run, _urls_in(msgspec.json.encode(inputs).decode().lower()), published=True)


def shown_among(tx: Tx, run: Run, calls: Sequence[Call]) -> frozenset[str]:
    """The URLs that these calls fetch, and that the occurrence was shown."""
    urls = [call.input["url"] for call in calls if call.name == _FETCH]
    is_guarded = run.definition.toolset.named_hosts is not None
    return frozenset(_were_shown(tx, run, urls) if urls and is_guarded else ())


def toolset_for(run: Run, call: Call) -> Toolset:
    """The toolset that a call runs under. A fetch of a URL that was shown may leave the named hosts."""
    toolset, is_free = run.definition.toolset, call.name == _FETCH and call.input["url"] in run.shown_urls
    return toolset.model_copy(update={"named_hosts": None}) if is_free else toolset


def _were_shown(tx: Tx, run: Run, urls: Sequence[str]) -> set[str]:
    """Those of `urls` that the occurrence was shown. A named host's front page counts as shown."""
    hosts = run.definition.toolset.named_hosts or ()
    stored = {
        f"{scheme}://{www}{host}/" for host in hosts for scheme in ("http", "https") for www in ("", "www.")
    }
    stored |= _urls_of(tx, run, published=False)
    if respelt := {url: key for url in urls if url not in stored and (key := _key(url))}:
        keys = {_key(each) for each in stored if not each.isascii() or _host_in(each, respelt.values())}
        stored.update(url for url, key in respelt.items() if key in keys)
    return stored.intersection(urls)


def _host_in(url: str, keys: Iterable[str]) -> bool:
    """Whether a URL's host occurs in any key. This quick test spares most URLs their normalising."""
    host = (
        url.partition("://")[2]
        .partition("/")[0]
        .partition(":")[0]
        .partition("?")[0]
        .partition("#")[0]
        .lower()
    )
    return any(host in key for key in keys)


def _key(url: str) -> str:
    """A URL as it would be requested, or "" if the text is no URL."""
    return link_target(url, "").partition("#")[0]


def _urls_in(text: str) -> list[str]:
    # Undo the escapes with which JSON and HTML write a URL.
    plain = text.replace("\\/", "/").replace("\\u0026", "&").replace("&amp;", "&")
    # This takes place inside a commit, and a search for a literal is many times quicker than the patterns.
    near = " ".join(
        plain[max(0, each.start() - len("https")) : each.end()] for each in _ADDRESS.finditer(plain)
    )
    found = (url for pattern in _URLS for url in pattern.findall(near))
    return list(dict.fromkeys(each for url in found for each in (url, url.rstrip(".,;:!?*"))))


def _is_plain(composed: str) -> bool:
    """Whether a URL that the model composed is too simple to have another URL encoded in it."""
    rest = _ONE_VERSION_DOT.sub("", _HARMLESS.sub("/", composed), count=1)
    return len(rest) < _LONGEST_PLAIN and _PLAIN.fullmatch(rest) is not None and not _ENCODED.search(rest)


def _urls_of(tx: Tx, run: Run, *, published: bool) -> set[str]:
    ours = (links.c.occurrence_id == run.session.occurrence_id, links.c.published == published)
    return {url for row in tx.where(Links, *ours) for url in row.urls}


def _store(tx: Tx, run: Run, urls: Sequence[str], *, published: bool = False) -> None:
    if urls:
        masked = tx.mask("\n".join(urls)).split("\n")
        tx.add(Links(occurrence_id=run.session.occurrence_id, urls=tuple(masked), published=published))
