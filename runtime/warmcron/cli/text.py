"""Values as text for a terminal."""

import re
from datetime import datetime

# Control characters, line separators, lone surrogates, and the marks that reverse the order of text.
_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def harmless(text: str) -> str:
    """Escape each character that could steer a terminal, line ends included."""
    return _CONTROL_CHARACTERS.sub(lambda found: ascii(found[0])[1:-1], text)


def harmless_lines(text: str) -> str:
    """Escape each character that could steer a terminal, but keep line ends and expand tabs."""
    return harmless_layout(text.expandtabs(4))


def harmless_layout(text: str) -> str:
    """Escape each character that could steer a terminal, but keep line ends and tabs."""
    return re.sub(r"[^\t\n]+", lambda found: harmless(found[0]), text.replace("\r\n", "\n"))


def local(moment: datetime, pattern: str = "%Y-%m-%d %H:%M") -> str:
    return moment.astimezone().strftime(pattern)
