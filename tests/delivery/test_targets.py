import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warmcron.delivery.targets import label, problems_of


@pytest.mark.parametrize(
    ("target", "shown"),
    [
        ("file://reports", "file://reports"),
        ("${OPS_URL}", "${OPS_URL}"),
        ("${BASE}/token", "${BASE}…"),
        ("https://example.com:8443/token?key=token", "https://example.com:8443…"),
        ("https://user:token@example.com", "https://…"),
        ("tgram://123:token/456", "tgram://…"),
        ("token", "…"),
    ],
)
def test_a_label_names_the_target(target, shown):
    assert label(target) == shown


@settings(derandomize=True)
@given(
    st.sampled_from(["https://{}@example.com", "https://example.com/{}", "http://host?{}", "slack://{}"]),
    st.text("a1:/@?#.\n", max_size=6),
    st.text("a1:/@?#.\n", max_size=6),
)
def test_a_label_shows_no_secret_whatever_surrounds_it(template, before, after):
    assert "hush" not in label(template.format(f"{before}hush{after}"))


def test_good_targets_have_no_problems(office):
    office.configure("file://out", "https://example.com/in", "${CHAT}", CHAT="json://example.com")
    assert problems_of(office.config, office.config.schedules["news"]) == []


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("hush", "not a URL"),
        ("file://", "no folder"),
        ("file://a%00b", "control character"),
        ("https:///hush", "host or port"),
        ("https://example.com:hush/", "host or port"),
        ("nonsense://hush", "Apprise does not accept"),
        ("slack://hush!", "Apprise does not accept"),
    ],
)
def test_a_bad_target_is_placed_and_explained_but_not_quoted(office, target, cause):
    office.configure("file://out", target, notify=[target])
    (own,) = problems_of(office.config, office.config.schedules["news"])
    (shared,) = problems_of(office.config, None)
    assert (own.key, shared.key) == ("schedules.news.deliver", "runtime.notify")
    assert own.cause.startswith("entry 2")
    assert cause in own.cause
    assert "hush" not in own.cause + shared.cause


def test_a_dead_man_url_must_be_http(office):
    office.configure(extra='deadman = "file://out"')
    (problem,) = problems_of(office.config, office.config.schedules["news"])
    assert problem.key == "schedules.news.deadman"


def test_a_disabled_schedule_may_lack_its_variables(office):
    office.configure("${CHAT}", extra="enabled = false")
    assert problems_of(office.config, office.config.schedules["news"]) == []


def test_checking_folders_and_webhooks_loads_no_heavy_library(office):
    office.configure(notify=["file://out", "https://example.com"])
    script = (
        "import sys, pathlib, warmcron.config.loader as loader, warmcron.delivery.targets as targets;"
        "targets.problems_of(loader.load(pathlib.Path('config.toml'), {}), None);"
        "print({'apprise', 'aiohttp', 'sqlalchemy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=office.root, env={}) == b"set()\n"
