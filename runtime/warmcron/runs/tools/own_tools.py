"""The tools that the run loop adds to a schedule's own, as the model sees them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from warmcron.runs.definition import Definition
from warmcron.runs.tools import result_data
from warmcron.store.result_files import MAX_BYTES, MAX_FILES
from warmcron.tools.definitions import WORKSPACE_NAMES
from warmcron.tools.skill_files import reader_tool
from warmcron.tools.skills import READ_SKILL_FILE, Skill
from warmcron.tools.tool import Kind, Tool

MAX_CHILDREN = 8
MEMORY_CHARS = 8000  # it is sent uncached with every occurrence


def _tool(name: str, description: str, required: Sequence[str], /, **properties: Any) -> Tool:
    schema = {"type": "object", "properties": properties, "required": list(required)}
    definition = {"name": name, "description": description, "input_schema": schema}
    return Tool(name, definition, Kind.RUNTIME, read_only=name not in ("delegate", "remember"))


FINISH = _tool(
    "finish",
    "End the run. report: the text is the finished result, and is delivered as it is. quiet: there is "
    "nothing worth telling anyone, and nothing is sent. failed: the task could not be done, and the "
    "text says why.",
    ["status"],
    status={"type": "string", "enum": ["report", "quiet", "failed"]},
    text={"type": "string"},
)
FILES = {
    "type": "array",
    "items": {"type": "string"},
    "maxItems": MAX_FILES,
    "description": f"Workspace files to attach to the result, up to {MAX_BYTES // 10**6} MB in all.",
}
DELEGATE = _tool(
    "delegate",
    "Hand tasks to child agents that work in parallel, and get all their results. A child sees nothing of "
    "this conversation, so give each a complete objective. List tools to narrow what a child may call.",
    ["tasks"],
    tasks={
        "type": "array",
        "minItems": 1,
        "maxItems": MAX_CHILDREN,
        "items": {
            "type": "object",
            "properties": {
                "objective": {"type": "string", "minLength": 1},
                "tools": {"type": "array", "items": {"type": "string"}},
            },
            "required": ["objective"],
        },
    },
)
REMEMBER = _tool(
    "remember",
    "Replace the memory that this schedule's next run will see, so repeat what should stay. It is saved when "
    "this run ends well. Call it in the same turn as finish.",
    ["text"],
    text={"type": "string", "maxLength": MEMORY_CHARS},
)
READ_OUTPUT = _tool(
    "read_output",
    "Read on in a tool result that was cut short.",
    ["id", "offset"],
    id={"type": "string"},
    offset={"type": "integer", "minimum": 0},
)
LOAD_SKILL = "load_skill"
# No subset or skill takes these away: they end the run, or read what it already has.
ALWAYS_ALLOWED = frozenset({FINISH.name, READ_OUTPUT.name, LOAD_SKILL, READ_SKILL_FILE})


def own_tools(definition: Definition, described: Sequence[Tool]) -> list[Tool]:
    """The runtime's tools that a schedule gets. `finish` is last, so the last tool is never deferred."""
    listed = [tool for tool in (DELEGATE, REMEMBER) if tool.name in definition.schedule.tools]
    skills = [_load_skill(definition.toolset.skills), reader_tool()] if definition.toolset.skills else []
    has_results = DELEGATE in listed or any(tool.kind is not Kind.SERVER for tool in (*described, *skills))
    schedule = definition.schedule
    can_overflow = has_results or schedule.gate or schedule.sources or schedule.takes_events
    return [*listed, *skills, *([READ_OUTPUT] if can_overflow else []), _finish(definition, described)]


def _finish(definition: Definition, described: Sequence[Tool]) -> Tool:
    """`finish`, which mentions `data` and `files` only to a schedule that has a use for them."""
    result_schema = definition.schedule.result_schema
    sees_files = any(tool.name in WORKSPACE_NAMES for tool in described)
    writes = any(tool.kind is Kind.LOCAL and not tool.read_only for tool in described)
    if result_schema is None and not (sees_files and writes):
        return FINISH
    description, schema = FINISH.definition["description"], FINISH.definition["input_schema"]
    properties = schema["properties"] | {"files": FILES}
    schema = schema | {"properties": properties}
    if result_schema is not None:
        schema |= result_data.input_schema(result_schema, **properties)
        description += " A report must also have data, which a program reads. A child agent gives none."
    return replace(
        FINISH, definition=FINISH.definition | {"description": description, "input_schema": schema}
    )


def _load_skill(skills: Sequence[Skill]) -> Tool:
    menu = "".join(f"\n- {skill.name}: {skill.description}" for skill in skills)
    names = {"type": "string", "enum": [skill.name for skill in skills]}
    return _tool(
        LOAD_SKILL, f"Load the instructions for a kind of task before doing it.{menu}", ["name"], name=names
    )
