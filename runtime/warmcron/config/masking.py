"""Blots secrets out of text."""

import json
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus

from warmcron.config.secrets import url_secrets

MASK = "[secret]"
# Masking anything shorter would blot out ordinary words and numbers.
SHORTEST_SECRET = 6
# In a URL that is known to be secret, any long part is masked.
_LONG_PART = re.compile(r".{16,}|(?=.*\d).{10,}")


class Masker:
    """Replaces secrets in text, in each spelling that a log line, a URL or a JSON document gives them."""

    def __init__(self, values: Iterable[str]) -> None:
        whole = {value.strip() for value in values}
        # A token is shown without its "Bearer", and a private key indented or one line at a time.
        words = {word for value in whole for word in value.split() if _LONG_PART.fullmatch(word)}
        secrets = whole.union(words, *(url_secrets(value, _LONG_PART) for value in whole))
        spellings = {
            spelling
            for secret in secrets
            if len(secret) >= SHORTEST_SECRET
            for spelling in _spellings(secret)
        }
        self._spellings = sorted(spellings, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        # Substring search is many times faster than one large pattern, and most text holds no secret.
        spans = sorted(span for spelling in self._spellings for span in _spans(spelling, text))
        pieces = []
        shown_from = 0
        for start, end in spans:
            if start >= shown_from:  # secrets that overlap share one mask
                pieces += [text[shown_from:start], MASK]
            shown_from = max(shown_from, end)
        return "".join([*pieces, text[shown_from:]])


def _spans(spelling: str, text: str) -> Iterator[tuple[int, int]]:
    end = 0
    while (start := text.find(spelling, end)) >= 0:
        end = start + len(spelling)
        yield start, end


def _spellings(secret: str) -> set[str]:
    raw = secret.encode(errors="surrogateescape")
    in_json = {json.dumps(secret, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)}
    slashes_escaped = {spelling.replace("/", r"\/") for spelling in in_json}
    return {secret, quote(raw), quote(raw, safe=""), quote_plus(raw), *in_json, *slashes_escaped}
