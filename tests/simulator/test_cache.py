from contextlib import suppress
from datetime import timedelta

import anyio
import pytest
from anthropic import APIStatusError
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.simulator.support import START, ask, assistant, call, connected, marked, result, tool, user
from warmcron.simulator.script import Fail, Say, in_order, turns
from warmcron.simulator.server import Billed, Rules, Simulator
from warmcron.simulator.tokens import FRAMING_TOKENS, TOOL_PREAMBLE_TOKENS, text_of
from warmcron.simulator.virtual_time import run_in_virtual_time

SYSTEM = text_of(1000, "system")
PROMPT = text_of(2000, "prompt")
THROUGH_PROMPT = 3000 + FRAMING_TOKENS
BIG_TOOL = tool("look", description=text_of(600))


def bills(*timeline, model=None, **rules):
    """Send each request at its minute, and return what each was billed."""

    async def send(client, minute, request):
        await anyio.sleep(minute * 60)
        await ask(client.with_options(timeout=None), **request)

    async def main(virtual):
        sim = Simulator(model or turns(Say("ok")), clock=virtual.clock, rules=Rules(**rules))
        async with connected(sim) as client, anyio.create_task_group() as group:
            for minute, request in timeline:
                group.start_soon(send, client, minute, request)
        return [exchange.billed for exchange in sim.exchanges]

    return run_in_virtual_time(main, start=START)


def reads(*timeline, **options):
    return [billed.cache_read for billed in bills(*timeline, **options)]


def prefix_only(ttl="5m", **more):
    return {"system": [marked(SYSTEM, ttl)], "messages": [user("hi")], **more}


def talk(*later, ttl="5m", system_ttl=None, **more):
    return {
        "system": [marked(SYSTEM, system_ttl)] if system_ttl else SYSTEM,
        "messages": [user(PROMPT), *later],
        "cache_control": {"type": "ephemeral", "ttl": ttl},
        **more,
    }


ONE_MORE_TURN = (assistant("yes"), user("go"))
TURN_TOKENS = 2 * (FRAMING_TOKENS + 1)


def test_each_span_is_billed_by_the_marker_that_ends_it():
    request = talk(system_ttl="1h")
    assert bills((0, request), (1, request)) == [
        Billed(input=FRAMING_TOKENS, output=1, cache_write_1h=1000, cache_write_5m=THROUGH_PROMPT - 1000),
        Billed(input=FRAMING_TOKENS, output=1, cache_read=THROUGH_PROMPT),
    ]


def test_the_tool_preamble_follows_the_system_marker():
    (billed,) = bills((0, prefix_only(tools=[tool("look")])))
    assert billed.input == TOOL_PREAMBLE_TOKENS + 2 * FRAMING_TOKENS + 1


def test_nothing_is_read_without_a_marker():
    assert reads((0, prefix_only()), (1, prefix_only(system=SYSTEM))) == [0, 0]


@pytest.mark.parametrize(("size", "read"), [(511, 0), (512, 512)])
def test_a_prefix_below_the_minimum_is_not_cached(size, read):
    request = prefix_only(system=[marked(text_of(size))])
    first, second = bills((0, request), (1, request))
    assert first.cache_write_5m == second.cache_read == read


@pytest.mark.parametrize(("ttl", "minutes"), [("5m", 5), ("1h", 60)])
def test_a_read_restarts_the_clock_and_an_entry_ends_with_its_ttl(ttl, minutes):
    times = (0, minutes - 0.25, 2 * minutes - 0.5, 3 * minutes - 0.5)
    assert reads(*((minute, prefix_only(ttl)) for minute in times)) == [0, 1000, 1000, 0]


def test_generation_time_uses_up_the_ttl():
    assert reads((0, prefix_only()), (5.5, prefix_only()), model=turns(Say("ok", seconds=240))) == [0, 0]


def test_a_ping_refreshes_an_entry_and_pays_in_full_for_a_cold_one():
    ping = prefix_only(max_tokens=0)
    billed = bills((0, prefix_only()), (4, ping), (8, prefix_only()), (20, ping))
    assert [(each.cache_read, each.cache_write_5m, each.output) for each in billed[1:]] == [
        (1000, 0, 0),
        (1000, 0, 1),
        (0, 1000, 0),
    ]


def test_a_failed_request_neither_writes_nor_refreshes():
    async def main(virtual):
        sim = Simulator(in_order(Fail(529), Say("ok"), Fail(500), Say("ok")), clock=virtual.clock)
        async with connected(sim) as client:
            for _ in range(4):
                with suppress(APIStatusError):
                    await ask(client, **prefix_only())
                await anyio.sleep(180)
        return [exchange.billed.cache_write_5m for exchange in sim.exchanges]

    assert run_in_virtual_time(main, start=START) == [0, 1000, 0, 1000]


@pytest.mark.parametrize(("early", "expected"), [(False, [0, 0, 1000]), (True, [0, 1000, 1000])])
def test_an_entry_is_readable_once_its_response_has_started(early, expected):
    request = prefix_only(stream=True)
    model = turns(Say("ok", first_token_seconds=30, seconds=120))
    timeline = ((0, request), (0.25, request), (0.6, request))
    assert reads(*timeline, model=model, readable_at_message_start=early) == expected


@pytest.mark.parametrize(("added", "read"), [(19, THROUGH_PROMPT), (20, 0)])
def test_a_marker_looks_back_nineteen_positions(added, read):
    assert reads((0, talk()), (1, talk(user(*["more"] * added)))) == [0, read]


def test_a_run_of_tool_calls_or_results_is_one_position():
    ids = [f"call_{number}" for number in range(30)]
    longer = talk(assistant(*map(call, ids)), user(*map(result, ids)))
    assert reads((0, talk()), (1, longer)) == [0, THROUGH_PROMPT]


def test_an_hour_marker_does_not_upgrade_a_five_minute_entry():
    assert reads((0, talk()), (1, talk(ttl="1h")), (9, talk(ttl="1h"))) == [0, THROUGH_PROMPT, 0]


@pytest.mark.parametrize(("system_ttl", "read"), [(None, 0), ("1h", 1000)])
def test_a_five_minute_hit_is_disregarded_when_a_later_hour_marker_misses(system_ttl, read):
    _, billed = bills(
        (0, talk(system_ttl=system_ttl)), (1, talk(*ONE_MORE_TURN, ttl="1h", system_ttl=system_ttl))
    )
    assert (billed.cache_read, billed.cache_write_1h) == (read, THROUGH_PROMPT + TURN_TOKENS - read)


def test_a_five_minute_marker_reads_an_hour_entry_and_writes_only_the_new_turn():
    _, billed = bills((0, talk(ttl="1h")), (30, talk(*ONE_MORE_TURN)))
    assert (billed.cache_read, billed.cache_write_5m) == (THROUGH_PROMPT, TURN_TOKENS)


@pytest.mark.parametrize(
    ("rule", "timeline"),
    [
        (
            "hit_refreshes_earlier_entries",
            [(0, talk(system_ttl="5m")), (4, talk(system_ttl="5m")), (8, prefix_only())],
        ),
        ("marker_before_hit_creates_entry", [(0, talk()), (1, talk(system_ttl="5m")), (2, prefix_only())]),
        ("short_marker_renews_hour", [(0, prefix_only("1h")), (50, prefix_only()), (100, prefix_only())]),
        (
            "thinking_change_keeps_prefix",
            [(0, talk(system_ttl="5m")), (1, talk(system_ttl="5m", output_config={"effort": "low"}))],
        ),
        ("never_expire", [(0, prefix_only()), (120, prefix_only())]),
    ],
)
def test_each_unknown_rule_defaults_to_the_dearer_reading(rule, timeline):
    assert reads(*timeline)[-1] == 0
    assert reads(*timeline, **{rule: True})[-1] == 1000


def test_a_short_marker_never_shortens_an_hour_entry():
    assert reads((0, prefix_only("1h")), (1, prefix_only()), (59, prefix_only())) == [0, 1000, 1000]


def test_a_deferred_tool_is_paid_for_once_something_refers_to_it():
    tools = [tool("look"), tool("rare", description=text_of(900), defer_loading=True)]
    found = result("a", [{"type": "tool_reference", "tool_name": "rare"}])
    _, billed = bills((0, talk(tools=tools)), (1, talk(assistant(call("a")), user(found), tools=tools)))
    assert billed.cache_read > THROUGH_PROMPT
    assert 900 < billed.cache_write_5m < 1000


def schema(*keys):
    return {"type": "object", "properties": {key: {} for key in keys}}


def round_trip(**arguments):
    return [user(PROMPT), assistant(call("a", **arguments)), user(result("a"))]


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        ({"model": "another"}, "nothing"),
        ({"thinking": {"type": "disabled"}}, "nothing"),
        ({"tools": [marked(BIG_TOOL | {"input_schema": schema("b", "a")})]}, "nothing"),
        ({"system": [marked(SYSTEM + "!")]}, "tools"),
        ({"speed": "fast"}, "tools"),
        ({"tool_choice": {"type": "none"}}, "system"),
        ({"output_config": {"task_budget": {"type": "tokens", "total": 20_000}}}, "system"),
        ({"messages": round_trip(y=2, x=1)}, "system"),
        ({"tool_choice": {"type": "auto"}, "output_config": {"effort": "high"}}, "all"),
        ({"thinking": {"type": "adaptive"}, "max_tokens": 9, "stream": True}, "all"),
        ({"system": SYSTEM}, "all"),
        ({"tools": [tool("new", defer_loading=True), BIG_TOOL | {"input_schema": schema("a", "b")}]}, "all"),
    ],
)
def test_a_change_loses_its_own_part_of_the_prompt_and_all_after_it(change, kept):
    tools = [marked(BIG_TOOL | {"input_schema": schema("a", "b")})]
    request = talk(system_ttl="5m", tools=tools, messages=round_trip(x=1, y=2))
    (tools_only,) = bills((0, {"tools": tools, "messages": [user("hi")]}))
    first, second = bills((0, request), (1, request | change))
    sizes = {
        "nothing": 0,
        "tools": tools_only.cache_write_5m,
        "system": tools_only.cache_write_5m + 1000,
        "all": first.cache_write_5m,
    }
    assert second.cache_read == sizes[kept]


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 70), st.integers(0, 25), st.integers(0, 2)), min_size=1, max_size=6))
def test_every_prompt_token_is_billed_exactly_once(steps):
    timeline, sizes, minute = [], [], 0
    for gap, added, hour_markers in steps:
        minute += gap
        ttls = {"system_ttl": "1h" if hour_markers else "5m", "ttl": "1h" if hour_markers == 2 else "5m"}
        timeline.append((minute, talk(*[user("more")] * added, **ttls)))
        sizes.append(THROUGH_PROMPT + added + FRAMING_TOKENS)
    parts = [(b.input, b.cache_read, b.cache_write_5m, b.cache_write_1h) for b in bills(*timeline)]
    assert [sum(each) for each in parts] == sizes
    assert min(map(min, parts)) >= 0


def test_expired_entries_and_bodies_are_not_kept():
    async def main(virtual):
        sim = Simulator(turns(Say("ok")), clock=virtual.clock, keep_bodies=False)
        async with connected(sim) as client:
            for number in range(400):
                blocks = [marked(text_of(600, f"{number}.{part}")) for part in range(4)]
                await ask(client, user(*blocks))
                virtual.step(timedelta(minutes=6))
            assert {exchange.asked.raw for exchange in sim.exchanges} == {b""}
            return len(sim._cache)

    assert run_in_virtual_time(main, start=START) < 400
