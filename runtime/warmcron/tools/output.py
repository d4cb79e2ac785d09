"""Bounding what a tool prints, without cutting a secret in two."""

import re
from collections.abc import Collection

# Protects the daemon's memory and the journal from a tool that prints without end.
OUTPUT_BYTES = 1_000_000
# Sources gather this much, so that `capped` sees the whole of a secret that lies across its cut.
GATHER_BYTES = OUTPUT_BYTES + 100_000
# What a tool that cuts its own output keeps, so that its notes fit too.
CONTENT_BYTES = OUTPUT_BYTES - 2000
# How far a cut steps back to reach a space, which keeps an encoded form of a secret whole too.
_WORD_BYTES = 1000


def capped(text: str, secrets: Collection[str], limit: int = OUTPUT_BYTES) -> str:
    """`text` as valid Unicode of about `limit` bytes at most. Half a secret could not be masked later."""
    data = _encoded(text)
    if len(data) <= limit:
        return data.decode()
    cut = limit
    if word := re.search(rb"\s\S*\Z", data[max(0, cut - _WORD_BYTES) : cut]):
        cut -= len(word[0])
    values = [_encoded(secret) for secret in secrets if secret]
    while starts := [start for value in values if (start := _start_across(data, cut, value)) >= 0]:
        cut = min(starts)
    return f"{data[:cut].decode(errors='ignore')}\n[The output is cut here: it is over {limit:,} bytes.]"


def _start_across(data: bytes, cut: int, value: bytes) -> int:
    return data.find(value, max(0, cut - len(value) + 1), cut + len(value) - 1)


def _encoded(text: str) -> bytes:
    # Databases refuse NUL and lone surrogates in text.
    return text.replace("\0", "\ufffd").encode(errors="replace")
