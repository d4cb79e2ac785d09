"""Converts HTML to Markdown, after writing out as text all that a browser shows by other means."""

import re

import html_to_markdown
from selectolax.lexbor import LexborHTMLParser, LexborNode

from warmcron.tools.fetch.flatten import flattened, is_unwieldy
from warmcron.tools.fetch.urls import link_target

_OPTIONS = html_to_markdown.ConversionOptions(
    extract_metadata=False,
    # Its own cleaning drops forms and navigation.
    preprocessing=html_to_markdown.PreprocessingOptions(enabled=False),
    hidden_content="all",
    compact_tables=True,
    preserve_links_in_pre=True,
    autolinks=False,
    expand_abbreviations=False,
    # Emphasis costs tokens, and its marks would split a price or a phrase that `find` looks for.
    strip_tags=["b", "strong", "i", "em", "mark", "ins", "u"],
)
_UNSEEN = "script, style, template, datalist, noembed, input[type=hidden i], svg desc, svg metadata"
_EMBEDS = "iframe, frame, embed, object, video, audio, source"
_LABELS = ("aria-label", "title", "data-tooltip", "data-original-title", "datetime")
_LANDMARKS = frozenset({"html", "body", "main", "nav", "header", "footer", "aside", "section", "form"})
# A label on an element with more text than this names a region, and tells nothing new.
_LABELLED_CHARS = 80
_WORD = re.compile(r"[^\W_]")
# A noncharacter stands in for the text's own backslashes, so that those that remain are escapes.
_BACKSLASH = "\ufdef"
_ESCAPE = re.compile(r"\\(?!\|)")
_SHADOW_ROOT = re.compile(r"\A<template[^>]*>|</template>\Z")


def fragment_markdown(html: str, base: str) -> str:
    """Convert a piece of HTML, such as a feed's entry. Its images keep their addresses."""
    if "<" not in html and "&" not in html:
        return html.strip()
    tree = LexborHTMLParser(flattened(html) if is_unwieldy(html) else html)
    spell_out(tree, base, image_links=True)
    return to_markdown(tree.body.html or "") if tree.body else ""


def to_markdown(html: str) -> str:
    """Convert HTML to Markdown. Text is not escaped, since a model reads it and no renderer does."""
    html = html.replace("\\", _BACKSLASH)
    result = html_to_markdown.convert(html, _OPTIONS)
    if result.warnings:  # it has skipped what lies too deep
        result = html_to_markdown.convert(flattened(html), _OPTIONS)
    text = _ESCAPE.sub("", result.content or "").replace(_BACKSLASH, "\\")
    text = text.replace("\xa0", " ").replace("\xad", "")
    text = "\n".join(line.rstrip() for line in text.split("\n"))
    return re.sub(r"\n{4,}", "\n\n", text).strip()  # two blank lines can be part of some code


def spell_out(tree: LexborHTMLParser, base: str, *, image_links: bool = False) -> None:
    """Rewrite the tree so that a converter loses nothing: controls, labels and frames become text."""
    _keep_what_is_rendered(tree)
    _links(tree, base)
    _embeds(tree, base)
    for node in _inside_out(tree, "img"):
        _image(tree, node, base if image_links else None)
    for node in _inside_out(tree, "svg"):
        _drawing(tree, node)
    for node in _inside_out(tree, "input, select, textarea, progress, meter"):
        _replace(tree, node, f" {_control_text(node)} ")
    for node in _inside_out(tree, ", ".join(f"[{name}]" for name in _LABELS)):
        _label(node)
    _tidy(tree)
    _separate_words(tree)
    _undo_layout_tables(tree)


def _keep_what_is_rendered(tree: LexborHTMLParser) -> None:
    for node in tree.css("template[shadowrootmode]"):
        shadow = tree.create_node("div")
        shadow.inner_html = _SHADOW_ROOT.sub("", node.html or "")
        node.replace_with(shadow, move=True)
    for node in _inside_out(tree, _UNSEEN):
        node.decompose()
    # The content of these is meant for a reader that, like this one, cannot run or play them.
    for node in _inside_out(tree, "noscript, object, video, audio, canvas"):
        node.insert_after(_retagged(tree, node, "span"), move=True)


def _tidy(tree: LexborHTMLParser) -> None:
    for node in tree.css("button[disabled]"):
        if _words(node):
            node.insert_child(" (disabled)")
    for node in tree.css("a[href]"):
        if not _words(node):
            node.insert_child("link")
    for node in _inside_out(tree, "ul > li"):
        if not _words(node):
            node.decompose()


def _inside_out(tree: LexborHTMLParser, selector: str) -> list[LexborNode]:
    """Matches, each once and before its ancestors, so that replacing one leaves the rest in the tree."""
    return tree.css(f":is({selector})")[::-1]


def _words(node: LexborNode) -> str:
    return " ".join(node.text().split())


def _retagged(tree: LexborHTMLParser, node: LexborNode, tag: str) -> LexborNode:
    """A new element that has taken over the node's children."""
    new = tree.create_node(tag)
    while (child := node.first_child) is not None:
        new.insert_child(child, move=True)
    return new


def _replace(tree: LexborHTMLParser, node: LexborNode, content: LexborNode | str) -> None:
    """What stands in for a hidden element is hidden too."""
    if isinstance(content, str):
        text, content = content, tree.create_node("span")
        content.insert_child(text)
    for name in ("hidden", "style", "id", "class"):
        if name in node.attrs:
            content.attrs[name] = node.attrs.sget(name)
    node.replace_with(content, move=True)


def _link(tree: LexborHTMLParser, text: str, target: str) -> LexborNode:
    link = tree.create_node("a")
    link.attrs["href"] = target
    link.insert_child(text)
    return link


def _links(tree: LexborHTMLParser, base: str) -> None:
    for node in tree.css("area[href]"):
        node.replace_with(_link(tree, node.attrs.sget("alt"), node.attrs.sget("href")), move=True)
    links = []
    for node in tree.css("a[href]"):
        reference = node.attrs.sget("href").strip()
        # A jump within the page leads to nothing new, unlike a route such as #/orders.
        in_page = reference.startswith("#") and not reference.startswith(("#/", "#!/"))
        links.append((node, "" if in_page else link_target(reference, base), bool(_words(node))))
    worded = {target for _, target, has_words in links if has_words}
    for node, target, has_words in links:
        # A picture often repeats the link of the title beside it.
        if target and (has_words or target not in worded):
            node.attrs["href"] = target
        else:
            del node.attrs["href"]


def _embeds(tree: LexborHTMLParser, base: str) -> None:
    for node in _inside_out(tree, _EMBEDS):
        reference = node.attrs.sget("src") or node.attrs.sget("data") or node.attrs.sget("data-src")
        holder = tree.create_node("span")
        if reference and (target := link_target(reference, base)):
            name = node.attrs.sget("title") or node.attrs.sget("name")
            holder.insert_child(_link(tree, f"{node.tag}: {name}" if name else f"{node.tag}", target))
        if inline := node.attrs.sget("srcdoc"):
            holder.insert_child(f" {fragment_markdown(inline, base)} ")
        if node.tag == "frame" and tree.root:  # a page of frames has no body
            tree.root.insert_child(holder, move=True)
            node.decompose()
        else:
            _replace(tree, node, holder)


def _image(tree: LexborHTMLParser, node: LexborNode, base: str | None) -> None:
    attributes, parent = node.attrs, node.parent
    names = (attributes.sget(name).strip() for name in ("alt", "aria-label", "title"))
    name = "; ".join(dict.fromkeys(filter(None, names)))
    source = attributes.sget("src")
    if not name and parent and parent.tag == "td" and "alt" not in attributes and source[:5] != "data:":
        name = source.partition("?")[0].rpartition("/")[2]  # such as red.png in a table of services
    target = link_target(source, base) if base and source else ""
    if target and not (parent and parent.tag == "a"):
        _replace(tree, node, _link(tree, f"image: {name}" if name else "image", target))
    else:
        _replace(tree, node, f" (image: {name}) " if name else " ")


def _drawing(tree: LexborHTMLParser, node: LexborNode) -> None:
    holder = tree.create_node("span")
    text = " ".join(node.text(separator=" ").split()) or node.attrs.sget("aria-label")
    holder.insert_child(f" {text} ")
    for link in node.css("a[href]"):
        holder.insert_child(_link(tree, _words(link), link.attrs.sget("href")))
    _replace(tree, node, holder)


def _control_text(node: LexborNode) -> str:
    attributes = node.attrs
    kind, value = attributes.sget("type").lower(), attributes.sget("value")
    if node.tag == "select":
        text = " / ".join(filter(None, map(_option_text, node.css("optgroup, option"))))
    elif node.tag in ("progress", "meter"):
        text = f"{_words(node)} {value} of {attributes.sget('max') or 1}".strip() if value else _words(node)
    elif kind in ("checkbox", "radio"):
        text = "x" if "checked" in attributes else " "
    elif kind == "image":
        text = attributes.sget("alt")
    else:
        text = ("" if kind == "password" else value) or node.text().strip() or attributes.sget("placeholder")
    label = attributes.sget("aria-label") or attributes.sget("title")
    shown = [label if label != text else "", f"[{text}]" if text else ""]
    return " ".join([*shown, "(disabled)" if text and "disabled" in attributes else ""])


def _option_text(node: LexborNode) -> str:
    text = node.attrs.sget("label") if node.tag == "optgroup" else _words(node) or node.attrs.sget("label")
    states = [f"({state})" for state in ("selected", "disabled") if state in node.attrs]
    return " ".join([text, *states]) if text else ""


def _label(node: LexborNode) -> None:
    """Add what only a tooltip or a screen reader would tell."""
    attributes = node.attrs
    label = " ".join(next(filter(None, map(attributes.sget, _LABELS)), "").split())
    if "title" in attributes:
        del attributes["title"]  # the converter would write it beside the URL
    if not label or node.tag in _LANDMARKS:
        return
    text = _words(node)
    if label.lower() in text.lower() or len(text) > _LABELLED_CHARS:
        return
    if node.tag == "a" and _WORD.search(text) and text.lower() in label.lower():
        return  # such as "Permalink to" and the title again
    if node.tag == "tr" and (cells := node.css("td, th")):
        node = cells[-1]
    node.insert_child(f" ({label}) " if text else f" {label} ")


def _separate_words(tree: LexborHTMLParser) -> None:
    """Style sheets keep neighbours apart that would otherwise read as one word, or as another number."""
    inline = "span, a, b, strong, i, em, small, label, time, font"
    for node in tree.css(f":is({inline}, sup):not(pre *, code *)"):
        before = node.prev
        if before is None or (node.tag != "sup" and not before.is_element_node):
            continue
        first, last = node.text()[:1], before.text()[-1:]
        if first.isalnum() and last.isalnum():
            node.insert_before("^" if node.tag == "sup" else " ")


def _undo_layout_tables(tree: LexborHTMLParser) -> None:
    """A Markdown cell is one line, which cannot hold a table, a heading or code."""
    for table in tree.css("table"):
        if table.attrs.sget("role") != "presentation" and not table.css_first("td :is(table, h1, h2, pre)"):
            continue
        block = tree.create_node("div")
        for group in list(table.iter()):
            for row in list(group.iter()) if group.tag in ("thead", "tbody", "tfoot") else [group]:
                for cell in list(row.iter()):
                    if cell.tag in ("td", "th"):
                        cell.insert_before(" ")
                        cell.unwrap(delete_empty=True)
                block.insert_child(_retagged(tree, row, "div"), move=True)
        _replace(tree, table, block)
