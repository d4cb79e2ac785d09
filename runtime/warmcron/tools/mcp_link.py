"""One connection to an MCP server, over stdio or HTTP."""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from subprocess import PIPE
from typing import Any

import anyio
import httpx2
from anyio.abc import ByteReceiveStream, ByteSendStream
from anyio.streams.buffered import BufferedByteReceiveStream
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.shared.message import SessionMessage

from warmcron.config.settings import McpServer
from warmcron.config.variables import expand
from warmcron.errors import WarmcronError
from warmcron.tools.definitions import definition
from warmcron.tools.names import qualified
from warmcron.tools.output import capped
from warmcron.tools.processes import Launcher, gather, outlast
from warmcron.tools.residents import Stale
from warmcron.tools.tool import Output, Tool

# Protects memory from a server that never ends a line or an event.
_MAX_MESSAGE_BYTES = 20_000_000
# Protects against a list of tools whose pages never end.
_MAX_PAGES = 200
_SHOWN_STDERR_BYTES = 4000

_Streams = tuple[
    MemoryObjectReceiveStream[SessionMessage | Exception], MemoryObjectSendStream[SessionMessage]
]


class Link:
    def __init__(self, name: str, server: McpServer) -> None:
        self.tools: list[Tool] = []
        self._name = name
        self._server = server
        self._own_names: dict[str, str] = {}
        self._stderr = bytearray()
        self._broken = False
        self._client: Client

    def usable(self) -> bool:
        return not self._broken

    @asynccontextmanager
    async def connected(
        self, launcher: Launcher, folder: Path, environment: Mapping[str, str]
    ) -> AsyncIterator["Link"]:
        url = self._server.url
        transport = self._http(url, environment) if url else self._stdio(launcher, folder)
        try:
            # Checking a result would run the server's patterns on the event loop, with no time limit,
            # and report a call that took effect as failed.
            async with Client(transport, cache=None, validate_tool_results=False) as self._client:
                await self._list_tools()
                yield self
        except Exception as error:
            said = capped(self._stderr.decode(errors="replace"), environment.values(), _SHOWN_STDERR_BYTES)
            raise WarmcronError(f"{_cause(error)}\n{said}".strip()) from error

    async def call(self, name: str, arguments: dict[str, Any]) -> Output:
        if name not in self._own_names:
            raise WarmcronError(f"It no longer offers {name}.")
        try:
            result = await self._client.call_tool(self._own_names[name], arguments)
        except anyio.get_cancelled_exc_class():
            # A server may ignore the notice to cancel, so one that is ours to stop is stopped.
            self._broken |= not self._server.url
            raise
        except SessionNotFoundError as error:
            self._broken = True
            raise Stale(_cause(error)) from error
        except ConnectionClosedError as error:
            self._broken = True
            raise WarmcronError(f"The connection was lost: {_cause(error)}") from error
        except Exception as error:
            raise WarmcronError(_cause(error)) from error
        return Output(_text_of(result), result.is_error)

    async def _list_tools(self) -> None:
        cursor = None
        for _ in range(_MAX_PAGES):
            page = await self._client.list_tools(cursor=cursor)
            for tool in page.tools:
                self._add(tool)
            if not (cursor := page.next_cursor):
                return
        raise WarmcronError(f"Its list of tools is over {_MAX_PAGES} pages long.")

    def _add(self, tool: types.Tool) -> None:
        name = qualified(self._name, tool.name)
        hints = tool.annotations or types.ToolAnnotations()
        self._own_names[name] = tool.name
        self.tools.append(
            Tool(
                name,
                definition(name, tool.description or "", tool.input_schema),
                approval=self._server.approval,
                idempotent=bool(hints.idempotent_hint or hints.read_only_hint),
                read_only=bool(hints.read_only_hint),
                timeout=self._server.timeout,
            )
        )

    @asynccontextmanager
    async def _http(self, url: str, environment: Mapping[str, str]) -> AsyncIterator[Any]:
        headers = {name: expand(value, environment) for name, value in self._server.headers.items()}
        async with (
            # The call's own deadline is the only one.
            httpx2.AsyncClient(headers=headers, timeout=None) as http,
            streamable_http_client(
                expand(url, environment),
                http_client=http,
                max_sse_event_size=_MAX_MESSAGE_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    @asynccontextmanager
    async def _stdio(self, launcher: Launcher, folder: Path) -> AsyncIterator[_Streams]:
        """The package's own transport leaves a wrapper's children running, and holds a line of any length."""
        to_client, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, from_client = anyio.create_memory_object_stream[SessionMessage]()
        with to_client, incoming, outgoing, from_client:
            variables = launcher.variables(self._server.secrets)
            async with (
                launcher.start(self._server.command, folder, variables, stdin=PIPE) as process,
                anyio.create_task_group() as pumps,
            ):
                assert process.stdin
                assert process.stdout
                pumps.start_soon(outlast, process)
                pumps.start_soon(gather, process.stderr, self._stderr)
                pumps.start_soon(self._read, process.stdout, to_client)
                pumps.start_soon(_write, from_client, process.stdin)
                yield incoming, outgoing
                pumps.cancel_scope.cancel()

    async def _read(
        self, stdout: ByteReceiveStream, messages: MemoryObjectSendStream[SessionMessage | Exception]
    ) -> None:
        lines = BufferedByteReceiveStream(stdout)
        with messages, suppress(anyio.IncompleteRead, anyio.DelimiterNotFound, anyio.BrokenResourceError):
            while True:
                line = await lines.receive_until(b"\n", _MAX_MESSAGE_BYTES)
                with suppress(ValueError):  # servers print banners and logs here too
                    message = types.jsonrpc_message_adapter.validate_json(line.decode(errors="replace"))
                    await messages.send(SessionMessage(message))
        self._broken = True


async def _write(messages: MemoryObjectReceiveStream[SessionMessage], stdin: ByteSendStream) -> None:
    with messages, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, OSError):
        async for item in messages:
            await stdin.send(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")


def _text_of(result: types.CallToolResult) -> str:
    if not result.content and result.structured_content is not None:
        return json.dumps(result.structured_content, ensure_ascii=False)
    return "\n".join(map(_block_text, result.content))


def _block_text(block: types.ContentBlock) -> str:
    match block:
        case (
            types.TextContent(text=text)
            | types.EmbeddedResource(resource=types.TextResourceContents(text=text))
        ):
            return text
        case types.ResourceLink():
            return f"{block.name}: {block.uri}"
        case _:
            return f"[{block.type} content is left out: only text is passed on]"


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or type(error).__name__
