import io
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from warmcron.sources.diff import compare
from warmcron.sources.seen import Seen
from warmcron.sources.text_filter import TextFilter

LINES = st.lists(st.sampled_from(["a", "b", "c", "café", "", "+ a"]), max_size=30)
PLAIN = TextFilter(str)


def compared(*versions):
    """How the last version differs from the one before it. Each is bytes, or a list of lines."""
    seen = Seen()
    for each in versions:
        text = each if isinstance(each, bytes) else "".join(f"{line}\n" for line in each).encode()
        changes = compare(io.BytesIO(text), seen, PLAIN)
        seen = Seen.decoded(changes.seen.encoded())
    return changes


@settings(derandomize=True, max_examples=200, deadline=None)
@given(LINES, LINES)
def test_the_diff_has_every_line_that_the_earlier_text_cannot_account_for(before, after):
    changes = compared(["first", *before], after)
    new = [line[2:] for line in changes.diff.split("\n") if line.startswith("+ ")]
    assert Counter(after) >= Counter(new) >= Counter(after) - Counter(before)
    assert (changes.added, changes.removed) == (len(new), 1 + len(before) - len(after) + len(new))
    assert changes.whole.split("\n")[:-1] == after


@settings(derandomize=True, max_examples=200, deadline=None)
@given(*[st.lists(st.sampled_from("abcdefg"), min_size=1, max_size=10)] * 2)
def test_the_old_lines_less_those_gone_and_with_the_new_are_the_new_text(before, after):
    lines = compared(before, after).diff.splitlines()
    gone, new = (Counter(line[2:] for line in lines if line[0] == sign) for sign in "-+")
    assert Counter(before) + new - gone == Counter(after)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(LINES, LINES, LINES)
def test_lines_that_are_put_in_at_one_place_are_all_the_news(start, added, end):
    changes = compared(["first", *start, *end], ["first", *start, *added, *end])
    assert (changes.added, changes.removed) == (len(added), 0)


def test_a_change_comes_with_its_heading_its_neighbours_and_what_it_replaced():
    def page(price):
        return ["# Shop", "## Kettle", "Steel", "", "1.7 l", "", "White", "", price, "", "In stock", "Footer"]

    assert compared(page("49 EUR"), page("39 EUR")).diff.splitlines() == [
        "  ...",
        "  ## Kettle",
        "  1.7 l",
        "  White",
        "- 49 EUR",
        "+ 39 EUR",
        "  In stock",
    ]


def test_what_a_list_gains_at_either_end_comes_alone():
    assert compared("bcd", "abcd").diff == "+ a\n"
    assert compared("bcd", "bcde").diff == "+ e\n"


def test_of_many_lines_that_are_gone_the_first_are_shown_and_the_rest_counted():
    lines = compared(["top", *range(100), "end"], ["top", "end"]).diff.splitlines()
    assert lines[-3:] == ["- 9", "- (90 lines are gone here too)", "  end"]


def test_other_line_ends_or_another_encoding_are_no_change():
    for text in ("é\r\nb\r\n".encode(), "é\nb".encode("utf-16"), "é\rb\r".encode("utf-8-sig")):
        assert compared(["é", "b"], text).diff == ""


def test_a_secret_is_masked_wherever_it_lies_in_an_endless_line():
    text = b"x" * 1_999_995 + b"hunter-two" + b"y" * 400_000
    seen = compare(
        io.BytesIO(text), Seen(), TextFilter(lambda block: block.replace("hunter-two", "[secret]"))
    ).whole
    assert ("[secret]" in seen, "hunter" in seen) == (True, False)


def test_a_line_in_windows_1252_after_a_megabyte_of_ascii_is_read_right():
    old = b"".join(b"ERROR %d the payment service did not answer\n" % n for n in range(30_000))
    new = old + "ERROR Müller owes 5 € for the café\n".encode("cp1252")
    assert compared(old, new).diff == "+ ERROR Müller owes 5 € for the café\n"
