import json

import pytest
from msgspec import Raw

from tests.support.results import objections, report
from tests.support.world import KEY
from warmcron.config.problems import ConfigError
from warmcron.simulator.script import Fail, Say, tool_use

TOTAL = (
    'result_schema = { type = "object", required = ["total"], properties = { total = { type = "number" } } }'
)


@pytest.fixture(autouse=True)
def a_schedule(world):
    world.configure('[defaults]\ndeliver = ["file://reports"]')
    world.tool()
    world.schedule(TOTAL)


def delivered(world):
    return [json.loads(each.read_text()) for each in world.root.glob("reports/*.json")]


def finish_tool(exchange):
    return exchange.asked.body["tools"][-1]


async def test_wrong_data_goes_back_to_the_model_and_only_right_data_is_delivered(world):
    world.script(report(data={"total": "many"}), report(), Say("It is 3."), report(data={"total": 3}))
    ended = await world.run()
    assert (ended.status, ended.data, delivered(world)) == ("succeeded", {"total": 3}, [{"total": 3}])
    wrong, missing = objections(world)
    assert "data.total: 'many' is not of type 'number'" in wrong
    assert "needs data" in missing
    assert "needs data" in str(world.calls[-1].asked.body["messages"][-1])
    assert finish_tool(world.calls[0])["input_schema"]["properties"]["data"]["required"] == ["total"]


@pytest.mark.parametrize("reply", [report("It is 3.", data={}), Say("It is 3.")])
async def test_a_model_that_never_gets_the_data_right_fails_the_run_and_keeps_its_text(world, reply):
    world.script(reply)
    ended = await world.run()
    assert (ended.status, ended.reason, ended.model_calls) == ("failed", "invalid_result", 4)
    assert (ended.result, ended.data) == ("It is 3.", None)
    (alert,) = (world.root / "reports").iterdir()
    assert "no valid data" in alert.read_text()


@pytest.mark.parametrize("status", ["quiet", "failed"])
@pytest.mark.parametrize(("given", "kept"), [(None, None), ({}, None), ({"total": 0}, {"total": 0})])
async def test_an_ending_that_sends_nothing_needs_no_data_and_costs_no_correction(world, status, given, kept):
    world.script(report(status=status, data=given))
    ended = await world.run()
    assert (ended.status, ended.data, ended.model_calls, delivered(world)) == (status, kept, 1, [])
    assert ("no valid data" in (ended.detail or "")) == (given == {})


@pytest.mark.parametrize(
    ("given", "kept"),
    [({"total": 1}, {"total": 1}), ({"sum": 1}, None), ({"total": Raw("1e-400")}, None), (None, None)],
)
async def test_a_wrap_up_is_partial_and_carries_its_data_only_if_that_fits(world, given, kept):
    world.schedule(f'{TOTAL}\ntools = ["work"]\nlimits.model_calls = 2')
    world.script(Say(tool_use("work")), report("So far.", data=given))
    ended = await world.run()
    assert (ended.status, ended.reason, ended.result, ended.data) == (
        "partial",
        "model_calls",
        "So far.",
        kept,
    )
    assert ("no valid data" in ended.detail, delivered(world)) == (kept is None, [kept] if kept else [])


async def test_a_report_that_was_sent_back_is_kept_if_no_other_comes(world):
    world.script(report("It is 3.", data={}), Fail(403))
    ended = await world.run()
    assert (ended.status, ended.result, ended.data) == ("failed", "It is 3.", None)


async def test_a_pattern_means_what_it_does_in_json_schema(world):
    world.schedule(r"result_schema = { pattern = '^[$]\$\d{4}$' }")
    world.script(*(report(data=f"$${each}") for each in ("2027\n", "\u0662" * 4, "2027")))
    assert ((await world.run()).data, len(objections(world))) == ("$$2027", 2)


async def test_thousands_of_rows_are_checked_for_repeats(world):
    world.schedule("result_schema = { uniqueItems = true }\nmax_tokens = 64000\nlimits.cost_usd = 10")
    rows = [{"a": [n]} for n in (True, *range(5000))]
    world.script(report(data=[*rows, {"a": [7.0]}]), report(data=rows))
    assert (await world.run()).data == rows
    assert "non-unique" in objections(world)[0]


async def test_a_deep_tree_is_checked_against_alternatives_that_each_recurse(world):
    branch = '{ type = "array", items = { "$ref" = "#" }, maxItems = %d }'
    world.schedule(f'result_schema.anyOf = [{branch % 0}, {branch % 1}, {{ type = "string" }}]')
    wrong, right = (json.loads("[" * 40 + leaf + "]" * 40) for leaf in ("1", '"a"'))
    world.script(report(data=wrong), report(data=right))
    assert ((await world.run()).data, len(objections(world))) == (right, 1)


async def test_data_alone_is_a_report_even_if_it_is_empty(world):
    world.schedule('result_schema = { type = "array" }')
    world.script(report("", data=[]))
    assert ((await world.run()).status, delivered(world)) == ("succeeded", [[]])


async def test_a_child_and_a_question_need_no_data_and_what_a_child_gives_reaches_its_parent(world):
    world.schedule(f'{TOTAL}\ntools = ["delegate"]')

    def answer(asked):
        if "child agent, and" in asked.first_text:
            return (
                report("Part.", data={"part": 1}, files=["a.csv"])
                if "One" in asked.first_text
                else Say("Two.")
            )
        tasks = [{"objective": "One"}, {"objective": "Other"}]
        return [Say(tool_use("delegate", tasks=tasks)), report(data={"total": 1}), Say("Because.")][
            asked.turn
        ]

    world.sim.model = answer
    ended = await world.run()
    told = world.calls[-1].asked.results[0].text
    assert all(each in told for each in ('Data: {"part":1}', '["a.csv"]', "Task 2: succeeded"))
    await world.ask(ended, "Why?")
    assert (world.occurrences()[0].data, ended.files, len(world.calls)) == ({"total": 1}, (), 5)


async def test_numbers_stay_as_they_were_written(world):
    world.schedule('result_schema = { items = { type = "number", multipleOf = 0.01 } }')
    numbers = [19.99, 0.07, 1234567890123.45, 2**53 + 1, 10**30 + 1, -5, 2.0]
    world.script(report(data=[0.001]), report(data=numbers))
    ended = await world.run()
    assert json.dumps(ended.data) == json.dumps(delivered(world)[0]) == json.dumps(numbers)
    assert "not a multiple of 0.01" in objections(world)[0]


@pytest.mark.parametrize("batched", [False, True])
async def test_a_decimal_that_a_double_would_change_goes_back_to_the_model(world, batched):
    world.schedule('ready_within = "6h"\n' * batched + TOTAL, when='cron = "1 0 * * *"')
    numbers = ["1234567890123456.78", "1e-400", "0.30000000000000004"]
    world.script(*(report(data={"total": Raw(each)}) for each in numbers))
    async with world.daemon():
        await world.sleep("7h")
    assert [each.is_batched for each in world.calls] == [batched] * 3
    long, tiny = objections(world)
    assert ("such as 1234567890123456.78." in long, "such as 1e-400." in tiny) == (True, True)
    assert delivered(world) == [{"total": 0.1 + 0.2}]


async def test_data_holds_no_secret_and_nests_within_the_limit(world):
    world.schedule("result_schema = {}")
    deep = json.loads("[" * 200 + "]" * 200)
    world.script(report(data=deep), report(data={KEY: [f"key {KEY}", "a\0b"]}))
    assert (await world.run()).data == {"[secret]": ["key [secret]", "a\0b"]}
    assert "nested more than 64 levels" in objections(world)[0]


async def test_references_within_a_schema_are_followed(world):
    world.schedule("""
        [result_schema]
        "$schema" = "http://json-schema.org/draft-07/schema#"
        definitions.name = { type = "string" }
        properties.name = { "$ref" = "#/definitions/name" }
        properties.parts = { type = "array", items = { "$ref" = "#" } }
    """)
    world.script(report(data={"parts": [{"name": 1}]}), report(data={"parts": [{"name": "a"}]}))
    assert (await world.run()).data == {"parts": [{"name": "a"}]}
    assert "data.parts.0.name" in objections(world)[0]


async def test_a_schedules_schema_replaces_the_default_whole(world):
    world.configure(f"[defaults]\n{TOTAL}")
    world.schedule('result_schema = { type = "array" }')
    assert world.catalog().config.schedule("job").result_schema == {"type": "array"}


async def test_a_schema_that_could_not_be_checked_in_full_is_a_mistake_in_the_config(world):
    causes = {
        '{ type = "objekt" }': "not a valid JSON Schema at type",
        '{ items.type = "" }': 'an empty "type"',
        '{ properties = ["a"] }': "not a valid JSON Schema at properties",
        '{ properties = { a = "number" } }': "at properties.a",
        '{ requried = ["a"] }': 'Did you mean "required"?',
        '{ revenue = { type = "number" } }': 'goes under "properties"',
        '{ items = { "$ref" = "http://127.0.0.1:0/a.json" } }': "Nothing is fetched",
        '{ items = [{ "$ref" = "other.json" }] }': "Nothing is fetched",
        '{ "$ref" = "#/$defs/gone" }': "not a part of it",
        '{ "$ref" = "#" }': "without end",
        '{ "$dynamicRef" = "#a" }': "not a keyword that is checked",
        '{ properties.a.pattern = "(" }': "not a regular expression",
        '{ patternProperties = { "(" = {} } }': "not a regular expression",
        "{ maximum = inf }": "inf or nan",
        "{ multipleOf = 0 }": "at multipleOf",
        '"schema.json"': "table",
    }
    for schema, cause in causes.items():
        world.schedule(f"result_schema = {schema}")
        with pytest.raises(ConfigError, match="result_schema") as raised:
            world.catalog()
        assert cause in str(raised.value), schema


async def test_finish_mentions_data_and_files_only_to_a_schedule_with_a_use_for_them(world):
    offered = {}
    world.script(report(status="quiet"))
    for keys in ("", 'tools = ["work"]', 'tools = ["read_file"]', 'tools = ["write_file"]', TOTAL):
        world.schedule(keys)
        await world.run()
        offered[keys] = list(finish_tool(world.calls[-1])["input_schema"]["properties"])[2:]
    assert list(offered.values()) == [[], [], [], ["files"], ["files", "data"]]


async def test_data_that_no_schema_asked_for_is_not_dropped_without_a_word(world):
    world.schedule()
    world.script(report(data={"total": 1}))
    ended = await world.run()
    assert (ended.status, ended.data, "no result_schema" in ended.detail) == ("succeeded", None, True)
