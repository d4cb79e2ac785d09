import re
import tomllib
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from warmcron.config import discovery, files, masking, values
from warmcron.config.causes import keys_of, tables_of
from warmcron.config.schedule import Schedule
from warmcron.config.settings import Settings

PAGE = (Path(__file__).parents[2] / "docs/reference/config.md").read_text()
ROWS = dict(re.findall(r"^\| `([\w.]+)` \| (.*?) \|", PAGE, re.MULTILINE))


def fields():
    """Each key that holds a value, with its model."""
    for root in (Settings, Schedule):
        tables = dict(tables_of(root))
        inner = {heading.removesuffix(".NAME") for heading in tables} | {"defaults", "schedules"}
        for heading, model in tables.items():
            for key in keys_of(model):
                if heading or key not in inner:
                    yield f"{heading}.{key}".lstrip("."), model, key


def test_the_page_lists_exactly_the_keys_that_exist():
    assert set(ROWS) == {dotted for dotted, _, _ in fields()}


def test_the_page_gives_the_real_defaults():
    for dotted, model, key in fields():
        field = model.model_fields.get(key)
        if literal := re.fullmatch(r"`([^`]*)`", ROWS[dotted]):
            stated = tomllib.loads(f"value = {literal[1]}")["value"]
            assert TypeAdapter(field.rebuild_annotation()).validate_python(stated) == field.default, dotted
        elif field and not field.is_required() and not field.default_factory and key != "timezone":
            assert not field.default, dotted


def test_every_field_describes_itself():
    models = {model for root in (Settings, Schedule) for _, model in tables_of(root)}
    assert [
        key for model in models for key, field in model.model_fields.items() if not field.description
    ] == []


@pytest.mark.parametrize(
    "limit",
    [
        f"{discovery.MAX_SCHEDULES:,} schedules",
        f"{files.MAX_FILE_BYTES:,} bytes",
        f"{files.MAX_NESTING} levels",
        f"{values.MAX_TEXT_CHARACTERS:,} characters",
        f"{values.MAX_DOLLARS:,} dollars",
        f"{masking.SHORTEST_SECRET} characters",
    ],
)
def test_the_page_states_the_real_limits(limit):
    assert limit in PAGE


def test_the_examples_load(folder):
    for name, text in re.findall(r"```toml\n# (\S+)\n(.*?)```", PAGE, re.DOTALL):
        folder.write(name, text)
    assert folder.load().schedule("disk").tools == ("disk_usage",)
