import json
import random
from itertools import product

import msgspec
import pytest
from jsonschema import Draft7Validator

from warmcron.simulator.request import check_parameters, read_request
from warmcron.simulator.rules import ModelFacts
from warmcron.tools.checks import input_problem
from warmcron.tools.definitions import definition
from warmcron.tools.input_schemas import with_schema
from warmcron.tools.tool import Tool

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def offered(schema):
    """The tool, which the simulator must take."""
    tool = with_schema(Tool("it", definition("it", "Does it.", {})), schema)
    assert not tool.left_out
    tools = msgspec.json.decode(msgspec.json.encode([tool.definition]))
    body = {"model": "m", "max_tokens": 1, "messages": [{"role": "user", "content": "Hi"}], "tools": tools}
    check_parameters(read_request(body, counting=False), ModelFacts())
    return tool


def having(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (None, {}, None),
        ({"type": "object", "properties": [], "required": None}, {}, None),
        ({"properties": {"a": TEXT}}, {"a": "x"}, {"a": 1}),
        ({"type": ["object", "null"], "properties": {"a": TEXT}}, {"a": "x"}, {"a": 1}),
        ({"type": "array", "properties": {"a": TEXT}}, {"a": "x"}, {"a": 1}),
        ({"$ref": "#/definitions/In", "definitions": {"In": having("a", a=TEXT)}}, {"a": "x"}, {}),
        ({"allOf": [having("a", a=TEXT), having("b", b=NUMBER)]}, {"a": "x", "b": 1}, {"a": "x"}),
        ({"oneOf": [having("a", a=TEXT), having("a", a=NUMBER), {"type": "null"}]}, {"a": 1}, {}),
        (having(a={"items": [TEXT, NUMBER], "additionalItems": False}), {"a": ["x", 1]}, {"a": [1]}),
        (having(a={"minimum": 0, "exclusiveMinimum": True}), {"a": 1}, {"a": 0}),
        (having(a={"maximum": float("inf"), "description": None}), {"a": 1}, None),
        (having(a={"type": "String", "required": True}, b={"required": False}), {"a": "x"}, {}),
        (having("aa", a={"type": "int", "nullable": True}), {"a": None}, {"a": "x"}),
        (having(a={"$id": "#/properties/a", "type": "any", "examples": "x"}), {"a": []}, None),
        (having(a={"$ref": "#/components/schemas/Gone"}), {"a": 1}, None),
        (having(a={"pattern": "(?<"}, b={"pattern": r"^\p{L}+$"}), {"a": "x", "b": "é"}, {"b": "1"}),
        (having(**{"a[]": NUMBER, "b": {"$ref": "#/properties/a[]"}}), {"a": 1, "b": 1}, {"b": "x"}),
        (having(type=TEXT, id=TEXT, items=TEXT), {"type": "x", "id": "x"}, {"id": 1}),
    ],
)
def test_a_schema_is_made_acceptable_and_keeps_its_meaning(schema, good, bad):
    tool = offered(schema)
    assert input_problem(tool, good) is None
    assert bad is None or "is not valid" in input_problem(tool, bad)


def test_a_sound_schema_is_sent_as_it_is():
    nested = {
        "anyOf": [having(["x[y]"], **{"x[y]": {"$ref": "#/$defs/T"}}), {"type": "null"}],
        "default": None,
    }
    schema = having("a", a=nested) | {"$defs": {"T": TEXT}, "additionalProperties": False}
    assert offered(schema).definition == definition("it", "Does it.", schema)


def test_the_model_is_told_the_alternatives_that_the_schema_can_no_longer_say():
    move = having(["do", "to"], do={"const": "move"}, to=TEXT)
    drop = having(["do"], do={"enum": ["drop"]}, force={"type": "boolean"})
    description = offered({"oneOf": [move, drop]}).definition["description"]
    assert '{do="drop", force?} or {do="move", to}' in description


def test_odd_keys_get_distinct_names():
    keys = ["page[size]", "page_size", "page size", "$top", "größe", "名前", "", "k" * 65, "k" * 66]
    tool = offered(having(keys, **dict.fromkeys(keys, TEXT)))
    assert sorted(
        tool.own_keys.get(key, key) for key in tool.definition["input_schema"]["required"]
    ) == sorted(keys)


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ("object", "not a JSON object"),
        ({"type": "string"}, "not an object"),
        (having(a={"type": "colour"}), "properties.a.type"),
        (having(a="string"), "properties.a"),
        ({"anyOf": [{"$ref": "#"}] * 2}, "its input schema"),
        (json.loads('{"not":' * 600 + "{}" + "}" * 600), "too deeply"),
    ],
)
def test_a_schema_past_mending_leaves_its_tool_out_with_the_cause(schema, cause):
    assert cause in with_schema(Tool("it", definition("it", "", {})), schema).left_out


@pytest.mark.parametrize("seed", range(60))
def test_declared_input_that_fits_the_original_fits_the_rewritten_schema_in_any_order(seed):
    chance, keys = random.Random(seed), ["a", "b[c]", "d"]

    def invent(depth):
        own = chance.sample(keys, chance.randint(0, 3))
        schema = having(
            own[: chance.randint(0, 1)], **{key: chance.choice([TEXT, NUMBER, {}]) for key in own}
        )
        if chance.random() < 0.3:
            schema |= {"if": {"required": ["a"]}, chance.choice(["then", "else"]): {"required": ["d"]}}
        if depth < 2:  # a branch takes only what it declares
            schema["additionalProperties"] = False
        if depth:
            schema[chance.choice(["anyOf", "oneOf", "allOf"])] = [invent(depth - 1), invent(0)]
        return schema

    def backwards(value):
        if isinstance(value, dict):
            return {
                key: (each[::-1] if key == "required" else backwards(each))
                for key, each in reversed(value.items())
            }
        return [backwards(each) for each in value] if isinstance(value, list) else value

    schema = invent(2)
    tool = offered(schema)
    assert msgspec.json.encode(offered(backwards(schema))) == msgspec.json.encode(tool)
    shown = {own: key for key, own in tool.own_keys.items()}
    for values in product(["x", 1, None], repeat=3):
        given = {key: value for key, value in zip(keys, values, strict=True) if value}
        if Draft7Validator(schema).is_valid(given):
            assert input_problem(tool, {shown.get(key, key): value for key, value in given.items()}) is None


@pytest.mark.anyio
async def test_a_python_tools_schema_passes_the_same_gate(bench):
    bench.write("mine.py", "def size(größe: int): return größe * 2")
    toolset = bench.toolset('tools = ["size"]', 'tools.size.python = "mine:size"')
    assert (await bench.call(toolset, "size", gr_e=2)).text == "4"
