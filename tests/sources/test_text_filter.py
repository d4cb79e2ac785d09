import random

import pytest

from warmcron.sources.text_filter import TextFilter, compiled

ODD_CASES = ["D\u0130sk", "d\u0131sk", "di\u017fk", "dis\u212a"]
PIECES = ["disk", "DISK", "di", "sk", "full", "time out", "é", " ", "\n", "\r", *ODD_CASES]


@pytest.mark.parametrize(
    "match", ["disk", "(?i)Disk", "disk|full|time out", "(?i)FULL|sk", "^disk", "disk|", None]
)
@pytest.mark.parametrize("separator", ["\n", "\r"])
def test_a_search_of_many_lines_finds_what_a_search_of_each_would(match, separator):
    text_filter, chance = TextFilter(str, compiled(match)), random.Random(1)
    for _ in range(300):
        text = "".join(chance.choices(PIECES, k=chance.randrange(12)))
        each = [line for line in text.split(separator) if text_filter.passes(line)]
        assert list(text_filter.lines_of(text, separator)) == each
