"""Whatever schema a server or an operator gives is rewritten into a valid one, or refused with a cause."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from tests.parsers.support import damaged, json_of, seeded
from warmcron.config.masking import Masker
from warmcron.runs.tools.result_data import data_problem, schema_problem
from warmcron.tools.checks import input_problem
from warmcron.tools.input_schemas import with_schema
from warmcron.tools.patterns import pattern_problem
from warmcron.tools.tool import Tool

KEYS = (
    "$defs $ref additionalItems allOf anyOf const definitions dependencies dependentSchemas enum if items "
    "multipleOf not oneOf pattern patternProperties properties required type a a[] a{99999999999} ("
)
WORDS = (
    *("object", "string", "a", "(", "a{99999999999}", "(?a)(?u)", "(?V0)(?V1)", "\\N{x}", "[\\d]"),
    *(
        "#",
        "#/$defs/a",
        "#/$defs/b",
        "#/definitions/a",
        "#/properties/a",
        "#/allOf/0",
        "#/$defs/a/properties",
    ),
)
ANY = json_of(KEYS.split(), WORDS, most=5)
SOUND = {
    "type": "object",
    "properties": {"a": {"$ref": "#/$defs/a"}, "b[]": {"type": "string", "pattern": "a"}},
    "patternProperties": {"^x": {"enum": [1, "a"]}},
    "required": ["a"],
    "allOf": [{"$ref": "#/$defs/b"}],
    "anyOf": [{"properties": {"c": {"const": 1}}}, {"required": ["b[]"]}],
    "$defs": {"a": {"items": [{"multipleOf": 2}]}, "b": {"properties": {"a": {"minItems": 1}}}},
}
SCHEMAS = damaged(SOUND, ANY) | st.dictionaries(st.sampled_from(KEYS.split()), ANY, max_size=3)
META = Draft202012Validator(Draft202012Validator.META_SCHEMA)


@seeded
@given(SCHEMAS)
@example({"pattern": "(?a)(?u)"})
def test_a_tools_schema_is_left_out_or_made_acceptable(schema):
    tool = with_schema(Tool("t", {"description": ""}), schema)
    if not tool.left_out:
        accepted = tool.definition["input_schema"]
        META.validate(accepted)
        assert accepted["type"] == "object"
        assert not {"allOf", "anyOf", "oneOf", "$ref"} & accepted.keys()


@seeded
@given(SCHEMAS, json_of(["a", "b[]", "x"], ["a"], most=4))
@example({"patternProperties": {"a{99999999999}": {}}}, {})
@example({"allOf": None}, {})
def test_a_result_schema_is_refused_or_can_check_any_data(schema, data):
    if not schema_problem(schema):
        assert "cannot be checked" not in (data_problem(schema, data, Masker([])) or "")


@pytest.mark.parametrize("pattern", ["(?:ab){400000}", "((a{1000}){1000}){1000}", "([)]{200}\\)){200,}"])
def test_a_pattern_whose_repeats_would_fill_the_memory_is_never_compiled(pattern):
    tool = with_schema(Tool("t", {"description": ""}), {"properties": {"a": {"pattern": pattern}}})
    assert tool.definition["input_schema"]["properties"]["a"] == {"description": f"It must match {pattern}."}
    keyed = Tool("t", {"input_schema": {"patternProperties": {pattern: {}}}})
    assert "over 20,000 parts" in input_problem(keyed, {"a": 1})


@pytest.mark.parametrize("pattern", [r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}" * 20, "^.{1,1000000}$"])
def test_a_pattern_with_everyday_repeats_is_kept(pattern):
    assert pattern_problem(pattern) is None
