"""The URLs that an occurrence was shown, which it may fetch although its operator did not name their hosts.

A URL can carry data out. One that came from outside carries none, unless the model first put it there.
"""

import html
import re
from base64 import urlsafe_b64decode
from collections.abc import Iterator, Sequence
from contextlib import suppress
from urllib.parse import unquote, urlsplit

import msgspec

from warmcron.runs.run import Run
from warmcron.store.records import Call, Links
from warmcron.store.transaction import Tx
from warmcron.tools.fetch.urls import link_target
from warmcron.tools.hosts import ascii_host
from warmcron.tools.kit import Kit

_FETCH = "fetch"
# A bracket ends a URL in Markdown and in prose, but can be part of one in a log.
_URLS = (re.compile(r"(?i)https?://[^\s<>\"'`\\()\[\]|]+"), re.compile(r"(?i)https?://[^\s<>\"`\\]+"))
_BASE64 = re.compile(r"[\w+-]{8,}", re.ASCII)
_DECODINGS = 3  # of a URL that is quoted inside a URL


def note(tx: Tx, run: Run, *texts: str) -> None:
    """Let the occurrence fetch the URLs in texts that the model had no hand in."""
    if run.definition.kit.named_hosts is not None:
        _store(tx, run, _urls_in("\n".join(texts)))


def note_page(tx: Tx, run: Run, call: Call, text: str) -> None:
    """Likewise for a fetched page, less the URLs that it may only be echoing back to the model."""
    if call.name != _FETCH or run.definition.kit.named_hosts is None:
        return
    url = call.input["url"]
    composed = url.partition("#")[2] if _were_shown(tx, run, [url]) else url
    asked, published = _decoded(composed), _published(run)
    urls = [each for each in _urls_in(text) if each not in published]
    if asked:
        urls = [each for each in urls if not any(name in asked for name in _spellings_of_host(each))]
    _store(tx, run, urls)


def kits_for(tx: Tx, run: Run, calls: Sequence[Call]) -> dict[str, Kit]:
    """The kit for each call, by its id. A fetch of a URL that was shown is not held to the named hosts."""
    kit = run.definition.kit
    kits = dict.fromkeys((call.id for call in calls), kit)
    fetches = [call for call in calls if call.name == _FETCH]
    if fetches and kit.named_hosts is not None:
        shown = _were_shown(tx, run, [call.input["url"] for call in fetches])
        free = kit.model_copy(update={"named_hosts": None})
        kits |= {call.id: free for call in fetches if call.input["url"] in shown}
    return kits


def _were_shown(tx: Tx, run: Run, urls: Sequence[str]) -> set[str]:
    """Those of the URLs that the occurrence was shown. A named host's front page counts as shown."""
    wanted = {url: key for url in urls if (key := _key(url))}
    hosts = {name for key in wanted.values() for name in _spellings_of_host(key)}
    stored = (url for row in tx.having(Links, "occurrence_id", run.session.occurrence_id) for url in row.urls)
    keys = {_key(url) for url in stored if any(host in url.lower() for host in hosts)}
    keys |= {
        f"{scheme}://{host}/" for host in run.definition.kit.named_hosts or () for scheme in ("http", "https")
    }
    return {url for url, key in wanted.items() if key in keys}


def _key(url: str) -> str:
    """The URL as it would be requested, or "" if it is none."""
    return link_target(url, "").partition("#")[0]


def _urls_in(text: str) -> list[str]:
    plain = (
        text.replace("\\/", "/").replace("\\u0026", "&").replace("&amp;", "&")
    )  # as JSON and HTML write them
    found = (url for pattern in _URLS for url in pattern.findall(plain))
    return list(dict.fromkeys(each for url in found for each in (url, url.rstrip(".,;:!?*"))))


def _spellings_of_host(url: str) -> Iterator[str]:
    with suppress(ValueError):
        host = ascii_host(urlsplit(url).hostname or "")
        yield host
        yield host.encode().decode("idna")


def _decoded(text: str) -> str:
    """The text with what a server could make of it, in lower case."""
    for _ in range(_DECODINGS):
        text = html.unescape(unquote(text))
    words = (
        word[: len(word) // 4 * 4] if len(word) % 4 == 1 else f"{word}==" for word in _BASE64.findall(text)
    )
    return " ".join([text, *(urlsafe_b64decode(word).decode(errors="ignore") for word in words)]).lower()


def _published(run: Run) -> str:
    """The input of the session's calls that could have put it on a page."""
    blocks = (block for message in run.messages if "tool_use" in message.types for block in message.parsed())
    uses = (block for block in blocks if block["type"] == "tool_use" and block["name"] in run.tools)
    return msgspec.json.encode(
        [use["input"] for use in uses if not run.tools[use["name"]].read_only]
    ).decode()


def _store(tx: Tx, run: Run, urls: Sequence[str]) -> None:
    if urls:
        masked = tx.mask("\n".join(urls)).split("\n")
        tx.add(Links(occurrence_id=run.session.occurrence_id, urls=tuple(masked)))
