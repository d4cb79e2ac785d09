"""Whatever people type into a config or a skill is read, or refused in our own words."""

import json
import shlex
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from hypothesis import assume, given
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from tests.parsers.support import pieces, seeded
from warmcron.config import inputs, parameters, placeholders
from warmcron.config.cron import normal_cron
from warmcron.config.durations import format_duration, parse_duration
from warmcron.config.masking import MASK, Masker
from warmcron.config.schedule import Schedule
from warmcron.config.sources import Source
from warmcron.config.values import Conflict, Dollars
from warmcron.config.variables import expand
from warmcron.delivery import targets
from warmcron.errors import WarmcronError
from warmcron.tools import front_matter, hosts, shell
from warmcron.tools.media.job import Wanted

DOLLARS = TypeAdapter(Dollars)
URL = (
    "https://",
    "file://",
    "slack://",
    "example.org",
    "/",
    "..",
    "?",
    "#",
    "@",
    ":",
    "80",
    "[",
    "]",
    "::1",
    "a",
)


def refusal_or(parse, text):
    """Our refusals are sentences. Python's own, such as int()'s, have no full stop."""
    try:
        return parse(text)
    except ValidationError as error:
        message = error.errors()[0]["msg"]
    except ValueError as error:
        message = str(error)
    assert message.endswith((".", "?")), message
    return None


@seeded
@given(pieces("1", "0", ".5", "h", "ms", "M", " days", ",", " and ", "-", most=6))
def test_a_duration_is_refused_or_reads_back(text):
    if (duration := refusal_or(parse_duration, text)) is not None:
        assert parse_duration(format_duration(duration)) == duration


@seeded
@given(pieces("1", "000", ".", ",", "_", "$", "usd", "e", "999", "-", most=6))
def test_an_amount_is_refused_or_reads_back(text):
    if (amount := refusal_or(DOLLARS.validate_python, text)) is not None:
        assert DOLLARS.validate_python(str(amount)) == amount


FIELD = st.just("*") | pieces(
    "*", "0", "1", "31", "/", "-", ",", "L", "#", "W", "fri", "sunday", "feb", most=3
)


@seeded
@given(st.lists(FIELD, min_size=5, max_size=5).map(" ".join))
def test_a_cron_expression_is_refused_or_has_one_normal_form(text):
    if normal := refusal_or(normal_cron, text):
        assert normal_cron(normal) == normal


@seeded
@given(pieces("{", "}", "{a}", "{b}", "$", "%", "@", "a"))
def test_a_command_without_values_is_as_it_was_written(argument):
    assert parameters.fill(parameters.parse([argument], ["a"])[0], {}) == argument


@seeded
@given(pieces(*URL, "&", "=", "{x}", "${KEY}", most=5))
def test_an_input_stays_one_value_in_a_url(value):
    written = Schedule.model_construct(
        sources=(
            Source(url="https://{x}.example.org/a/{x}/b?q={x}&r=1"),
            Source(url="https://example.org/a/{x}/b?q={x}"),
        ),
        workspace=Path("/"),
    )
    for source in written.sources:
        with suppress(Conflict):
            one = written.model_copy(update={"sources": (source,)})
            (filled,) = placeholders.filled(one, {"x": value}, Path("/"), {})["sources"]
            url = urlsplit(expand(filled.url, {}))
            assert url.hostname.endswith("example.org")
            assert (url.path.count("/"), url.fragment) == (3, "")
            assert url.query.count("&") == source.url.count("&")


@seeded
@given(
    pieces("[", "]", "{", "}", '"', '"a":', "1", "e999", "NaN", "null", "true", ",", '"\\ud800"', most=6),
    st.sampled_from(["", True, 1, 1.5, [], {}]),
)
def test_an_input_is_refused_or_can_be_stored(text, default):
    with suppress(inputs.InputError):
        checked = inputs.overrides({"x": text}, {"x": default})
        assert json.loads(inputs.as_json(checked).encode()) == checked


YAML = (
    "name: ",
    "\nother: ",
    "\n- ",
    "\n  ",
    "a",
    ": ",
    "? ",
    "[",
    "]",
    "{",
    "}",
    "'",
    '"',
    "|",
    "&a ",
    "*a",
)


@seeded
@given(pieces(*YAML, "!!int ", "!", "#", "<<: ", '"\\U', "FFFFFFFF", "\n---\n", "%YAML ", "\n%"))
def test_front_matter_is_refused_or_has_only_text(head):
    with suppress(front_matter.Unreadable):
        document = front_matter.parse(f"---\n{head}\n---\nThe body.")
        assert document.body.endswith("The body.")
        for value in document.fields.values():
            assert all(isinstance(each, str) for each in value)


@seeded
@given(pieces(*URL, "Tok3n" * 4, '"', "&", "é", most=6), pieces(*URL, MASK, "[... cut ...]", most=4))
def test_no_secret_is_left_in_masked_text(secret, around):
    assume(len(secret.strip()) >= 6)
    masked = Masker([secret])(f"{around}{secret}{around}{json.dumps(secret)}")
    assert secret.strip() not in masked.replace(MASK, "\1")


@seeded
@given(pieces(*URL, "*", ".", "*.", "ß", "。", "xn--", most=5), pieces(*URL, "*", ".", "ß", "。", most=4))
def test_only_a_name_that_is_listed_is_reached_at_a_private_address(entry, host):
    hosts.hosts_named(entry, host)
    if hosts.is_entry(entry) and hosts.reach_of(host, 80, [entry]) is hosts.Reach.ANY:
        assert "*" not in entry


@seeded
@given(pieces(*URL, "${KEY}", "${NONE}", "%00", "%ff", "mailto://", "json://", most=7))
def test_a_target_is_refused_or_has_a_channel_and_its_label_no_password(target):
    assert "hunter" not in targets.label(f"https://me:hunter{target}@example.org")
    with suppress(WarmcronError):
        assert targets.address_of(target, {"KEY": "a"}).url.isprintable()


@seeded
@given(
    pieces("ls", " ", "'", '"', "*", "#", "{", "}", "[", "=", ";", "$", "\xa0", most=6),
    pieces(" ", "a", "'", '"', "#"),
)
def test_an_allowed_command_is_one_program(entry, rest):
    if not shell.entry_problem(entry) and (argv := shell.allowed_argv(f"ls{rest}", [entry])):
        assert argv[0] == shlex.split(entry)[0]


@seeded
@given(pieces("0", "1", "7", "-", "to", "..", ",", most=4), st.integers(1, 20))
def test_a_page_range_is_refused_or_lies_in_the_file(pages, total):
    with suppress(WarmcronError):
        span = Wanted(pages).span(total)
        assert 0 <= span.start < span.stop <= total
