"""`inputs`, `for_each` and {NAME}, as a file gives them and as a run overrides them."""

import json
import os
import random
import subprocess
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

from warmcron.config.inputs import InputError, overrides
from warmcron.config.problems import ConfigError
from warmcron.config.secrets import secret_values
from warmcron.delivery.services import load
from warmcron.delivery.targets import folder_of
from warmcron.runs.definition import Catalog, Definition
from warmcron.runs.validation import load_catalog

PIECES = [*"abc123/\\.~- \n\t\0?#&=%@:,;'\"`$|é*", "..", "%2F", "%2e", "${HOME}", "{v}", "$(echo x)", "b.org"]


def given(folder, keys, value, **environ):
    folder.add(f'inputs.v = "ok"\n{keys}')
    config = folder.load(**environ)
    return config.with_inputs(config.schedule("job"), {"v": value})


def accepted(folder, keys, count=400):
    """Random values that the schedule takes, each with the schedule that it makes."""
    folder.add(f'inputs.v = "ok"\n{keys}')
    config, chance, found = folder.load(), random.Random(keys), []
    for _ in range(count):
        value = "".join(chance.choices(PIECES, k=chance.randrange(4)))
        try:
            found.append((value, config.with_inputs(config.schedule("job"), {"v": value})))
        except InputError as error:
            assert "the input v " in str(error)  # noqa: PT017
    assert len(found) > 5
    return config, found


def test_a_file_makes_a_schedule_for_each_member(folder):
    folder.add("""
        inputs = { days = 7 }
        for_each = ["acme", { name = "example.com", days = 30 }, { name = 42, tags = ["x"] }]
        sources = "https://example.org/{name}?days={days}"
    """)
    config = folder.load()
    assert [(each.id, each.fleet, each.member, each.sources[0].url) for each in config.named("job")] == [
        ("job.acme", "job", "acme", "https://example.org/acme?days=7"),
        ("job.example.com", "job", "example.com", "https://example.org/example.com?days=30"),
        ("job.42", "job", "42", "https://example.org/42?days=7"),
    ]
    assert config.schedule("job.acme").workspace == folder.root / "workspaces/job.acme"


@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ("for_each = []", "for_each: lists no member."),
        ('for_each = "a, b"', "for_each: must list names or tables"),
        ('[for_each]\nname = "a"', "for_each: must list names or tables"),
        ("for_each = [1]", "for_each[0]: must list names or tables"),
        ('for_each = ["a", { days = 1 }]', "for_each[1]: needs a name"),
        ('for_each = ["Acme Corp"]', "for_each[0]: a member's name is up to 64"),
        ('for_each = [".."]', "for_each[0]: a member's name is up to 64"),
        ('for_each = ["a", "b", "A"]', 'for_each[2]: the name "A" is taken'),
        ('inputs.days = 1\nfor_each = ["a", { name = "b", dayz = 2 }]', "for_each[1].dayz: is not among"),
        ('inputs = { "a b" = 1 }', "inputs.a b: an input's name is"),
        ("inputs.a = nan", "inputs.a: holds inf, nan"),
        (f'inputs.a = "{"x" * 32_000}"', "inputs: the inputs are 32,009 bytes"),
        (
            'inputs.who = "a"\ndeliver = "file://{woh}"',
            'deliver: there is no input named "woh". Did you mean',
        ),
        ('inputs.who = "a"\ngate = ["awk", "{print}"]', 'gate: there is no input named "print". Give it'),
        ('inputs.who = [1]\ngate = ["echo", "{who}"]', "gate: the input who is a list or a table"),
        ('inputs.who = "ls"\ngate = ["{who}"]', "gate: the input who cannot choose the program"),
        ('inputs.to = "https://a.org"\ndeliver = "{to}"', "deliver: the input to cannot start a target"),
        ('inputs.who = ".."\nworkspace = "w/{who}"', "workspace: the input who starts a name in a path"),
    ],
    ids=lambda text: text[:40],
)
def test_a_mistake_names_its_place_and_cause(folder, keys, error):
    folder.add(keys)
    (line,) = folder.errors()
    assert line.startswith(f"schedules/job.toml: {error}")


def test_a_mistake_of_many_members_is_told_once_with_the_first_of_them(folder):
    folder.add(f'for_each = [{{ name = "a", to = "x" }}, {str(list("bcdef"))[1:]}\ndeliver = "file://{{to}}"')
    (line,) = folder.errors()
    assert line.endswith('This affects "job.b".')
    folder.add(
        f'for_each = {list("abc")}\ntools = "nope"\n'
        'sources = "https://{name}.org"\noptions.fetch_hosts = "a.org"'
    )
    with pytest.raises(ConfigError) as raised:
        load_catalog(folder.path, {"TZ": "UTC"})
    assert [each.cause[-9:] for each in raised.value.problems] == ['d "nope".', ' "job.b".', ' "job.c".']


def test_members_count_towards_the_limit_and_a_dot_makes_no_member(folder):
    folder.add(f"for_each = {[f'm{number}' for number in range(10_001)]}")
    assert folder.errors() == ["config.toml: has 10,001 schedules, and the limit is 10,000."]
    folder.add("")
    folder.add("", name="job.acme")
    assert folder.errors()[0].startswith("schedules/job.acme.toml: a schedule's name is")


def test_other_programs_braces_are_left_alone(folder):
    gate = ["echo", "${v}", "{{v}}", "{print $1}", "%{http_code}", "@{upstream}", "{1..5}", "{}", "{v}"]
    keys = f"gate = {json.dumps(gate)}\nsources = {{ url = 'file://a', match = '\\p{{Lu}}{{2}}{{v}}' }}"
    schedule = given(folder, keys, "a.b")
    assert schedule.gate == (*gate[:-1], "a.b")
    assert schedule.sources[0].match == r"\p{Lu}{2}(?:a\.b)"


def test_a_value_stays_one_part_of_a_url(folder):
    config, found = accepted(folder, 'sources = "https://example.org/a/{v}/b?q={v}&z=1"')
    for value, schedule in found:
        url = urlsplit(schedule.sources[0].url)
        assert (url.netloc, url.fragment, os.path.normpath(url.path)) == ("example.org", "", url.path)
        assert list(map(unquote, url.path.split("/"))) == ["", "a", value, "b"]
        assert parse_qsl(url.query) == [("q", value), ("z", "1")]
        assert "${" not in schedule.sources[0].url
        definition = Catalog(config).define(schedule)
        assert Definition.model_validate_json(definition.encoded()) == definition


@pytest.mark.parametrize(("url", "end"), [("{v}.example.org/", ".example.org"), ("example.org{v}/", "")])
def test_a_value_cannot_lead_to_another_domain(folder, url, end):
    for value, schedule in accepted(folder, f'deliver = "https://{url}"')[1]:
        host = urlsplit(schedule.deliver[0]).hostname
        assert host == (value + end if end else f"example.org{value}")
        assert end or host.count(".") == 1


def test_a_value_stays_one_name_in_a_path(folder):
    keys = 'workspace = "w/{v}"\ndeliver = "file://{v}/out"\n'
    keys += 'sources = "file://logs/{v}"\ngate = ["cat", "d/{v}"]'
    for value, schedule in accepted(folder, keys)[1]:
        assert schedule.workspace.relative_to(folder.root).parts == ("w", value)
        assert folder_of(schedule.deliver[0]).parts == (value, "out")
        assert schedule.sources[0].path.parts == ("logs", value)
        assert schedule.gate[1] == os.path.normpath(f"d/{value}") == f"d/{value}"
        assert value[0] not in ".~"


@pytest.mark.parametrize("script", ['"printf %s {v}"', """'printf %s "$1"', "sh", "{v}\""""])
def test_a_value_never_runs_as_code(folder, script):
    for value, schedule in accepted(folder, f'gate = ["sh", "-c", {script}]', count=150)[1]:
        assert subprocess.run(schedule.gate, capture_output=True, check=True).stdout.decode() == value


def test_a_value_is_one_recipient_also_after_a_variable(folder):
    for keys in ('deliver = "${MAIL}?to={v}"', 'deliver = "mailto://u:p@example.org?to={v}"'):
        mail = {"MAIL": "mailto://u:p@example.org"}
        assert load(
            given(folder, keys, "a+b@b.org", **mail).deliver[0].replace("${MAIL}", mail["MAIL"])
        ).targets == [(False, "a+b@b.org")]
        for value in ("a@b.org,c@d.org", "a@b.org c@d.org", "a@b.org%2Cc@d.org"):
            with pytest.raises(InputError, match="is one recipient"):
                given(folder, keys, value, **mail)


@pytest.mark.parametrize(
    ("gate", "value", "is_taken"),
    [
        ('"git", "log", "{v}"', "--output=x", False),
        ('"git", "log", "--", "{v}"', "--output=x", True),
        ('"git", "log", "--author={v}"', "-x y", True),
        ('"head", "-n", "{v}"', "-5", True),
        ('"env", "python3", "-c", "print({v})"', "a; b", False),
        ('"ssh", "host", "du", "{v}"', "a; b", False),
        ('"psql", "-c", "select {v}"', "1; drop", False),
        ('"jq", "--arg", "v", "{v}", "."', "a; b", True),
        ('"curl", "https://example.org/{v}"', "..", False),
    ],
)
def test_a_value_is_no_option_and_no_script(folder, gate, value, is_taken):
    if is_taken:
        assert value in " ".join(given(folder, f"gate = [{gate}]", value).gate)
    else:
        with pytest.raises(InputError, match="job: gate: the input v"):
            given(folder, f"gate = [{gate}]", value)


def test_a_value_can_be_a_sources_whole_web_address_and_no_other_kind(folder):
    folder.add('inputs.feed = "https://a.org/feed?x=1"\nsources = "{feed}"')
    config = folder.load()
    assert config.schedule("job").sources[0].url == "https://a.org/feed?x=1"
    for value in ("file://config.toml", "https://a.org/${HOME}", "${URL}", ""):
        with pytest.raises(InputError, match="starts a URL"):
            config.with_inputs(config.schedule("job"), {"feed": value})


def test_a_long_name_in_a_target_is_not_taken_for_a_token(folder):
    folder.add('for_each = ["Customer-0000000001"]\ndeliver = "https://example.org/{name}"')
    assert not secret_values(folder.load())


def test_text_is_read_as_the_kind_of_its_default():
    defaults = {"zip": "x", "days": 7, "all": False, "tags": []}
    typed = {"zip": "007", "days": " 1.5", "all": "Yes", "tags": '["a"]'}
    assert overrides(typed, defaults) == {"zip": "007", "days": 1.5, "all": True, "tags": ["a"]}
    for key, value in (
        ("days", "true"),
        ("days", "1e999"),
        ("all", "2"),
        ("tags", "a,b"),
        ("zip", "\udcff"),
        ("tags", "[" * 99_999),
    ):
        with pytest.raises(InputError, match=f"The input {key} "):
            overrides({key: value}, defaults)
