"""Renders a report's Markdown as HTML in which nothing runs and nothing is loaded, for mail and the page."""

import re
from collections.abc import Sequence
from html import escape
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

# Past any of these, a report is shown as it was written.
MAX_CHARS = 200_000
_MAX_CELLS = 100_000  # a table's short rows are filled up, which multiplies
_MAX_BRACKETS = 10_000  # the parser looks far ahead from each
_MAX_NESTING = 20
_LINE_END = re.compile(r"\r\n?|\n")
_CELL_END = re.compile(r"(?<!\\)\|")
_TIMES = re.compile(r"(?<=\d)\*\d")
_RIGHT_TO_LEFT = re.compile(r"[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U0001e800-\U0001efff]")
_FOLLOWED = re.compile(r"https?://|mailto:", re.IGNORECASE)


def as_html(text: str) -> str:
    """A fragment of HTML. Tags in the text stay text, an image becomes its words, and line ends are kept."""
    lines = text.splitlines()
    cells = len(lines) * max((line.count("|") for line in lines), default=0)
    if len(text) <= MAX_CHARS and cells <= _MAX_CELLS and text.count("[") <= _MAX_BRACKETS:
        tokens = _PARSER.parse(text)
        if not _drops_text(tokens, text):
            _direct(tokens, text)
            html: str = _PARSER.renderer.render(tokens, _PARSER.options, {})
            return html
    return f"<pre>{escape(text)}</pre>\n"


def _direct(tokens: Sequence[Token], text: str) -> None:
    """Where any script runs from right to left, give each block the direction of its own first letter."""
    for token in tokens if _RIGHT_TO_LEFT.search(text) else ():
        if token.level == 0 and token.nesting == 1:
            token.attrSet("dir", "auto")


def _drops_text(tokens: Sequence[Token], text: str) -> bool:
    """Whether the parser has dropped what is nested too deep, or a row's cells past its table's columns."""
    lines, row, columns = _LINE_END.split(text), "", 0
    for token in tokens:
        if token.level >= _MAX_NESTING - 1:
            return True
        if token.type == "tr_open" and token.map:
            row, columns = lines[token.map[0]].lstrip("> \t").removeprefix("|"), 0
        columns += token.type == "td_open"
        if token.type == "tr_close" and columns and "".join(_CELL_END.split(row)[columns:]).strip():
            return True
    return False


def _times(state: StateInline, silent: bool) -> bool:
    """Keep an asterisk between digits. As emphasis, 2*3*4 would read as 234."""
    if not _TIMES.match(state.src, state.pos):
        return False
    state.pending += "" if silent else "*"
    state.pos += 1
    return True


def _item(renderer: Any, tokens: Sequence[Token], at: int, *_: object) -> str:
    """An item keeps its number, which may be a rank or a year. A browser would count on from the first."""
    return f'<li value="{tokens[at].info}">' if tokens[at].info else "<li>"


def _image(renderer: Any, tokens: Sequence[Token], at: int, *_: object) -> str:
    return escape(f"[image: {tokens[at].content or tokens[at].attrs['src']}]")


def _link(renderer: Any, tokens: Sequence[Token], at: int, *_: object) -> str:
    """A link to anything but the web or a mail address keeps only its words."""
    target = str(tokens[at].attrs["href"])
    return f'<a href="{escape(target)}" rel="noreferrer">' if _FOLLOWED.match(target) else "<a>"


def _cell(renderer: Any, tokens: Sequence[Token], at: int, *_: object) -> str:
    """The page's policy forbids the style attribute that would align a cell."""
    side = str(tokens[at].attrs.get("style", "left")).removeprefix("text-align:")
    return f'<{tokens[at].tag} align="{side}">'


# A reference's definition would vanish from the text, and one long URL could be repeated without end.
_PARSER = MarkdownIt("js-default", {"html": False, "breaks": True, "maxNesting": _MAX_NESTING}).disable(
    "reference"
)
_PARSER.inline.ruler.before("emphasis", "times", _times)
_RULES = {"image": _image, "link_open": _link, "list_item_open": _item, "th_open": _cell, "td_open": _cell}
for _name, _rule in _RULES.items():
    _PARSER.add_render_rule(_name, _rule)
