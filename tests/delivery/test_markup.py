import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from selectolax.lexbor import LexborHTMLParser

from warmcron.delivery.markup import MAX_CHARS, as_html

INERT = {
    "html",
    "head",
    "body",
    "p",
    "br",
    "hr",
    "a",
    "em",
    "strong",
    "s",
    "code",
    "pre",
    "blockquote",
    "ul",
    "ol",
}
INERT |= {"li", "table", "thead", "tbody", "tr", "th", "td", *(f"h{level}" for level in range(1, 7))}
PIECES = [
    *("<script>x()</script>", "<img src=//a.example onerror=x()>", "<style>", "<!--", "&lt;", "&#60;"),
    *("![a](https://a.example/p.png)", "![<b>](x)", "[a](", "[", "]", "(", ")", "<", ">", '"', "'", "\\"),
    *(
        "javascript:x()",
        "JaVa&#115;cript:x()",
        "data:image/png;base64,AA",
        "file:///a",
        "//a.example",
        "/api",
    ),
    *("https://a.example/", ' "t" onclick="x()', "[a]: https://a.example", "cid:a", "\0"),
    *("\n", "\n\n", "```", "`", "*", "# ", "> ", "1. ", "|", "| a | b |\n|:-:|--:|\n", " "),
]


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_no_text_yields_anything_that_runs_or_loads(text):
    for node in LexborHTMLParser(as_html(text)).css("*"):
        assert node.tag in INERT
        assert node.attributes.keys() <= {"href", "rel", "align", "class", "start", "value"}
        assert re.match("https?://|mailto:", node.attributes.get("href", "mailto:"))


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("one\ntwo", "<p>one<br>\ntwo</p>\n"),
        ("a <b> & c_d_e, 2 * 3", "<p>a &lt;b&gt; &amp; c_d_e, 2 * 3</p>\n"),
        ("2*3*4 is *24*", "<p>2*3*4 is <em>24</em></p>\n"),
        (
            "1. a\n1. b\n3. c",
            '<ol>\n<li value="1">a</li>\n<li value="1">b</li>\n<li value="3">c</li>\n</ol>\n',
        ),
        ("![Sales](chart.png)", "<p>[image: Sales]</p>\n"),
        ("[rows](data.csv)", "<p><a>rows</a></p>\n"),
        ("[1]: https://example.com", "<p>[1]: https://example.com</p>\n"),
    ],
)
def test_plain_text_loses_nothing(text, html):
    assert as_html(text) == html


@pytest.mark.parametrize(
    "text",
    ["*" * (MAX_CHARS + 1), "[" * 20_000, "- " * 30 + "deep", "|a" * 400 + "\n" + "|-" * 400 + "\nx" * 400],
    ids=len,
)
def test_a_text_that_would_be_dear_to_render_is_shown_as_written(text):
    assert as_html(text) == f"<pre>{text}</pre>\n"


@pytest.mark.parametrize(
    ("row", "is_table"),
    [
        ("| `x|y` | kept |", False),
        ("x | y | kept", False),
        (r"| x\|y | kept |", True),
        ("| | kept | |", True),
    ],
)
def test_a_row_with_more_cells_than_its_table_has_columns_loses_none(row, is_table):
    html = as_html(f"| a | b |\r\n|---|---|\r\n{row}")
    assert ("kept" in html, "<table>" in html) == (True, is_table)


def test_a_cell_after_an_empty_one_is_not_lost_either():
    assert "kept" in as_html("| a | b |\n|---|---|\n| | x | kept |")
