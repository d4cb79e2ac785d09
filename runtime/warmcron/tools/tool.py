"""A tool as a session freezes it, and what a call to one returns."""

from dataclasses import dataclass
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


@dataclass(frozen=True)
class Output:
    text: str
    is_error: bool = False
