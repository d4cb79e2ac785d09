"""Divides a web page into its main content, what surrounds that, and its menus and hidden text."""

import re

from selectolax.lexbor import LexborHTMLParser, LexborNode

from warmcron.tools.fetch.flatten import flattened, is_unwieldy
from warmcron.tools.fetch.layout import Page, Part, Section
from warmcron.tools.fetch.markdown import spell_out, to_markdown
from warmcron.tools.fetch.metadata import declared_data, declared_offer
from warmcron.tools.fetch.urls import link_target

# Above a page's heading, this much is a menu or a legal notice, and no longer a banner or a status line.
_PREAMBLE_CHARS = 4_000
# Noncharacters, which mark the main element and the heading while the page is converted.
_START, _HEADING, _END = "\ufde0", "\ufde1", "\ufde2"
_MARK = re.compile("[\ufde0-\ufde2](?:\n\n)?")

_MAIN = "main, [role=main]"
_NAMED_MAIN = "#main, #content, #main-content, #maincontent, #MainContent"
_POP_UP = '[role=dialog], div:is([id*="cookie" i], [id*="consent" i])'
_NAVIGATION = "nav, [role=navigation], [role=menubar], [role=menu]"
_FOOTER = "footer, [role=contentinfo], #footer, .footer"
_HIDDEN = (
    '[hidden]:not([hidden="until-found"]), dialog:not([open]), [style*="display:none" i], '
    '[style*="display: none" i], [style*="visibility:hidden" i], [style*="visibility: hidden" i]'
)
_NAMED_MENU = ':is(div, ul):is([class*="nav" i], [class*="menu" i], [id*="nav" i], [id*="menu" i])'
_SELF_CLOSED = re.compile(r"<(script|style|title|textarea|iframe|noscript|select|a)(\s[^<>]*)?/>")
_DATA_ATTRIBUTE = re.compile(r"\sdata-[\w-]+=")
_REFRESH = re.compile(r"""[\d.\s]*[;,]\s*(?:url\s*=\s*)?["']?([^"']+)""", re.IGNORECASE)


def read_page(html: str, url: str, *, xhtml: bool) -> Page:
    if xhtml:  # read as HTML, such an element would swallow the rest of the page
        html = _SELF_CLOSED.sub(r"<\1\2></\1>", html)
    unwieldy = is_unwieldy(html)
    tree = LexborHTMLParser(flattened(html) if unwieldy else html)
    declared_base = tree.css_first("base[href]")
    base = (declared_base and link_target(declared_base.attrs.sget("href"), url)) or url
    title = _take_title(tree)
    head = [f"Title: {title}"] if title else []
    head += _head(tree, base)
    data = [Part(Section.DATA, text) for text in declared_data(tree)]
    kinds = {"scripts": "script", "templates": "template", "image addresses": "img"}
    never_shown = [kind for kind, selector in kinds.items() if tree.css_first(selector)]
    if _DATA_ATTRIBUTE.search(html):
        never_shown.append("data attributes")
    if unwieldy:
        never_shown.append("all but the text and links of this very large or deeply nested page")
    if tree.head:
        tree.head.decompose()
    spell_out(tree, base)
    heading = _heading(tree, title)
    main = _main(tree, heading)
    appendix = _take_appendix(tree, main, heading)
    return Page(head, *_content(tree, main, heading), list(dict.fromkeys([*appendix, *data])), never_shown)


def _take_title(tree: LexborHTMLParser) -> str:
    node = tree.css_first("title:not(svg *)")
    if node is None:
        return ""
    title = " ".join(node.text().split())
    node.decompose()
    return title


def _head(tree: LexborHTMLParser, base: str) -> list[str]:
    lines = []
    for tag in tree.css('meta[http-equiv="refresh" i]'):
        if (found := _REFRESH.match(tag.attrs.sget("content"))) and (target := link_target(found[1], base)):
            lines.append(f"The page sends a browser on to [this address]({target}).")
    links = {"Feed": 'link[rel~=alternate]:is([type*="rss"], [type*="atom"], [type*="feed"])'}
    for name, selector in (links | {"Next page": "link[rel~=next]"}).items():
        if (link := tree.css_first(selector)) and (target := link_target(link.attrs.sget("href"), base)):
            lines.append(f"{name}: {target}")
    if offer := declared_offer(tree):
        lines.append(f"Declared in the page's data: {offer}")
    return lines


def _candidates(tree: LexborHTMLParser, selector: str) -> list[LexborNode]:
    """The matches that have text: those in plain sight, or if there are none, the others."""
    apart = f":is({_NAVIGATION}, {_FOOTER}, {_POP_UP}, {_HIDDEN})"
    for query in (f":is({selector}):not({apart}, {apart} *)", selector):
        if found := [node for node in tree.css(query) if node.text().strip()]:
            return found
    return []


def _heading(tree: LexborHTMLParser, title: str) -> LexborNode | None:
    """The h1 that shares most words with the title, or the first of several."""
    words = set(re.findall(r"\w+", title.lower()))
    return max(
        _candidates(tree, "h1"),
        key=lambda node: len(words.intersection(re.findall(r"\w+", node.text().lower()))),
        default=None,
    )


def _main(tree: LexborHTMLParser, heading: LexborNode | None) -> LexborNode | None:
    """Find the main element. An id such as "content" counts only if it holds the page's heading."""
    around_heading = {node.mem_id for node in _lineage(heading)}
    named = [node for node in _candidates(tree, _NAMED_MAIN) if not heading or node.mem_id in around_heading]
    return next(iter(_candidates(tree, _MAIN) or named), None)


def _take_appendix(tree: LexborHTMLParser, main: LexborNode | None, heading: LexborNode | None) -> list[Part]:
    """Remove the page's menus, footers and hidden elements, and return them as text."""
    # Whatever holds the main content stays: a tag was left open, or a script reveals the whole page.
    staying = {node.mem_id for anchor in (main, heading, tree.body) for node in _lineage(anchor)}
    # An article's own header, contents and footer are part of it.
    content = {node.mem_id for node in (main, *tree.css("article")) if node}
    sections = {node.mem_id: Section.NAVIGATION for node in tree.css(_NAMED_MENU) if _is_mostly_links(node)}
    for section, selector in (
        (Section.POP_UPS, _POP_UP),
        (Section.NAVIGATION, _NAVIGATION),
        (Section.FOOTER, _FOOTER),
    ):
        sections |= {node.mem_id: section for node in tree.css(selector)}
    hidden = {node.mem_id for node in tree.css(_HIDDEN)}
    parts, taken = [], []
    pending = [(tree.root, False)] if tree.root else []
    while pending:
        node, in_content = pending.pop()
        found = Section.HIDDEN if node.mem_id in hidden else None if in_content else sections.get(node.mem_id)
        if found and node.mem_id not in staying:
            taken.append((found, node))
        else:
            in_content = in_content or node.mem_id in content
            pending += [(child, in_content) for child in node.iter() if child.is_element_node][::-1]
    for section, node in taken:
        html = node.html or ""
        if text := to_markdown(f"<table>{html}</table>" if node.tag in ("tr", "tbody", "td") else html):
            parts.append(Part(section, text))
        node.decompose()
    return parts


def _lineage(node: LexborNode | None) -> list[LexborNode]:
    nodes = []
    while node is not None:
        nodes.append(node)
        node = node.parent
    return nodes


def _is_mostly_links(node: LexborNode) -> bool:
    links = [len(link.text(strip=True)) for link in node.css("a")]
    return len(links) >= 10 and sum(links) >= 0.8 * len(node.text(strip=True))


def _content(
    tree: LexborHTMLParser, main: LexborNode | None, heading: LexborNode | None
) -> tuple[str, str, str]:
    """The text above, of and below the main content, which starts at the heading if that is far down."""
    if main:
        main.insert_before(_START)
        main.insert_after(_END)
    if heading:
        heading.insert_before(_HEADING)
    text = to_markdown(tree.html or "")
    start, end = (text.find(_START), text.find(_END)) if main else (0, len(text))
    if not 0 <= start <= end:
        start, end = 0, len(text)
    # Where each post of a list has an h1, the main element is the better guide.
    if start + _PREAMBLE_CHARS < text.find(_HEADING) < end and not (main and len(main.css("h1")) > 1):
        start = text.find(_HEADING)
    above, middle, below = (
        _MARK.sub("", part).strip() for part in (text[:start], text[start:end], text[end:])
    )
    return above, middle, below
