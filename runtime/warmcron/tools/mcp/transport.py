"""Defines what a connection needs from any way of reaching an MCP server."""

from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager
from typing import Any

from warmcron.errors import WarmcronError

# Protects memory from a server that never ends a line or an event.
MAX_MESSAGE_BYTES = 20_000_000


class StaleSession(WarmcronError):
    """The server has restarted and turned a call away without running it, so it is safe to repeat."""


class Transport(ABC):
    ended = False  # nothing more can come from the server
    mismatched = False  # the server may speak another transport
    said = ""  # what helps to explain a failure to connect

    @abstractmethod
    def streams(self) -> AbstractAsyncContextManager[Any]: ...
