"""Blots secrets out of text."""

import html
import json
import re
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import takewhile
from operator import eq
from urllib.parse import quote, quote_plus

from warmcron.config.secrets import url_secrets

MASK = "[secret]"
# Masking anything shorter would blot out ordinary words and numbers.
SHORTEST_SECRET = 6
CUT = re.compile(r"\[\.\.\. (?:[\d,]+ bytes )?cut \.\.\.\]")
# In a URL that is known to be secret, any long part is masked.
_LONG_PART = re.compile(r".{16,}|(?=.*\d).{10,}")
# What wraps, indents or escapes encoded text.
_ESCAPED_GAPS, _PLAIN_GAPS = ("\\n", "\\r"), "\\\n\r "
_GAP = f"(?:{'|'.join(map(re.escape, (*_ESCAPED_GAPS, *_PLAIN_GAPS)))}){{0,40}}"
_BASE64_DIGIT = r"(?:%2[BF]|[A-Za-z0-9+/_-])"
# Beside a cut, this much of either end of a secret is masked, and this much of its middle.
_SHORTEST_END, _SHORTEST_MIDDLE = 4, 16

Span = tuple[int, int]


def cut_mark(size: int | None = None) -> str:
    """Stands where text was cut in mid-line. A Masker hides what the cut has left of a secret."""
    return "[... cut ...]" if size is None else f"[... {size:,} bytes cut ...]"


class Masker:
    """Replaces secrets in text, in each spelling that a log, a URL, a document or an encoder gives them."""

    def __init__(self, values: Iterable[str]) -> None:
        self.values = whole = {value.strip() for value in values}
        # A token is shown without its "Bearer", and a private key indented or one line at a time.
        words = {word for value in whole for word in value.split() if _LONG_PART.fullmatch(word)}
        parts = whole.union(words, *(url_secrets(value, _LONG_PART) for value in whole))
        secrets = [part for part in parts if len(part) >= SHORTEST_SECRET]
        self._spellings = {spelling for secret in secrets for spelling in _spellings(secret)}
        self._punctuated = [secret for secret in secrets if not secret.isalnum()]
        self._encoded = {form for secret in secrets for form in _encoded_forms(secret)}

    def __call__(self, text: str) -> str:
        pieces = []
        shown_from = 0
        for start, end in self.spans(text):
            if start >= shown_from:  # secrets that overlap share one mask
                pieces += [text[shown_from:start], MASK]
            shown_from = max(shown_from, end)
        return "".join([*pieces, text[shown_from:]])

    def spans(self, text: str) -> list[Span]:
        """Where the secrets are, in order. Spans may overlap."""
        spans = [match.span() for pattern in self._patterns(text) for match in re.finditer(pattern, text)]
        for cut in CUT.finditer(text):
            spans += self._remains(text, *cut.span())
        # Text is masked more than once on its way, and "secret" is a common password.
        return sorted(span for span in spans if text[span[0] - 1 : span[1] + 1] != MASK)

    def _patterns(self, text: str) -> Iterator[str]:
        """A pattern for each form of a secret that the text holds, as it is or with characters strewn in."""
        # Substring search is many times faster than one large pattern, and most text holds no secret.
        yield from (re.escape(spelling) for spelling in self._spellings if spelling in text)
        if "\\" in text:  # Markdown and shells put a backslash before punctuation
            plain = text.replace("\\", "")
            for secret in self._punctuated:
                if secret.replace("\\", "") in plain:
                    yield r"\\?".join(map(re.escape, secret))
        packed = _without_gaps(text) if self._encoded else ""
        for form, shares_first, shares_last in self._encoded:
            if form in packed:
                before = f"(?:{_BASE64_DIGIT}{_GAP})?" if shares_first else ""
                after = f"(?:{_GAP}{_BASE64_DIGIT})?" if shares_last else ""
                yield before + _GAP.join(map(re.escape, form)) + after

    def _remains(self, text: str, start: int, end: int) -> Iterator[Span]:
        """The parts of secrets that touch the cut mark at `start:end`."""
        for spelling, at in self._fragments.get(text[max(0, start - _SHORTEST_END) : start], ()):
            head = spelling[: at + _SHORTEST_END]
            if size := _shared(head[::-1], text[max(0, start - len(head)) : start][::-1]):
                yield start - size, start
        for spelling, at in self._fragments.get(text[end : end + _SHORTEST_END], ()):
            if size := _shared(spelling[at:], text[end : end + len(spelling)]):
                yield end, end + size

    @cached_property
    def _fragments(self) -> dict[str, list[tuple[str, int]]]:
        places = defaultdict(list)
        for spelling in self._spellings.union(form for form, _, _ in self._encoded):
            for at in range(len(spelling) - _SHORTEST_END + 1):
                places[spelling[at : at + _SHORTEST_END]].append((spelling, at))
        return places


def _without_gaps(text: str) -> str:
    """A text as it is searched for encoded forms, which are ASCII. Bytes are the quickest to delete from."""
    data = text.encode("ascii", "replace")
    for escape in _ESCAPED_GAPS if "\\" in text else ():
        data = data.replace(escape.encode(), b"")
    return data.translate(None, _PLAIN_GAPS.encode()).decode()


def _shared(part: str, text: str) -> int:
    """How much of the part the text starts with, or 0 if that could be chance."""
    size = sum(takewhile(bool, map(eq, part, text, strict=False)))
    return size if size >= min(len(part), _SHORTEST_MIDDLE) else 0


def _spellings(secret: str) -> set[str]:
    raw = secret.encode(errors="surrogateescape")
    in_url = {quote(raw), quote(raw, safe=""), quote_plus(raw)}
    # .NET writes its escapes in lower case.
    in_url |= {re.sub("%..", lambda escape: escape[0].lower(), each) for each in in_url}
    in_json = {json.dumps(secret, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)}
    slashes_escaped = {spelling.replace("/", r"\/") for spelling in in_json}
    in_html = {
        html.escape(secret, quote=False).replace('"', double).replace("'", single)
        for double in ('"', "&quot;", "&#34;")
        for single in ("'", "&#x27;", "&#39;", "&#039;")
    }
    return {secret, *in_url, *in_json, *slashes_escaped, *in_html}


def _encoded_forms(secret: str) -> Iterator[tuple[str, bool, bool]]:
    """The digits that the secret alone decides, and whether the digits before and after hold bits of it."""
    raw = secret.encode(errors="surrogateescape")
    yield raw.hex(), False, False
    yield raw.hex().upper(), False, False
    for offset in range(3):  # Base64 takes three bytes at a time, and the secret may start at any of them
        first, first_bits = divmod(8 * offset, 6)
        last, last_bits = divmod(8 * (offset + len(raw)), 6)
        digits = b64encode(bytes(offset) + raw).decode()[first + bool(first_bits) : last]
        for form in (digits, digits.replace("+", "-").replace("/", "_"), quote(digits, safe="")):
            yield form, bool(first_bits), bool(last_bits)
