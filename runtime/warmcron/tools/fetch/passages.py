"""Finds the passages around a text in a document."""

import re

_CONTEXT_CHARS = 400
# A passage grows by up to this much to end between words, which keeps a URL whole and a secret maskable.
_WORD_CHARS = 2000
_BOUNDARY = re.compile(r"""[\s"<>]""")


def passages(document: str, wanted: str) -> str:
    """Every passage that holds `wanted`, in any case and spacing, or "" if there is none."""
    pattern = re.compile(r"\s+".join(map(re.escape, wanted.split())), re.IGNORECASE)
    spans: list[list[int]] = []
    count = 0
    for match in pattern.finditer(document):
        count += 1
        start, end = max(0, match.start() - _CONTEXT_CHARS), match.end() + _CONTEXT_CHARS
        if spans and start <= spans[-1][1]:
            spans[-1][1] = end
        else:
            spans.append([start, end])
    if not spans:
        return ""
    heading = f"[Found {count:,} time(s) in {len(document):,} characters. The rest is left out.]"
    return heading + "\n" + "\n[…]\n".join(_whole_words(document, start, end) for start, end in spans)


def _whole_words(document: str, start: int, end: int) -> str:
    before = document[max(0, start - _WORD_CHARS) : start][::-1]
    after = document[end : end + _WORD_CHARS]
    return document[start - _word_length(before) : end + _word_length(after)].strip()


def _word_length(text: str) -> int:
    found = _BOUNDARY.search(text)
    return found.start() if found else len(text)
