import json
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from warmcron.budget.registry import registry_with
from warmcron.context.plan import Plan, place_breakpoints
from warmcron.context.request import Request
from warmcron.context.transcript import Message, text_block
from warmcron.providers.anthropic.wire import encode, valid_ttls
from warmcron.store.states import Ttl

MODEL = registry_with({}).models["claude-sonnet-5-5"]
TOOLS = ({"name": "finish", "input_schema": {"type": "object"}},)
seeded = settings(derandomize=True, max_examples=150, deadline=None)
texts = st.text(min_size=1) | st.sampled_from(['"}],"cache_control":{', "a\nb", "x" * 3000])
ttl_lists = st.lists(st.sampled_from(Ttl), min_size=3, max_size=3)


def plan_with(ttls, prompt="Go.", own="Own."):
    plan = Plan("m", {}, TOOLS, ("Shared.",), own, prompt)
    plan = place_breakpoints(plan, Ttl.ONE_HOUR, text_is_shared=True)
    return plan.with_ttls({each.hash: ttl for each, ttl in zip(plan.breakpoints, ttls, strict=False)})


def take_markers(body):
    blocks = [
        *body["tools"],
        *body["system"],
        *(block for each in body["messages"] for block in each["content"]),
    ]
    return [block.pop("cache_control").get("ttl", "5m") for block in blocks if "cache_control" in block]


@seeded
@given(ttls=ttl_lists, prompt=texts, turns=st.lists(st.lists(texts, min_size=1, max_size=25), max_size=4))
def test_any_request_is_valid_and_says_what_its_transcript_says(ttls, prompt, turns):
    said = [[prompt, "Today."], *(part for turn in turns for part in (turn, ["Result."]))]
    messages = tuple(
        Message.of(("user", "assistant")[at % 2], map(text_block, each)) for at, each in enumerate(said)
    )
    restored = tuple(Message.from_stored(each.role, each.stored()) for each in messages)
    body = json.loads(encode(Request(plan_with(ttls, prompt), restored, 10), MODEL))

    markers = take_markers(body)
    assert 3 <= len(markers) <= 4
    assert markers == sorted(markers)  # "1h" before "5m"
    assert markers[-1] == "5m"
    assert [[block["text"] for block in each["content"]] for each in body["messages"]] == said


@seeded
@given(ttls=ttl_lists)
def test_each_marker_takes_the_longest_ttl_at_or_after_it(ttls):
    sent = list(valid_ttls(plan_with(ttls).breakpoints, MODEL).values())[::-1]
    assert sent == [max(ttls[at:], key=lambda ttl: ttl.lifetime) for at in range(3)]


def test_ttl_is_no_part_of_the_prefixs_identity():
    plan = plan_with([Ttl.ONE_HOUR] * 3)
    assert plan.prefix_hash == plan.on_default_ttl().prefix_hash == plan.for_child(None).prefix_hash
    assert plan.prefix_hash != replace(plan, own_text="Other.").prefix_hash


def test_key_order_inside_a_tool_input_is_kept():
    block = {"input": {"z": 1, "a": 10**30}, "type": "tool_use"}
    assert Message.of("assistant", [block]).blocks == (
        b'{"type":"tool_use","input":{"z":1,"a":1' + b"0" * 30 + b"}}",
    )
