"""Applies the ceilings in `[runtime]` to the limits on model calls and tool calls."""

from typing import TypeVar

from warmcron.config.layers import Stack
from warmcron.config.problems import Problem
from warmcron.config.settings import Runtime
from warmcron.config.values import Section

S = TypeVar("S", bound=Section)

_CEILINGS = {
    "model_calls": "max_model_calls",
    "child_model_calls": "max_model_calls",
    "tool_calls": "max_tool_calls",
}


def apply_ceilings(section: S, name: str, runtime: Runtime, stack: Stack, problems: list[Problem]) -> S:
    """Lower each default to its ceiling. A value that was written above one is added to `problems`."""
    lowered = {}
    for key, setting in _CEILINGS.items():
        if getattr(section, key, 0) > (ceiling := getattr(runtime, setting)):
            lowered[key] = ceiling
            if key in section.model_fields_set:
                cause = f"must be at most {ceiling}. To allow more, raise runtime.{setting} in config.toml."
                problems.append(stack.problem(f"{name}.{key}", cause))
    return section.model_copy(update=lowered) if lowered else section
