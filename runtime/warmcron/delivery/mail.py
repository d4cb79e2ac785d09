"""Adapts Apprise's mail in two ways, for which it has no option.

It works the plain part out of the HTML, which loses links and layout, so it is given the report as written.
And it holds a message in memory ten times over, so it gets stand-ins for the files, which are streamed.
"""

import re
import secrets
import smtplib
from base64 import b64encode, encodebytes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from math import ceil
from typing import Any

from apprise.plugins.email import base
from apprise.plugins.email.smtp import AppriseSMTPController

from warmcron.delivery.attachments import Content
from warmcron.delivery.markup import as_html
from warmcron.store.records import ResultFile

# Many mail programs drop a style sheet, so each tag carries its own style.
_STYLES = {
    "<table": "border-collapse: collapse",
    "<th ": "border-bottom: 2px solid #999; padding: 4px 12px",
    "<td ": "border-bottom: 1px solid #ccc; padding: 4px 12px",
    "<pre": "white-space: pre-wrap",
}
_BODY = '<body dir="auto" style="font-family: sans-serif; line-height: 1.45">'
_LINE_BYTES, _LINE_CHARS = 57, 78  # a line of Base64, before and after, with its line end


@dataclass
class Mail:
    """A mail's text, and its files by the line of Base64 that stands in for each."""

    text: str
    content: Content
    files: dict[bytes, ResultFile] = field(default_factory=dict)
    is_streamed: bool = False  # its connection swaps each stand-in for its file

    def html(self) -> str:
        html = as_html(self.text)
        for tag, style in _STYLES.items():
            html = html.replace(tag, f'{tag.strip()} style="{style}" ')
        return f"<!DOCTYPE html>\n<html>{_BODY}\n{html}</body></html>"

    def stand_in(self, file: ResultFile) -> bytes:
        """Bytes to attach in a file's place."""
        token = secrets.token_bytes(_LINE_BYTES)
        self.files[b64encode(token) + b"\r\n"] = file
        return token

    @contextmanager
    def sending(self) -> Iterator[None]:
        """Apply this to whatever mail the thread sends within the block."""
        with _current.set(self):
            yield


_current: ContextVar[Mail] = ContextVar("mail")


def check_stand_ins() -> None:
    """Stop a mail whose stand-ins would go out as its files, as with an Apprise that connects another way."""
    if (mail := _current.get(None)) and mail.files and not mail.is_streamed:
        raise UnsupportedApprise


class UnsupportedApprise(Exception):
    """The installed Apprise does not send mail as this module expects."""


class _Streaming(AppriseSMTPController):
    def __enter__(self) -> Any:
        super().__enter__()
        smtp: Any = self._socket
        if (mail := _current.get()).files:
            smtp.mail, smtp.send = partial(_announce, smtp, mail), partial(_send, smtp, mail)
            mail.is_streamed = True
        return self


def _announce(smtp: smtplib.SMTP, mail: Mail, sender: str, options: Sequence[str]) -> tuple[int, bytes]:
    """Begin a message with its true size, so that a server can refuse it before the upload."""
    more = sum(ceil(each.size / _LINE_BYTES) * _LINE_CHARS for each in mail.files.values())
    sized = [re.sub(r"(?i)(?<=^size=)\d+", lambda size: str(int(size[0]) + more), each) for each in options]
    return type(smtp).mail(smtp, sender, sized)


def _send(smtp: smtplib.SMTP, mail: Mail, data: str | bytes) -> None:
    """Write a command, or a message with each file in the place of its stand-in."""
    send = partial(type(smtp).send, smtp)
    if isinstance(data, bytes):
        for line, file in mail.files.items():
            before, data = data.split(line)  # raises before a stand-in could go out as the file
            send(before)
            for chunk in mail.content(file):
                send(encodebytes(chunk).replace(b"\n", b"\r\n"))
    send(data)


vars(base).update(AppriseSMTPController=_Streaming, convert_between=lambda *_: _current.get().text)
