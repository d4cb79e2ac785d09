"""Reduces HTML to lines of text and links, where its tree would take too long or too much memory to build."""

import re
from collections import Counter
from html import escape
from html.parser import HTMLParser

# A parser's time grows with the square of the depth, and its memory with the number of tags.
_MAX_DEPTH = 5000
_MAX_TAGS = 200_000
_TAG = re.compile(r"<(/?)([a-zA-Z][\w-]*+)[^<>]*+(?<!/)>")
# Elements that need no end tag, or that end at the next of their kind.
_UNNESTED = re.compile(
    r"a|area|br|col|d[dt]|embed|hr|img|input|li|link|meta|opt\w+|p|param|source|t[dhr]|tbody|track|wbr"
)
_LINE_BREAKS = re.compile(r"article|blockquote|br|d[dt]|div|h[1-6]|li|p|pre|section|title|tr")


def is_unwieldy(html: str) -> bool:
    if html.count("<") > _MAX_TAGS:
        return True
    open_tags: Counter[str] = Counter()
    depth = 0
    for closing, name in _TAG.findall(html):
        name = name.lower()
        if _UNNESTED.fullmatch(name) or (closing and not open_tags[name]):
            continue
        step = -1 if closing else 1
        open_tags[name] += step
        depth += step
        # Tags that are left open are counted too, though a parser ends most with their parents.
        if depth > _MAX_DEPTH:
            return True
    return False


def flattened(html: str) -> str:
    parser = _Flattener()
    parser.feed(html)
    parser.close()
    return "".join(parser.parts)


class _Flattener(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts = [""]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        if tag in ("a", "base") and (target := attributes.get("href")):
            self.parts.append(f'<{tag} href="{escape(target)}">')
        elif tag in ("td", "th") and self.parts[-1] != "<br>":
            self.parts.append(" | ")
        else:
            self._break_line(tag)
        if label := attributes.get("alt") or attributes.get("aria-label"):
            self.parts.append(f" {escape(label)} ")

    def handle_endtag(self, tag: str) -> None:
        if tag == "a":
            self.parts.append("</a>")
        self._break_line(tag)

    def handle_data(self, data: str) -> None:
        if self.cdata_elem not in ("script", "style") and (data.strip() or self.parts[-1] != "<br>"):
            self.parts.append(escape(data, quote=False))

    def _break_line(self, tag: str) -> None:
        if self.parts[-1] != "<br>" and _LINE_BREAKS.fullmatch(tag):
            self.parts.append("<br>")
