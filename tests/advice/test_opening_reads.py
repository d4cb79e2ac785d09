import tomllib
from decimal import Decimal
from functools import partial

import pytest

from tests.advice import support
from tests.advice.support import by_hand, follow, monthly_bill
from tests.support.media import picture, saved
from tests.support.world import KEY
from warmcron.simulator.script import Say, finish, tool_use
from warmcron.simulator.tokens import text_of
from warmcron.tools.tool import Attachment, Output

advice = partial(support.advice, kind="opening_reads")
FEED = "https://example.org/feed.xml"
TOOLS = 'tools = ["fetch", "look", "work"]\n'
REST = (Say(tool_use("work")), Say(finish("Done.")))


def declare(world, toml=""):
    world.configure(system_tokens=5000)
    world.tool()
    world.tool("look", lambda n=0: text_of(800), read_only="true")
    world.tools["fetch"] = lambda url, **_: Output("Gone.", True) if "gone" in url else text_of(1200)
    world.schedule(TOOLS + toml, when='every = "1h"')


def fetch(url=FEED, **more):
    return tool_use("fetch", url=url, **more)


async def test_each_kind_of_read_is_proposed_whole_as_the_config_spells_it(world):
    declare(world)
    world.script(Say(fetch(), tool_use("look", n=1)), Say(fetch(find="x")), *REST)
    await by_hand(world)
    sources, sentence = advice(world)[0].edits
    assert tomllib.loads(sources.new)["sources"] == [
        {"url": FEED, "show": "all"},
        {"tool": "look", "input": {"n": 1}, "show": "all"},
        {"tool": "fetch", "input": {"url": FEED, "find": "x"}, "show": "all"},
    ]
    assert (sources.action, sentence.action) == ("insert", "append")


async def test_adding_the_sources_saves_what_was_named_and_keeps_those_that_were_there(world):
    declare(world, 'sources = [{ tool = "look", input = { n = 9 }, show = "all" }]')
    looks = [Say(text_of(100), tool_use("look", n=1), tool_use("look", n=2)), Say(tool_use("look"))]
    world.script(*looks, *REST)
    before = await monthly_bill(world, "1h")
    (one,) = advice(world)
    follow(world.root, one.edits)
    assert [each.input.get("n") for each in world.catalog().config.schedule("job").sources] == [9, 1, 2, None]
    world.script(*REST)
    assert one.usd_per_month == pytest.approx(before - await monthly_bill(world, "1h"), rel=Decimal("0.2"))
    assert not advice(world)


@pytest.mark.parametrize(
    "first_turns",
    [
        lambda number: [Say(fetch(f"{FEED}?page={number}"))],
        lambda number: [Say(fetch())] * (number > 1),
        lambda number: [Say(fetch(), tool_use("work"))],
        lambda number: [Say(tool_use("work", n=1)), Say(fetch())],
        lambda number: [Say(fetch(f"{FEED}?since=2027-01-04"))],
        lambda number: [Say(fetch(f"{FEED}?key={KEY}"))],
        lambda number: [Say(fetch(FEED + "?q=${HOME}"))],
        lambda number: [Say(fetch(f"{FEED}/gone"))],
    ],
    ids=["varies", "not always", "beside a change", "after a change", "date", "secret", "variable", "fails"],
)
async def test_a_read_that_a_source_could_not_stand_for_is_left_alone(world, first_turns):
    declare(world)
    for number in range(10):
        world.script(*first_turns(number), REST[-1])
        await world.run()
    assert not advice(world)


async def test_a_read_that_gives_an_image_is_left_alone(world):
    declare(world)
    world.tools["fetch"] = lambda url: Output(text_of(1200), attachments=(Attachment(url, saved(picture())),))
    world.script(Say(fetch()), *REST)
    for _ in range(10):
        await world.run()
    assert not advice(world)


async def test_only_the_turns_before_the_first_choice_are_proposed(world):
    declare(world, 'system = "Watch item 12345."')
    for number in range(10):
        world.script(Say(fetch(f"{FEED}?id=12345")), Say(fetch(f"{FEED}?page={number}")), Say(fetch()), *REST)
        await world.run()
    assert advice(world)[0].edits[0].new == f'sources = [{{ url = "{FEED}?id=12345", show = "all" }}]'
