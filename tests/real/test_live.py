"""Tools and caching on the hosted API. The same tests always run on the simulator, which keeps them right."""

import os
from contextlib import aclosing
from decimal import Decimal
from uuid import uuid4

import pytest

from tests.real import locker
from tests.support.command import Command, command_in
from warmcron.budget.registry import built_in_models
from warmcron.context.plan import Plan, place_breakpoints
from warmcron.context.request import prefix_ping
from warmcron.providers.addresses import DEFAULT_BASE_URL
from warmcron.providers.anthropic.client import AnthropicProvider
from warmcron.providers.endpoint import Endpoint
from warmcron.providers.platforms.direct import Direct
from warmcron.providers.provider import Progress, Reply
from warmcron.runs.tools.own_tools import FINISH
from warmcron.simulator.script import Say, finish, tool_use
from warmcron.store.states import Ttl

LIVE_KEY = os.environ.get("WARMCRON_TEST_LIVE_KEY", "").strip()
MODEL = "claude-sonnet-5-5"
FACTS = built_in_models()[MODEL]
CAP_USD = Decimal("0.10")  # several times the cost, since each call's worst case is reserved first

needs_key = pytest.mark.skipif(
    not LIVE_KEY, reason="set WARMCRON_TEST_LIVE_KEY to an API key to spend a few cents on the hosted API"
)


@pytest.fixture
def simulated(tmp_path):
    with command_in(tmp_path) as command:
        command.script(
            Say(tool_use("open_locker", locker="green")),
            Say(finish(f"A {locker.ANSWER}.")),
        )
        yield command


@pytest.fixture
def hosted(tmp_path):
    command = Command(tmp_path, None, DEFAULT_BASE_URL)
    command.environ["ANTHROPIC_API_KEY"] = LIVE_KEY
    yield command
    command.end_processes()


@pytest.fixture(params=["simulated", pytest.param("hosted", marks=needs_key)])
def warmcron(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def cold_text():
    """Long enough to be cached, and new, so that no earlier run of the tests has cached it."""
    rules = (f"On day {day} the locker room opens at nine and closes at five." for day in range(1, 51))
    return f"Locker room {uuid4()}. {' '.join(rules)}"


def test_one_occurrence_writes_its_prefix_for_an_hour_and_the_next_reads_it(warmcron, cold_text):
    schedule = f"""
        every = "1h"
        model = "{MODEL}"
        effort = "low"
        max_tokens = 1000
        system = "{cold_text}"
        cache.policy = "fixed"
        limits = {{ cost_usd = {CAP_USD}, model_calls = 4 }}
    """
    locker.set_up(warmcron, schedule)

    (first,) = warmcron.json("run", "locker")
    writing, answering, *_ = locker.responses(warmcron, first)
    assert writing["cache_write_1h_input_tokens"] > 0
    prefix = writing["cache_read_input_tokens"] + writing["cache_write_1h_input_tokens"]
    assert answering["cache_read_input_tokens"] > prefix  # the history too

    # Within one minute the first message would be the same, and its five-minute entry would serve instead.
    reworded = f"{locker.PROMPT} Look again."
    (second,) = warmcron.json("run", "locker", WARMCRON_SCHEDULES__LOCKER__PROMPT=reworded)
    reading, *_ = locker.responses(warmcron, second)
    assert prefix <= reading["cache_read_input_tokens"] < answering["cache_read_input_tokens"]
    assert reading["cache_write_1h_input_tokens"] == 0
    assert Decimal(reading["cost_usd"]) < Decimal(writing["cost_usd"])
    assert all(Decimal(each["cost_usd"]) <= CAP_USD for each in (first, second))


@pytest.mark.anyio
async def test_a_ping_writes_or_reads_the_prefix_and_generates_nothing(warmcron, cold_text):
    plan = Plan(MODEL, tools=(FINISH.definition,), own_text=cold_text)
    ping = prefix_ping(place_breakpoints(plan, Ttl.ONE_HOUR, text_is_shared=False), plan.prefix_hash)

    provider = AnthropicProvider(
        Direct(Endpoint(warmcron.environ["ANTHROPIC_BASE_URL"], warmcron.environ["ANTHROPIC_API_KEY"]))
    )
    async with aclosing(provider):
        replies = [await provider.send(ping, FACTS, Progress()) for _ in range(2)]

    for reply in replies:
        assert isinstance(reply, Reply), reply
        assert (reply.content, reply.stop_reason, reply.usage.total.output) == ([], "max_tokens", 0)
    cold, warm = (reply.usage.total for reply in replies)
    assert cold.cache_write_1h > 0
    assert (warm.cache_read, warm.cache_write_1h) == (cold.cache_read + cold.cache_write_1h, 0)
