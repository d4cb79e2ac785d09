"""Gives an answer from a web search its sources, as links."""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from warmcron.context.transcript import Block, Message

# The API turns these tags into citations in a text block, but leaves them in a tool's input.
_CITE = re.compile(r"[<(](?:antml:)?cite\s+index=[^<(>]*>")
_END_OF_CITE = re.compile(r"</(?:antml:)?cite>")


def with_sources(answer: str, messages: Sequence[Message]) -> str:
    """Strip an answer's raw cite tags, and append each cited page that the answer does not link."""
    has_tags = _CITE.search(answer) is not None
    if has_tags:
        answer = _END_OF_CITE.sub("", _CITE.sub("", answer))
    if not any("web_search_tool_result" in message.types for message in messages):
        return answer
    blocks = [block for message in messages if message.role == "assistant" for block in message.parsed()]
    if not has_tags:
        return answer + _listed(
            "Sources", answer, (each for block in blocks for each in block.get("citations") or ())
        )
    # What a tag's index refers to is not documented, so no one page is claimed for it.
    found = [block["content"] for block in blocks if block["type"] == "web_search_tool_result"]
    pages = (page for content in found if isinstance(content, list) for page in content)
    return answer + _listed("Sources that were searched", answer, pages)


def _listed(heading: str, answer: str, pages: Iterable[Block]) -> str:
    titles = {page["url"]: page.get("title") or page["url"] for page in pages if page.get("url")}
    links = [_link(title, url) for url, title in titles.items() if not _mentions(answer, url)]
    return "".join([f"\n\n{heading}:", *links]) if links else ""


def _mentions(answer: str, url: str) -> bool:
    return re.search(re.escape(url) + r"(?![\w/%-])", answer) is not None


def _link(title: str, url: str) -> str:
    text = re.sub(r"[\\\[\]<>]", r"\\\g<0>", " ".join(title.split()))
    target = re.sub(r"[\s()<>]", lambda found: quote(found[0]), url)
    return f"\n- [{text}]({target})"
