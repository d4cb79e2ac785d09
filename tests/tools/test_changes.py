import io
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from warmcron.tools.changes import compare

LINES = st.lists(st.sampled_from(["a", "b", "c", "café", "", "+ a"]), max_size=30)


def compared(lines, earlier=b""):
    return compare(io.BytesIO("".join(f"{line}\n" for line in lines).encode()), earlier, str)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(LINES, LINES)
def test_the_news_is_exactly_the_lines_that_the_earlier_output_cannot_account_for(before, after):
    changes = compared(after, compared(before).hashes)
    new = [line[2:] for line in changes.news.split("\n") if line.startswith("+ ")]
    assert Counter(new) == Counter(after) - Counter(before)
    assert (changes.added, changes.removed) == (len(new), (Counter(before) - Counter(after)).total())
    assert changes.whole.split("\n")[:-1] == after
