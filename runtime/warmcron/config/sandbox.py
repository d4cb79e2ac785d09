"""The `sandbox` key of a schedule, a command tool and an MCP server."""

from datetime import timedelta

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from warmcron.config.values import (
    Count,
    Locations,
    Phrases,
    Section,
    Switch,
    Timeout,
    VariableNames,
)


class Grants(Section):
    """What a sandbox allows besides the workspace. A tool's own table adds to its schedule's."""

    hosts: Phrases = Field((), description="Hosts that it may reach.")
    read: Locations = Field((), description="Further files and folders that it may read.")
    write: Locations = Field((), description="Further files and folders that it may change.")


class Sandbox(Grants):
    """A schedule's sandbox."""

    secrets: VariableNames = Field((), description="Environment variables that shell commands receive.")
    timeout: Timeout = Field(timedelta(minutes=5), description="Wall-clock time for a shell command.")
    memory_mb: Count = Field(
        4000, ge=50, le=10_000_000, description="Memory for all the processes of one call together."
    )


def switch_or_table(value: object) -> object:
    """Take true for an empty table, and false for none."""
    if value is None or isinstance(value, dict | Grants):
        return value
    try:
        return {} if TypeAdapter(Switch).validate_python(value) else None
    except ValidationError:
        raise ValueError('must be true, false or a table, such as { hosts = ["example.com"] }.') from None


SwitchOrTable = BeforeValidator(switch_or_table)
