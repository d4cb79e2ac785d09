"""A tool as a session freezes it, and what a call to one returns."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import timedelta
from enum import StrEnum
from typing import Any


class Kind(StrEnum):
    LOCAL = "local"  # the toolbox runs it
    DEVICE = "device"  # answered from outside
    SERVER = "server"  # the provider runs it
    RUNTIME = "runtime"  # the agent loop answers it from the journal


@dataclass(frozen=True)
class Tool:
    name: str
    definition: dict[str, Any]  # its entry in the request's tools array
    kind: Kind = Kind.LOCAL
    approval: bool = False
    idempotent: bool = False
    read_only: bool = False
    timeout: timedelta = timedelta(minutes=5)
    own_keys: dict[str, str] = field(default_factory=dict)  # its own name for each input that was renamed
    instructions: str = ""  # of its MCP server; only the first of the server's tools carries them
    left_out: str = ""  # why it is not offered to the model, if it is not

    def masked(self, mask: Callable[[str], str]) -> Tool:
        """Mask the words that a server has put in this tool for the system text."""
        return replace(self, instructions=mask(self.instructions), left_out=mask(self.left_out))


@dataclass(frozen=True)
class Output:
    text: str
    is_error: bool = False
