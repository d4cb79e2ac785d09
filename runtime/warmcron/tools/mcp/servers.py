"""The MCP servers of running schedules. Each schedule has its own connection to each of its servers."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from importlib import import_module
from typing import Any, NamedTuple

import anyio
from anyio.abc import TaskGroup

from warmcron.clock import Clock
from warmcron.config.problems import suggest
from warmcron.config.settings import McpServer
from warmcron.errors import WarmcronError
from warmcron.tools.command import spec_for
from warmcron.tools.mcp.transport import StaleSession
from warmcron.tools.names import server_of
from warmcron.tools.output import capped
from warmcron.tools.process_pool import ProcessPool
from warmcron.tools.processes import Launcher, ProcessSpec
from warmcron.tools.sandbox.boundary import Report
from warmcron.tools.sandbox.wording import about_refusals
from warmcron.tools.tool import Output, Tool
from warmcron.tools.toolset import Toolset
lazy from warmcron.tools.mcp.connection import Connection

# Every request pays for them.
_MAX_INSTRUCTION_BYTES = 16_000


class _Key(NamedTuple):
    schedule_id: str
    name: str
    server: McpServer
    spec: ProcessSpec | None  # None for a server at a URL


class McpServers:
    def __init__(
        self, launcher: Launcher, environment: Callable[[], Mapping[str, str]], tasks: TaskGroup, clock: Clock
    ) -> None:
        self._launcher = launcher
        self._environment = environment
        self._pool = ProcessPool(self._connect, tasks, clock, shared=True)

    async def describe(self, toolset: Toolset, server: str) -> list[Tool]:
        async with self._connection(toolset, server) as connection:
            offered = {name: listed.tool for name, listed in connection.listed.items()}
        for name in (*toolset.tools, *toolset.options.deferred):
            if name != server and server_of(name, [server]) and name not in offered:
                raise WarmcronError(f"It has no tool {name}.{suggest(name, sorted(offered))}")
        tools = [tool for name, tool in offered.items() if toolset.lists(name)]
        instructions = capped(connection.instructions, self._environment().values(), _MAX_INSTRUCTION_BYTES)
        first = next((tool for tool in tools if not tool.left_out), None)
        return [replace(tool, instructions=instructions) if tool is first else tool for tool in tools]

    async def call(self, toolset: Toolset, server: str, name: str, arguments: dict[str, Any]) -> Output:
        output = await self._call(toolset, server, name, arguments)
        if output.is_error and (boundary := toolset.boundary(server)):
            return replace(output, text=output.text + about_refusals(boundary, Report(1), output.text))
        return output

    async def _call(self, toolset: Toolset, server: str, name: str, arguments: dict[str, Any]) -> Output:
        try:
            with suppress(StaleSession):
                async with self._connection(toolset, server) as connection:
                    return await connection.call(name, arguments)
            async with self._connection(toolset, server) as connection:
                return await connection.call(name, arguments)
        except WarmcronError as error:
            raise WarmcronError(f"The call to the MCP server {server} failed. {error}") from error

    async def release(self, toolset: Toolset) -> None:
        await self._pool.stop_idle(lambda key: key.schedule_id == toolset.schedule_id)

    @asynccontextmanager
    async def _connection(self, toolset: Toolset, name: str) -> AsyncIterator[Connection]:
        server = toolset.servers[name]
        spec = None if server.url else await spec_for(toolset, name, server, server.command)
        async with self._pool.lease(_Key(toolset.schedule_id, name, server, spec)) as connection:
            yield connection

    @asynccontextmanager
    async def _connect(self, key: _Key) -> AsyncIterator[Connection]:
        # The mcp package takes about a second to import, which would stall every other run.
        module = await anyio.to_thread.run_sync(import_module, "warmcron.tools.mcp.connection")
        connection: Connection = module.Connection(key.name, key.server)
        async with connection.connected(self._launcher, key.spec, self._environment()):
            yield connection
