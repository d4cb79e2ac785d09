import anthropic
import pytest

from tests.simulator.support import KEY, ask, assistant, call, connected, marked, result, tool, user
from warmcron.simulator.script import Say, redacted_thinking, thinking, tool_use, turns
from warmcron.simulator.server import Billed, ModelFacts, Simulator
from warmcron.simulator.tokens import text_of

pytestmark = pytest.mark.anyio

FACTS = ModelFacts(context_window=5000, max_output_tokens=8000, thinking_modes=("adaptive", "enabled"))
AUTO = {"type": "ephemeral"}
BUDGET = {"type": "enabled", "budget_tokens": 1024}
THOUGHT = {"type": "thinking", "thinking": "", "signature": "made up"}
NOTE = {"role": "system", "content": "Be brief."}
SEARCH = {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {}}


def said(*messages):
    return {"messages": list(messages)}


def taking(schema):
    return {"tools": [{"name": "a", "input_schema": schema}]}


def answered(*blocks):
    return said(user("hi"), assistant(call("a")), user(*blocks))


@pytest.fixture
def sim():
    return Simulator(turns(Say("ok")), models={"claude-test": FACTS}, api_key=KEY)


@pytest.fixture
async def client(sim):
    async with connected(sim) as client:
        yield client


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (said(user(*[marked("x")] * 5)), "Found 5"),
        (said(user(*[marked("x")] * 4)) | {"cache_control": AUTO}, "Found 5"),
        (said(user(marked("x"), marked("y", "1h"))), "must not come after"),
        (said(user(marked("x", "1h"))) | {"cache_control": AUTO}, "top-level"),
        (said(user(marked("x", "2h"))), "ttl of"),
        (said(user("hi"), assistant(marked(THOUGHT)), user("go")), "thinking.cache_control"),
        (said(user(marked(""))), "non-empty"),
        ({"tools": [tool("a"), marked(tool("b", defer_loading=True))]}, "defer_loading cannot"),
        (answered(result("a", [marked("x")])), "itself"),
        (said(), "messages"),
        (said(user()), "non-empty content"),
        (said(user("hi"), assistant(), user("go")), "messages.1: all messages"),
        (said(user(" \n")), "non-whitespace"),
        (said(user({"type": "text", "text": 7})), "valid str"),
        (said(user({"text": "hi"})), "type: Field required"),
        (said(user(call("a"))), "only be in `assistant`"),
        ({"system": [{"type": "text", "text": ""}]}, "system.0"),
        (answered("no result"), "without `tool_result`"),
        (answered("first", result("a")), "without `tool_result`"),
        (answered(result("a"), result("b")), "unexpected `tool_use_id`"),
        (answered(result("a"), result("a")), "single"),
        (answered(result("a", "", is_error=True)), "cannot be empty"),
        (answered(result("a", 7)), "string or a list"),
        (said(user("hi"), *[assistant(call("a")), user(result("a"))] * 2), "unique"),
        (said(user("hi"), assistant("The answer is")), "prefill"),
        (said(NOTE, user("hi")), "must follow"),
        (said(user("hi"), NOTE, user("go")), "must be last"),
        (said(user("hi"), assistant(THOUGHT, "yes"), user("go")), "Invalid `signature`"),
        (said(user(text_of(5000))), "prompt is too long: 5006 tokens > 5000 maximum"),
        ({"temperature": 0}, "temperature"),
        ({"top_k": 1}, "top_k"),
        ({"colour": "red"}, "colour: Extra inputs"),
        ({"max_tokens": None}, "max_tokens: Field required"),
        ({"max_tokens": -1}, "max_tokens"),
        ({"max_tokens": 8001}, "8001 > 8000"),
        ({"thinking": {"type": "disabled"}}, "not supported"),
        ({"thinking": BUDGET, "max_tokens": 1024}, "must be greater"),
        ({"thinking": BUDGET | {"budget_tokens": 1023}}, "1024"),
        ({"output_config": {"effort": "huge"}}, "effort level"),
        ({"tools": [tool("a")], "tool_choice": {"type": "any"}}, "tool_choice"),
        ({"tools": [tool("a"), tool("a")]}, "unique"),
        ({"tools": [tool("a.b")]}, "pattern"),
        ({"tools": [tool("a", type="function")]}, "tools.0.type"),
        ({"tools": [{"name": "a"}]}, "input_schema"),
        (taking({"properties": {}}), "tools.0.custom.input_schema.type: Field required"),
        (taking({"$ref": "#/$defs/a", "$defs": {"a": {"type": "object"}}}), "type: Field required"),
        (taking({"type": ["object", "null"]}), "type: Input should be 'object'"),
        *((taking({"type": "object", key: [{}]}), "at the top level") for key in ("anyOf", "oneOf", "allOf")),
        (taking({"type": "object", "properties": {"page[size]": {}}}), "Property keys should match"),
        (taking({"type": "object", "properties": {"a" * 65: {}}}), "Property keys should match"),
        (taking({"type": "object", "properties": {"a": {"items": [{}]}}}), "draft 2020-12"),
        (taking({"type": "object", "properties": {"a": {"required": True}}}), "draft 2020-12"),
        ({"tools": [tool("a", defer_loading=True)]}, "At least one"),
        ({"max_tokens": 0, "stream": True}, "0 cannot be used with stream"),
        ({"max_tokens": 0, "thinking": BUDGET}, "0 cannot be used with thinking"),
        ({"max_tokens": 0, "tool_choice": {"type": "any"}}, "0 cannot be used with a forced"),
        (
            {"max_tokens": 0, "output_config": {"format": {"type": "json_schema"}}},
            "0 cannot be used with out",
        ),
        ({"max_tokens": 0, "compaction": {"type": "summarize"}}, "0 cannot be used with compaction"),
    ],
)
async def test_what_the_api_rejects_gets_a_free_400_that_names_the_cause(sim, client, change, cause):
    with pytest.raises(anthropic.BadRequestError) as raised:
        await ask(client, user("hi"), **change)
    (exchange,) = sim.exchanges
    assert raised.value.body["error"] == {"type": "invalid_request_error", "message": exchange.error}
    assert cause in exchange.error
    assert (exchange.status, exchange.billed) == (400, Billed())


@pytest.mark.parametrize(
    "change",
    [
        said(user(*[marked("x")] * 4)),
        said(user(marked("x"))) | {"cache_control": AUTO},
        said(user("hi"), assistant(SEARCH)),
        said(user("hi"), assistant(SEARCH, {"type": "web_search_tool_result", "tool_use_id": "srv_1"})),
        said(user("hi"), assistant(call("a"), call("b")), user(result("b")), user(result("a", ""), "go")),
        said(user("hi"), NOTE),
        {"max_tokens": 0, "thinking": {"type": "adaptive"}},
        {"tools": [{"type": "web_search_20260318", "name": "web_search"}]},
    ],
)
async def test_what_the_api_accepts_is_accepted(client, change):
    assert (await ask(client, user("hi"), **change))["type"] == "message"


@pytest.mark.parametrize("raw", [b"", b"[]", b'{"model": "\xff"}', b'{"model": "\\ud800"}'])
async def test_a_body_that_is_not_a_json_object_is_rejected(sim, client, raw):
    with pytest.raises(anthropic.BadRequestError, match="not valid JSON"):
        await client.post("/v1/messages", cast_to=object, content=raw)
    assert [exchange.status for exchange in sim.exchanges] == [400]


async def test_a_bad_key_an_unknown_model_and_an_unknown_path_have_their_own_errors(client):
    with pytest.raises(anthropic.AuthenticationError):
        await ask(client.with_options(api_key="another"), user("hi"))
    with pytest.raises(anthropic.NotFoundError, match="model: retired"):
        await ask(client, user("hi"), model="retired", stream=True)
    with pytest.raises(anthropic.NotFoundError, match="not_found_error"):
        await client.get("/v1/nothing", cast_to=object)


@pytest.fixture
async def thought(sim, client):
    """A request that follows three turns, each of which began with signed thinking."""
    sim.model = turns(
        *(
            Say(block, tool_use("look", x=1, y=2))
            for block in (thinking("hm"), redacted_thinking(), thinking())
        )
    )
    request = {"system": "Be good.", "tools": [tool("look")], "messages": [user("hi")]}
    for stream in (True, False, True):
        content = (await ask(client, **request, stream=stream))["content"]
        request["messages"] += [assistant(*content), user(result(content[1]["id"]))]
    return request


def content(request, number):
    return request["messages"][number]["content"]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda r: content(r, 1)[0].update(thinking="other"), r"messages.1.content.0: Invalid `signature`"),
        (lambda r: content(r, 3)[0].update(data="other"), r"messages.3.content.0: Invalid `data`"),
        (lambda r: r.update(system="Be bad."), "`system` prompt differs"),
        (lambda r: r["tools"].append(tool("more")), "`tools` differ"),
        (lambda r: content(r, 2)[0].update(content="trimmed"), "messages.3.*earlier messages differ"),
        (lambda r: content(r, 3).pop(0), "messages.5.*earlier messages differ"),
    ],
)
async def test_a_signature_binds_thinking_to_its_text_and_its_prefix(client, thought, edit, cause):
    edit(thought)
    with pytest.raises(anthropic.BadRequestError, match=cause):
        await ask(client, **thought)


@pytest.mark.parametrize(
    "edit",
    [
        lambda r: content(r, 1).pop(0),
        lambda r: content(r, 5).pop(0),
        lambda r: content(r, 1)[1].update(input={"y": 2, "x": 1}),
        lambda r: r.update(system=[marked("Be good.")], max_tokens=0),
        lambda r: r["tools"].append(tool("more", defer_loading=True)),
    ],
)
async def test_a_signature_survives_what_the_prefix_check_ignores(client, thought, edit):
    edit(thought)
    assert (await ask(client, **thought))["type"] == "message"
