"""Defines what a connection needs from any way of reaching an MCP server."""

from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from anyio.streams.memory import MemoryObjectSendStream
from mcp.shared.message import SessionMessage

# Protects memory from a server that never ends a line or an event.
MAX_MESSAGE_BYTES = 20_000_000

Inbox = MemoryObjectSendStream[SessionMessage | Exception]


class Transport(Protocol):
    ended: bool  # nothing more can come from the server
    mismatched: bool  # the server may speak another transport
    said: str  # what helps to explain a failure to connect

    def streams(self) -> AbstractAsyncContextManager[Any]: ...
