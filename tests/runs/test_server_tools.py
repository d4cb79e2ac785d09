from base64 import b64encode
from decimal import Decimal

import pytest

from tests.runs.test_small_caps import OPUS
from tests.support.prefixes import cache_key
from warmcron.simulator.script import Say, finish, thinking, tool_use
from warmcron.simulator.tokens import text_of
from warmcron.store.records import Attempt

SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tides"}}
PAGES = [
    {
        "type": "web_search_result",
        "url": f"https://example.org/{name}",
        "title": title,
        "encrypted_content": "x",
    }
    for name, title in [("tides", "Tide [tables]"), ("moon", "The moon")]
]
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": PAGES}
DONE = Say(finish("Done."))


@pytest.fixture(autouse=True)
def a_searcher(world):
    world.configure()
    world.tool()
    world.schedule('tools = ["work", "web_search"]')


def uses(call):
    return {tool["max_uses"] for tool in call.asked.body["tools"] if "max_uses" in tool}


@pytest.mark.parametrize(
    ("keys", "afforded"),
    [
        ('tools = ["work", "web_search"]\nlimits.cost_usd = 0.50', 1),
        ('tools = ["work", "web_search"]\nlimits.cost_usd = 1', 2),
        ('tools = ["work", "web_search"]\nlimits.daily_usd = 1', 2),
        ('tools = ["work", "web_search"]', 5),
        ('tools = ["work", "web_search", "web_fetch"]\nmodel = "claude-opus-5-5"', 4),
    ],
)
async def test_web_tools_get_the_uses_that_the_cap_affords(world, keys, afforded):
    world.prices = OPUS if "opus" in keys else world.prices
    world.schedule(keys)
    found = {"cache_creation_input_tokens": 17_000, "server_tool_use": {"web_search_requests": 1}}
    world.script(Say(SEARCH, FOUND, tool_use("work"), usage=found), DONE)
    assert (await world.run()).status == "succeeded"
    assert [uses(call) for call in world.calls] == [{afforded}] * 2


@pytest.mark.parametrize(
    "keys",
    [
        'tools = ["web_fetch"]\nlimits.cost_usd = 0.5',
        'tools = ["work"]\noptions.deferred = ["work"]\nlimits.cost_usd = 0.35',
    ],
)
async def test_a_long_prefix_is_counted_without_its_server_side_and_deferred_tools(world, keys):
    world.configure(system_tokens=30_000)
    world.tool()
    world.schedule(keys)
    assert (await world.run()).status == "succeeded"
    (attempt,) = world.all(Attempt)
    assert attempt.cost_usd < attempt.reserved_usd


async def test_without_markers_each_pass_is_reserved_at_the_input_price(world):
    world.schedule('tools = ["web_search"]\ncache.policy = "off"\nmax_tokens = 1000')
    quadratic = {
        "input_tokens": sum(17_000 * n for n in range(6)),
        "server_tool_use": {"web_search_requests": 5},
    }
    world.script(Say(SEARCH, FOUND, "Done.", usage=quadratic))
    await world.run()
    (attempt,) = world.all(Attempt)
    assert Decimal("0.5") < attempt.cost_usd < attempt.reserved_usd


async def test_a_fetched_pdf_is_sized_by_the_reported_usage(world):
    world.schedule('tools = ["work", "web_fetch"]')
    pdf = b"%PDF-1.7" + b"<< /Type /Page >>" * 20 + bytes(3_000_000)
    source = {"type": "base64", "media_type": "application/pdf", "data": b64encode(pdf).decode()}
    document = {
        "type": "web_fetch_result",
        "url": "https://example.org/a.pdf",
        "content": {"type": "document", "source": source},
    }
    fetched = {"type": "web_fetch_tool_result", "tool_use_id": "srvtoolu_1", "content": document}
    reads = Say(
        SEARCH | {"name": "web_fetch"},
        fetched,
        tool_use("work"),
        output_tokens=60,
        usage={"input_tokens": 41_000},
    )
    world.script(reads, DONE)
    assert (await world.run()).status == "succeeded"
    second = world.all(Attempt)[1]
    assert second.prompt_tokens > 40_000
    assert second.cost_usd < second.reserved_usd


@pytest.mark.parametrize(
    "reply",
    [
        Say(thinking("Both."), SEARCH, tool_use("work")),
        Say("Searching.", SEARCH, stop_reason="pause_turn"),
        Say(thinking("Search."), SEARCH, stop_reason="pause_turn"),
    ],
    ids=["beside a tool call", "paused", "paused with nothing said"],
)
async def test_a_wrap_up_behind_an_unfinished_search_comes_in_the_runtimes_own_words(world, reply):
    world.schedule('tools = ["work", "web_search"]\nlimits.model_calls = 2')
    world.sim.model = lambda asked: DONE if "last turn" in asked.last_text else reply
    assert (await world.run()).result == "Done."
    first, wrap_up = world.calls
    assert not any("last turn" in result.text for result in wrap_up.asked.results)
    assert cache_key(wrap_up).startswith(cache_key(first))


def cited(text, page):
    citation = {
        "type": "web_search_result_location",
        "url": page["url"],
        "title": page["title"],
        "cited_text": text_of(5),
    }
    return {"type": "text", "text": text, "citations": [citation]}


@pytest.mark.parametrize(
    "answer",
    [
        [cited("High at six", PAGES[0]), ", and ", cited("low at noon.", PAGES[0])],
        [cited("So:", PAGES[0]), finish("High at six, and low at noon.")],
    ],
    ids=["in text", "through finish"],
)
async def test_an_answer_is_delivered_with_its_sources_as_links(world, answer):
    world.script(Say("Searching.", SEARCH, FOUND, *answer))
    assert (await world.run()).result == (
        "High at six, and low at noon.\n\nSources:\n- [Tide \\[tables\\]](https://example.org/tides)"
    )


async def test_a_space_of_any_kind_in_a_sources_url_is_escaped(world):
    page = PAGES[0] | {"url": "https://example.org/a\u2003b"}
    world.script(Say("Searching.", SEARCH, FOUND, cited("High at six.", page)))
    assert (await world.run()).result.endswith("(https://example.org/a%E2%80%83b)")


async def test_raw_cite_tags_give_way_to_the_pages_that_were_searched(world):
    report = '<cite index="1-2,1-3">High at six</cite>, says https://example.org/tides.'
    world.script(Say(SEARCH, FOUND, tool_use("work")), Say(finish(report)))
    assert (await world.run()).result == (
        "High at six, says https://example.org/tides."
        "\n\nSources that were searched:\n- [The moon](https://example.org/moon)"
    )


async def test_a_report_about_html_keeps_its_cite_element(world):
    world.script(Say(finish("Use <cite>Title</cite> for a work.")))
    assert (await world.run()).result == "Use <cite>Title</cite> for a work."
