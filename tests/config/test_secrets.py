import base64
import binascii
import json
import random
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warmcron.config.masking import Masker, cut_mark
from warmcron.config.problems import ConfigError
from warmcron.config.secrets import secret_values
from warmcron.config.variables import expand
from warmcron.errors import WarmcronError

TOKEN = "tok_4f9Xq81LmZp02Rw7TtYb63Ka"
NEEDY = """
[tools.issues]
command = ["gh"]
secrets = "TOOL"
[mcp.docs]
url = "https://docs.example/${SERVER}"
headers = { Authorization = "Bearer ${HEADER}" }
"""
USES = """
tools = ["issues", "docs"]
deliver = "${CHAT}"
deadman = "${PING}"
gate = ["x"]
gate_secrets = "GATE"
"""
NAMES = ["TOOL", "SERVER", "HEADER", "CHAT", "PING", "GATE"]


def test_references_are_expanded_once():
    assert expand("${A}/$B/${C}", {"A": "${C}", "C": r"\1"}) == r"${C}/$B/\1"


@pytest.mark.parametrize("environment", [{}, {"CHAT": ""}])
def test_expanding_names_the_variable_that_is_not_set(environment):
    with pytest.raises(WarmcronError, match="CHAT is not set"):
        expand("${CHAT}", environment)


def test_what_an_enabled_schedule_needs_must_be_set(folder):
    folder.write("config.toml", NEEDY)
    folder.add(USES)
    errors = folder.errors()
    assert sorted(error.split("variable ")[1].split()[0] for error in errors) == sorted(NAMES)
    assert any(error.startswith("config.toml: mcp.docs.headers.Authorization: ") for error in errors)


def test_notify_needs_its_variables_with_no_schedule_at_all(folder):
    folder.write("config.toml", 'runtime.notify = "${OPS}"')
    assert folder.errors()[0].startswith("config.toml: runtime.notify: the environment variable OPS")


def test_a_disabled_schedule_may_lack_variables_and_files_but_cannot_then_be_run(folder):
    folder.write("config.toml", NEEDY)
    folder.add(USES + 'enabled = false\nprompt_file = "absent.md"')
    folder.add("enabled = false", name="whole")
    config = folder.load()
    assert config.runnable("whole") == config.schedule("whole")
    with pytest.raises(ConfigError, match=r"absent\.md does not exist"):
        config.runnable("job")


def test_every_named_variable_is_secret_and_stays_out_of_the_config(folder):
    folder.write("config.toml", 'runtime.notify = "${OPS}"' + NEEDY)
    folder.add(USES)
    environ = {name: f"value of {name}" for name in [*NAMES, "OPS", "ANTHROPIC_API_KEY"]}
    config = folder.load(**environ, EDITOR="nothing secret")
    assert secret_values(config) == set(environ.values())
    assert "value of" not in repr(config)


def test_only_credentials_in_dotenv_are_secret(folder):
    secret = {"DB_PASSWORD": "hunter22", "GH": TOKEN, "STORE": "postgres://me:opensesame@db/x"}
    plain = {
        "ANTHROPIC_BASE_URL": "http://127.0.0.1:8080",
        "MODEL": "claude-haiku-4-5-20251001",
        "AUTHOR": "somebody",
        "MAX_TOKENS": "100000",
        "KEY_FILE": "/etc/key.pem",
    }
    folder.write(".env", "".join(f"{name}={value}\n" for name, value in (secret | plain).items()))
    assert secret_values(folder.load(GH="from the shell")) == {*secret.values(), "from the shell"}


def test_credentials_typed_into_the_config_are_secret_too(folder):
    folder.write(
        "config.toml", '[mcp.s]\nurl = "https://s.example"\nheaders.Authorization = "Bearer opensesame"'
    )
    folder.add(
        f'deliver = ["https://chat.example/{TOKEN}", "mailto://mail.example?to=somebody@mail.example"]'
    )
    assert secret_values(folder.load()) == {TOKEN, "Bearer opensesame", "opensesame"}


@pytest.mark.parametrize(
    "text",
    [
        f'gate = "curl -u {TOKEN}"',
        f'gate_secrets = "{TOKEN}"',
        f'gate_secrets = "GH={TOKEN}"',
        f'deliver = "https://chat.example/{TOKEN}/${{"',
        f"deadman = https://ping.example/{TOKEN}",
        f'api_key = "{TOKEN}"',
        'timezone = "sk-ant-dummy"',
        f'timezone = "{TOKEN * 4}"',
    ],
)
def test_no_error_repeats_a_secret(folder, text):
    folder.add(text)
    [error] = folder.errors(ANTHROPIC_API_KEY="sk-ant-dummy")
    assert TOKEN not in error
    assert "sk-ant" not in error


@settings(derandomize=True, deadline=None, database=None)
@given(st.text(min_size=6).filter(lambda text: text == text.strip()))
def test_a_secret_is_masked_in_each_spelling(secret):
    mask = Masker([secret])
    for spelling in (secret, quote(secret, safe=""), quote_plus(secret), json.dumps(secret)[1:-1]):
        assert mask(f" {spelling} ") == " [secret] "


def test_nothing_shows_of_secrets_that_contain_or_overlap_each_other():
    mask = Masker(["abcdef", "abcdefghij", "ghijklmn"])
    assert mask("1 abcdefghij 2 abcdefghijklmn 3 abcdef") == "1 [secret] 2 [secret] 3 [secret]"


def test_the_parts_of_a_secret_url_are_masked_on_their_own():
    mask = Masker(
        [f"https://me:p%40ssword@chat.example/services/{TOKEN}?key=k1234567890", f"tgram://42:x{TOKEN[::-1]}"]
    )
    assert mask(
        f"POST chat.example/services/{TOKEN}?key=k1234567890 p@ssword /bot42:x{TOKEN[::-1]}/send"
    ) == ("POST chat.example/services/[secret]?key=[secret] [secret] /bot42:[secret]/send")


def test_short_values_are_left_alone():
    assert Masker(["", "1", "true"])("1 is true") == "1 is true"


@pytest.mark.parametrize("value", [f"Bearer {TOKEN}", f"-----BEGIN KEY-----\n{TOKEN}\n-----END KEY-----"])
def test_a_long_word_or_line_of_a_secret_is_masked_on_its_own(value):
    assert Masker([value])(f"key.pem:2: {TOKEN} for the Bearer") == "key.pem:2: [secret] for the Bearer"


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.text("abcXYZ019>?~é", min_size=6, max_size=90),
    st.binary(max_size=80),
    st.binary(max_size=5),
    st.sampled_from([base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes, binascii.hexlify]),
)
def test_what_stays_of_an_encoded_text_does_not_depend_on_the_secret_in_it(secret, before, after, encode):
    other = "q" + "w" * (len(secret.encode()) - 2) + "z"
    one, two = (Masker([each])(encode(before + each.encode() + after).decode()) for each in (secret, other))
    assert "[secret]" in one
    assert one == two


@pytest.mark.parametrize("shown", ["a&amp;b_c&#39;d", "a&amp;b_c&#x27;d", r"a&b\_c'd", r"a\&b\_c\'d"])
def test_a_secret_is_masked_in_html_and_markdown(shown):
    assert Masker(["a&b_c'd"])(f"1 {shown} 2") == "1 [secret] 2"


def test_other_encoded_text_is_left_alone():
    noise = base64.encodebytes(random.Random(1).randbytes(1_000_000)).decode()
    assert Masker(["postgres", "123456", TOKEN])(noise) == noise


@pytest.mark.parametrize("at", range(4, len(TOKEN) - 3))
def test_both_halves_of_a_secret_are_masked_at_a_cut(at):
    assert Masker([TOKEN])(f"x{TOKEN[:at]}{cut_mark()}{TOKEN[at:]}x") == f"x[secret]{cut_mark()}[secret]x"


def test_masking_twice_changes_nothing_more():
    mask = Masker(["secret"])
    assert mask(mask("password=secret")) == "password=[secret]"
