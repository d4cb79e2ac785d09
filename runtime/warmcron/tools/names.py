"""How tools are named, and which tools a name in a schedule's list stands for."""

import re
from collections.abc import Collection
from hashlib import sha256

SEPARATOR = "__"
# What the API accepts as the name of a tool, and of one of its inputs.
_MAX_LENGTH = 64
_NAME = re.compile(rf"[A-Za-z0-9_-]{{1,{_MAX_LENGTH}}}")
_PROPERTY = re.compile(rf"[A-Za-z0-9_.-]{{1,{_MAX_LENGTH}}}")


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
    return _with_hash(re.sub(r"[^A-Za-z0-9_-]", "_", name), name)


def property_names(names: Collection[str]) -> dict[str, str]:
    """A name that the API accepts for each input whose own it would refuse: page[size] is page_size."""
    taken, renamed = set(names), {}
    for name in sorted(name for name in names if not _PROPERTY.fullmatch(name)):
        tidy = re.sub(r"[^A-Za-z0-9_.-]+", "_", name).strip("_")
        renamed[name] = tidy if _PROPERTY.fullmatch(tidy) and tidy not in taken else _with_hash(tidy, name)
        taken.add(renamed[name])
    return renamed


def _with_hash(tidy: str, original: str) -> str:
    suffix = "_" + sha256(original.encode(errors="replace")).hexdigest()[:6]
    return tidy[: _MAX_LENGTH - len(suffix)] + suffix
