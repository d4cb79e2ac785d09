"""How tools are named, and which tools a name in a schedule's list stands for."""

import re
from collections.abc import Collection
from hashlib import sha256

SEPARATOR = "__"
# What the API accepts as a tool's name.
_MAX_LENGTH = 64
_NAME = re.compile(rf"[A-Za-z0-9_-]{{1,{_MAX_LENGTH}}}")


def server_of(name: str, servers: Collection[str]) -> str | None:
    """The MCP server that `server` or `server__tool` refers to."""
    server = name.partition(SEPARATOR)[0]
    return server if server in servers else None


def covers(names: Collection[str], name: str, servers: Collection[str]) -> bool:
    return name in names or server_of(name, servers) in names


def qualified(server: str, tool: str) -> str:
    """A name that the API accepts. One that had to change ends in a hash, which keeps it distinct."""
    name = f"{server}{SEPARATOR}{tool}"
    if _NAME.fullmatch(name):
        return name
    suffix = "_" + sha256(name.encode(errors="replace")).hexdigest()[:6]
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[: _MAX_LENGTH - len(suffix)] + suffix
