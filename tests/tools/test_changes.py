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
def test_the_news_has_every_line_that_the_earlier_output_cannot_account_for(before, after):
    changes = compared(after, compared(["first", *before]).hashes)
    new = [line[2:] for line in changes.news.split("\n") if line.startswith("+ ")]
    assert Counter(after) >= Counter(new) >= Counter(after) - Counter(before)
    assert (changes.added, changes.removed) == (len(new), 1 + len(before) - len(after) + len(new))
    assert changes.whole.split("\n")[:-1] == after


@settings(derandomize=True, max_examples=200, deadline=None)
@given(LINES, LINES, LINES)
def test_lines_that_are_put_in_at_one_place_are_all_the_news(start, added, end):
    changes = compared(["first", *start, *added, *end], compared(["first", *start, *end]).hashes)
    assert (changes.added, changes.removed) == (len(added), 0)


def test_a_secret_is_masked_wherever_it_lies_in_an_endless_line():
    text = b"x" * 1_999_995 + b"hunter-two" + b"y" * 400_000
    seen = compare(io.BytesIO(text), b"", lambda block: block.replace("hunter-two", "[secret]")).whole
    assert ("[secret]" in seen, "hunter" in seen) == (True, False)
