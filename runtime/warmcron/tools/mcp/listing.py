"""Turns an MCP server's list of tools, as the server sent it, into our tools."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from warmcron.config.settings import McpServer
from warmcron.tools.definitions import definition
from warmcron.tools.input_schemas import with_schema
from warmcron.tools.names import qualified
from warmcron.tools.tool import Tool


@dataclass(frozen=True)
class Listed:
    tool: Tool
    own_name: str


def read_listing(name: str, server: McpServer, entries: Iterable[object]) -> dict[str, Listed]:
    """Make a tool of each entry, by name, with the same result for any order of the entries."""
    namesakes: dict[str, list[Listed]] = {}
    for entry in entries:
        listed = _listed(name, server, entry if isinstance(entry, dict) else {})
        namesakes.setdefault(listed.tool.name, []).append(listed)
    return {key: _one_of(namesakes[key]) for key in sorted(namesakes)}


def _listed(server_name: str, server: McpServer, entry: dict[str, Any]) -> Listed:
    own_name = entry.get("name")
    if not isinstance(own_name, str) or not own_name:
        return Listed(Tool(qualified(server_name, "(unnamed)"), {}, left_out="it has no name"), "")
    name = qualified(server_name, own_name)
    hints = entry["annotations"] if isinstance(entry.get("annotations"), dict) else {}
    read_only = hints.get("readOnlyHint") is True
    tool = Tool(
        name,
        definition(name, str(entry.get("description") or entry.get("title") or ""), {}),
        approval=server.approval,
        idempotent=read_only or hints.get("idempotentHint") is True,
        read_only=read_only,
        timeout=server.timeout,
    )
    if isinstance(execution := entry.get("execution"), dict) and execution.get("taskSupport") == "required":
        return Listed(replace(tool, left_out="it runs only as an MCP task, which is not supported"), own_name)
    return Listed(with_schema(tool, entry.get("inputSchema", entry.get("input_schema"))), own_name)


def _one_of(namesakes: list[Listed]) -> Listed:
    """Choose the most cautious of tools with one name, and leave it out if their inputs differ."""
    chosen = min(namesakes, key=lambda each: (each.tool.read_only, each.tool.idempotent, repr(each)))
    inputs = {(each.own_name, json.dumps(each.tool.definition.get("input_schema"))) for each in namesakes}
    if len(inputs) == 1:
        return chosen
    why = "the server lists it more than once, with different inputs"
    return replace(chosen, tool=replace(chosen.tool, left_out=why))
