"""One connection to an MCP server: its tools, its instructions and calls to it."""

import json
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import anyio
import httpx2
from mcp import Client, types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types.methods import validate_server_result

from warmcron.config.settings import McpServer
from warmcron.errors import WarmcronError
from warmcron.tools.mcp.http import http_transports, network_problem
from warmcron.tools.mcp.listing import Listed, read_listing
from warmcron.tools.mcp.results import as_json, read_result
from warmcron.tools.mcp.stdio import Stdio
from warmcron.tools.mcp.transport import StaleSession, Transport
from warmcron.tools.processes import Launcher, ProcessSpec
from warmcron.tools.tool import Output, numbered

# Protects against a list of tools whose pages never end.
_MAX_PAGES = 200

# Without a handler, the package's tracebacks go to standard error, where nothing masks a URL in them.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())


class Connection:
    def __init__(self, name: str, server: McpServer) -> None:
        self.listed: dict[str, Listed] = {}
        self.instructions = ""
        self._name = name
        self._server = server
        self._entries: list[object] = []
        self._broken = False
        self._transport: Transport
        self._client: Client

    def usable(self) -> bool:
        return not (self._broken or self._transport.ended)

    @asynccontextmanager
    async def connected(
        self, launcher: Launcher, spec: ProcessSpec | None, environment: Mapping[str, str]
    ) -> AsyncIterator[Connection]:
        """Start the server from its spec or, if it has none, reach it at its URL. Then list its tools."""
        if spec:
            transports: list[Transport] = [Stdio(launcher, spec)]
        else:  # making an HTTP client reads the machine's certificates
            transports = await anyio.to_thread.run_sync(http_transports, self._server, environment)
        try:
            async with AsyncExitStack() as stack:
                await self._open(stack, transports)
                self.instructions = _well_formed(self._client.instructions or "").strip()
                await self._list_tools()
                yield self
        except Exception as error:
            raise WarmcronError(f"{_cause(error)}\n{self._transport.said}".strip()) from error

    async def call(self, name: str, arguments: dict[str, Any]) -> Output:
        if name not in self.listed:
            raise WarmcronError(f"It no longer offers {name}.")
        try:
            result = await self._client.call_tool(self.listed[name].own_name, arguments)
        except anyio.get_cancelled_exc_class():
            # A server may ignore the notice to cancel, so one that is ours to stop is stopped.
            self._broken |= not self._server.url
            raise
        except SessionNotFoundError as error:
            self._broken = True
            raise StaleSession(_cause(error)) from error
        except ConnectionClosedError as error:
            self._broken = True
            raise WarmcronError(f"{_cause(error)} {self._transport.said}".strip()) from error
        except Exception as error:
            raise WarmcronError(_cause(error)) from error
        text, *files = (block.text for block in result.content if isinstance(block, types.TextContent))
        return Output(text, result.is_error, numbered(files))

    async def _open(self, stack: AsyncExitStack, transports: list[Transport]) -> None:
        failures = []
        for self._transport in transports:
            # Checking a result would run the server's patterns on the event loop, with no time limit,
            # and report a call that took effect as failed.
            client = Client(
                self._transport.streams(), cache=None, validate_tool_results=False, middleware=[self._lenient]
            )
            try:
                self._client = await stack.enter_async_context(client)
            except Exception as error:
                if not self._transport.mismatched:
                    raise
                failures.append(_cause(error))
            else:
                return
        raise WarmcronError(next((each for each in failures if "HTTP" in each), failures[0]))

    async def _lenient(self, message: Any, call_next: Any) -> dict[str, Any]:
        """Read each result before the package does, which refuses the whole of it for one odd part."""
        result: dict[str, Any] = await call_next(message)
        if message.method == "tools/list" and isinstance(entries := result.get("tools"), list):
            entries = _well_formed(entries)
            self._entries += entries
            # The package needs a tool's schema to know which of its arguments go in HTTP headers.
            return result | {"tools": [each for each in entries if self._parses(result | {"tools": [each]})]}
        if message.method == "tools/call" and result.get("resultType", "complete") == "complete":
            text, files = read_result(result)
            blocks = [{"type": "text", "text": each} for each in (_well_formed(text), *files)]
            return {"content": blocks, "isError": bool(result.get("isError")), "resultType": "complete"}
        if not isinstance(result.get("instructions") or "", str):
            return result | {"instructions": as_json(result["instructions"])}
        return result

    def _parses(self, page: dict[str, Any]) -> bool:
        try:
            validate_server_result("tools/list", self._client.protocol_version, page)
            types.ListToolsResult.model_validate(page)
        except ValueError:
            return False
        return True

    async def _list_tools(self) -> None:
        """Ask for each page, whose entries `_lenient` keeps.

        An empty cursor is a valid one, but some servers mean the end by it. Those refuse it or start over.
        """
        cursor: str | None = None
        asked: list[str | None] = []
        while cursor not in asked:  # None, after the last page, was the first cursor
            if len(asked) == _MAX_PAGES:
                raise WarmcronError(f"Its list of tools is over {_MAX_PAGES} pages long.")
            asked.append(cursor)
            try:
                cursor = (await self._client.list_tools(cursor=cursor)).next_cursor
            except MCPError as error:
                if cursor != "" or isinstance(error, ConnectionClosedError):
                    raise
        self.listed = await anyio.to_thread.run_sync(
            read_listing, self._name, self._server, self._entries, abandon_on_cancel=True
        )


def _well_formed(value: Any) -> Any:
    """Without the halves of surrogate pairs that JavaScript leaves when it cuts a text."""
    return json.loads(as_json(value).encode(errors="replace"))


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    for each in (error, error.__cause__):
        if isinstance(each, httpx2.TransportError):
            return network_problem(each)
    if isinstance(error, ConnectionClosedError):
        return f"The connection was lost: {error}."
    if isinstance(error, MCPError) and error.error.data not in (None, ""):
        return f"{error}\n{as_json(error.error.data)}"
    return str(error) or type(error).__name__
