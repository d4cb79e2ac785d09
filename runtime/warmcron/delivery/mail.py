"""Gives a mail its two forms: the report as it was written, and the same rendered from Markdown."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from apprise.conversion import convert_between
from apprise.plugins.email import base

from warmcron.delivery.markup import as_html

# Many mail programs drop a style sheet, so each tag carries its own style.
_STYLES = {
    "<table": "border-collapse: collapse",
    "<th ": "border-bottom: 2px solid #999; padding: 4px 12px",
    "<td ": "border-bottom: 1px solid #ccc; padding: 4px 12px",
    "<pre": "white-space: pre-wrap",
}
_BODY = '<body dir="auto" style="font-family: sans-serif; line-height: 1.45">'

_as_written: ContextVar[str | None] = ContextVar("as_written", default=None)


@contextmanager
def rendered(text: str) -> Iterator[str]:
    """Yield a report's HTML. A mail that this thread sends within the block has `text` as its plain part."""
    html = as_html(text)
    for tag, style in _STYLES.items():
        html = html.replace(tag, f'{tag.strip()} style="{style}" ')
    token = _as_written.set(text)
    try:
        yield f"<!DOCTYPE html>\n<html>{_BODY}\n{html}</body></html>"
    finally:
        _as_written.reset(token)


def _plain_part(source: str, target: str, html: str) -> str:
    return _as_written.get() or convert_between(source, target, html)  # type: ignore[no-untyped-call]


# Apprise takes one body, and works the plain part out of the HTML, which loses links and layout.
vars(base)["convert_between"] = _plain_part
