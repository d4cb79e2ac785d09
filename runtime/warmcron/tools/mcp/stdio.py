"""Reaches an MCP server that runs as a child process."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from subprocess import PIPE
from typing import Any

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream, Process
from anyio.streams.buffered import BufferedByteReceiveStream
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import types
from mcp.shared.message import SessionMessage

from warmcron.errors import WarmcronError
from warmcron.tools.mcp.transport import MAX_MESSAGE_BYTES, Transport
from warmcron.tools.output import GATHER_BYTES, capped
from warmcron.tools.processes import Launcher, ProcessSpec, wait_for_group

_SHOWN_STDERR_BYTES = 4000
_EXIT_SECONDS = 1  # for a server to end by itself, before it is signalled


class Stdio(Transport):
    """Talks over a child's pipes. The package's transport leaves grandchildren running, and caps no line."""

    def __init__(self, launcher: Launcher, spec: ProcessSpec) -> None:
        self._launcher = launcher
        self._spec = spec

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        inbox, incoming = anyio.create_memory_object_stream[SessionMessage]()
        outgoing, outbox = anyio.create_memory_object_stream[SessionMessage]()
        stderr = bytearray()
        try:
            with inbox, incoming, outgoing, outbox:
                async with (
                    self._launcher.start(self._spec, stdin=PIPE) as process,
                    _closing_input(process),
                    anyio.create_task_group() as pumps,
                ):
                    assert process.stdin
                    assert process.stdout
                    assert process.stderr
                    pumps.start_soon(wait_for_group, process)
                    pumps.start_soon(_keep_start, process.stderr, stderr)
                    pumps.start_soon(self._read, process.stdout, inbox)
                    pumps.start_soon(_write, outbox, process.stdin)
                    yield incoming, outgoing
                    pumps.cancel_scope.cancel()
        finally:
            text = stderr.decode(errors="replace")
            self.said = capped(text, self._launcher.possible_secrets(), _SHOWN_STDERR_BYTES)

    async def _read(self, stdout: ByteReceiveStream, inbox: MemoryObjectSendStream[SessionMessage]) -> None:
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


@asynccontextmanager
async def _closing_input(process: Process) -> AsyncIterator[None]:
    """On leaving, end the server's input, which is MCP's way to have it save its work and exit."""
    assert process.stdin
    try:
        yield
    finally:
        with anyio.move_on_after(_EXIT_SECONDS, shield=True), suppress(OSError, WarmcronError):
            await process.stdin.aclose()
            await process.wait()


async def _keep_start(stream: ByteReceiveStream, kept: bytearray) -> None:
    """Read to the end, so that the writer never blocks, and keep only the start."""
    async for chunk in stream:
        kept += chunk[: GATHER_BYTES - len(kept)]


async def _write(outbox: MemoryObjectReceiveStream[SessionMessage], stdin: ByteSendStream) -> None:
    with outbox, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, OSError):
        async for item in outbox:
            await stdin.send(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
