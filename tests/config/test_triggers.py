"""The keys `webhook` and `after`."""

import pytest

from warmcron.config.loader import load
from warmcron.config.pipelines import Pipelines
from warmcron.config.problems import ConfigError
from warmcron.config.timetable import describe_triggers

ENVIRON = {"TZ": "UTC", "TOKEN": "dummy-token-0123456789", "SHORT": "abc"}


def loaded(folder, **schedules):
    tables = (f'[schedules.{name}]\nprompt = "Work."\n{keys}\n' for name, keys in schedules.items())
    (folder / "config.toml").write_text("".join(tables))
    return load(folder / "config.toml", ENVIRON)


def mistake(folder, **schedules):
    with pytest.raises(ConfigError) as raised:
        loaded(folder, **schedules)
    (problem,) = raised.value.problems
    return f"{problem.key}: {problem.cause}"


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("webhook = true", "job.webhook: must be a table with a secret"),
        ("webhook = {}", "job.webhook: must be a table with a secret"),
        ('webhook = "${TOKEN}"', "job.webhook: must be a table with a secret"),
        ('webhook = { secret = "${TOKEN}", path = "/a" }', "job.webhook.path: unknown key"),
        ('webhook = { secret = "" }', "job.webhook.secret: must be one line"),
        (
            'webhook = { secret = "${UNSET}" }',
            "job.webhook.secret: the environment variable UNSET is not set",
        ),
        ('webhook = { secret = "${SHORT}" }', "job.webhook.secret: is under 6 characters"),
        ('webhook = { secret = "$TOKEN" }', "job.webhook.secret: would be taken literally"),
        ('webhook = { secret = "Bearer ${TOKEN}" }', "job.webhook.secret: must be one variable"),
        ("webhook = false", "job: needs one of cron, every, at, webhook or after"),
        ('after = "colect"', 'job.after: there is no schedule named "colect". Did you mean "collect"?'),
        ('after = ["collect"]', "job.after: must be text"),
        ('after = "job"', "job.after: makes a circle, which would never stop: job after job."),
        ('after = "collect"\nevery = "1h"\ncron = "@daily"', "job.every: cannot be set together with cron"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, keys, said):
    assert said in mistake(tmp_path, collect='every = "1h"', job=keys)


def test_a_long_circle_is_spelled_out_even_through_a_disabled_schedule(tmp_path):
    circle = {"a": 'after = "b"\nevery = "1h"', "b": 'after = "c"\nenabled = false', "c": 'after = "a"'}
    assert "a after b after c after a." in mistake(tmp_path, **circle, d='after = "a"')


def test_a_predecessors_own_mistake_is_not_blamed_on_its_follower(tmp_path):
    assert "collect.every" in mistake(tmp_path, collect='every = "soon"', job='after = "collect"')


@pytest.mark.parametrize(
    ("members", "said"),
    [
        (["a", "b", "c"], "in collect, but collect lacks c."),
        (["a"], "in collect, but job lacks b."),
        (list("bcdefghi"), "job lacks a, and collect lacks c, d, e, f, g and 2 more."),
    ],
)
def test_members_that_do_not_pair_up_are_one_mistake(tmp_path, members, said):
    collect = 'every = "1h"\nfor_each = ["a", "b"]'
    assert said in mistake(tmp_path, collect=collect, job=f'after = "collect"\nfor_each = {members}')


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ('after = "job.a"', "job after job."),
        ('after = "collect"', "makes a circle"),
        ('after = "collect.c"', 'there is no schedule named "collect.c".'),
        ('webhook.secret = "${SHORT}"', "is under 6 characters"),
    ],
)
def test_a_fleets_mistake_is_named_once(tmp_path, keys, said):
    members = '\nfor_each = ["a", "b"]'
    before = 'after = "job"' if keys == 'after = "collect"' else 'every = "1h"'
    assert said in mistake(tmp_path, collect=before + members, job=keys + members)


def test_a_timetable_can_stand_beside_both(tmp_path):
    keys = 'every = "15m"\nafter = " collect "\nwebhook.secret = "${TOKEN}"'
    config = loaded(tmp_path, collect='webhook.secret = "${TOKEN}"', job=keys)
    described = [describe_triggers(each) for each in config.schedules.values()]
    assert described == ["on a webhook", "every 15m, and on a webhook, and after collect"]


def test_members_follow_their_namesakes_and_a_plain_follower_takes_on_their_inputs(tmp_path):
    plain = loaded(tmp_path, job='every = "1h"').schedule("job")
    after = {"start": None, "get.a": "start", "get.b": "start", "write.a": "get", "write.b": "get"}
    after |= {"mail": "write", "log": "mail", "audit": "start"}
    pipelines = Pipelines(
        {name: plain.model_copy(update={"id": name, "after": after[name]}) for name in after}
    )
    assert pipelines.followers("start") == {"get.a": False, "get.b": False, "audit": False}
    assert pipelines.followers("get.b") == {"write.b": False}
    assert (pipelines.followers("write.a"), pipelines.followers("mail")) == ({"mail": True}, {"log": True})
    assert not list(pipelines.mistakes(after))
