"""Reaches an MCP server that runs as a child process."""

import json
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from subprocess import PIPE
from typing import Any

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream
from anyio.streams.buffered import BufferedByteReceiveStream
from anyio.streams.memory import MemoryObjectReceiveStream
from mcp import types
from mcp.shared.message import SessionMessage

from warmcron.config.settings import McpServer
from warmcron.tools.mcp_transport import MAX_MESSAGE_BYTES, Inbox
from warmcron.tools.output import capped
from warmcron.tools.processes import Launcher, gather, outlast

_SHOWN_STDERR_BYTES = 4000


class Stdio:
    """Talks over a child's pipes. The package's transport leaves grandchildren running, and caps no line."""

    def __init__(
        self, server: McpServer, launcher: Launcher, folder: Path, environment: Mapping[str, str]
    ) -> None:
        self.ended = self.mismatched = False
        self.said = ""
        self._server = server
        self._launcher = launcher
        self._folder = folder
        self._environment = environment

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        inbox, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, outbox = anyio.create_memory_object_stream[SessionMessage]()
        variables = self._launcher.variables(self._server.secrets, self._server.env)
        with inbox, incoming, outgoing, outbox, self._listening() as stderr:
            async with (
                self._launcher.start(self._server.command, self._folder, variables, stdin=PIPE) as process,
                anyio.create_task_group() as pumps,
            ):
                assert process.stdin
                assert process.stdout
                pumps.start_soon(outlast, process)
                pumps.start_soon(gather, process.stderr, stderr)
                pumps.start_soon(self._read, process.stdout, inbox)
                pumps.start_soon(_write, outbox, process.stdin)
                yield incoming, outgoing
                pumps.cancel_scope.cancel()

    @contextmanager
    def _listening(self) -> Iterator[bytearray]:
        stderr = bytearray()
        try:
            yield stderr
        finally:
            text = stderr.decode(errors="replace")
            self.said = capped(text, self._environment.values(), _SHOWN_STDERR_BYTES)

    async def _read(self, stdout: ByteReceiveStream, inbox: Inbox) -> None:
        lines = BufferedByteReceiveStream(stdout)
        with inbox, suppress(anyio.IncompleteRead, anyio.BrokenResourceError):
            try:
                while True:
                    line = await lines.receive_until(b"\n", MAX_MESSAGE_BYTES)
                    with suppress(ValueError, RecursionError):  # servers print banners and logs here too
                        # Pydantic's own parser refuses a text that was cut in the middle of an emoji.
                        parsed = json.loads(line.decode(errors="replace"))
                        await inbox.send(
                            SessionMessage(types.jsonrpc_message_adapter.validate_python(parsed))
                        )
            except anyio.DelimiterNotFound:
                self.said = f"It sent a message of over {MAX_MESSAGE_BYTES:,} bytes. Ask for less."
        self.ended = True


async def _write(outbox: MemoryObjectReceiveStream[SessionMessage], stdin: ByteSendStream) -> None:
    with outbox, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, OSError):
        async for item in outbox:
            await stdin.send(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
