"""The MCP servers of running schedules. Each schedule has its own connection to each of its servers."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import anyio
from anyio.abc import TaskGroup

from warmcron.clock import Clock
from warmcron.config.problems import suggest
from warmcron.errors import WarmcronError
from warmcron.tools.names import server_of
from warmcron.tools.output import capped
from warmcron.tools.process_pool import ProcessPool, Stale
from warmcron.tools.processes import Launcher
from warmcron.tools.tool import Output, Tool
from warmcron.tools.toolset import Toolset

if TYPE_CHECKING:
    from warmcron.tools.mcp_link import Link

# Every request pays for them.
_MAX_INSTRUCTION_BYTES = 16_000


class McpServers:
    def __init__(
        self, launcher: Launcher, environment: Callable[[], Mapping[str, str]], tasks: TaskGroup, clock: Clock
    ) -> None:
        self._launcher = launcher
        self._environment = environment
        self._links: ProcessPool[Link] = ProcessPool(tasks, clock, shared=True)

    async def describe(self, toolset: Toolset, server: str) -> list[Tool]:
        async with self._link(toolset, server) as link:
            offered = {name: listed.tool for name, listed in link.listed.items()}
        for name in (*toolset.tools, *toolset.options.deferred):
            if name != server and server_of(name, [server]) and name not in offered:
                raise WarmcronError(f"It has no tool {name}.{suggest(name, sorted(offered))}")
        tools = [tool for name, tool in offered.items() if toolset.lists(name)]
        instructions = capped(link.instructions, self._environment().values(), _MAX_INSTRUCTION_BYTES)
        first = next((tool for tool in tools if not tool.left_out), None)
        return [replace(tool, instructions=instructions) if tool is first else tool for tool in tools]

    async def call(self, toolset: Toolset, server: str, name: str, arguments: dict[str, Any]) -> Output:
        try:
            with suppress(Stale):
                async with self._link(toolset, server) as link:
                    return await link.call(name, arguments)
            async with self._link(toolset, server) as link:
                return await link.call(name, arguments)
        except WarmcronError as error:
            raise WarmcronError(f"The call to the MCP server {server} failed. {error}") from error

    async def release(self, toolset: Toolset) -> None:
        await self._links.stop_idle(lambda key: isinstance(key, tuple) and key[0] == toolset.schedule_id)

    def _link(self, toolset: Toolset, name: str) -> AbstractAsyncContextManager["Link"]:
        key = (toolset.schedule_id, toolset.root, name, toolset.servers[name].model_dump_json())
        return self._links.lease(key, partial(self._connect, toolset, name))

    @asynccontextmanager
    async def _connect(self, toolset: Toolset, name: str) -> AsyncIterator["Link"]:
        # The mcp package takes about a second to import, which would stall every other run.
        module = await anyio.to_thread.run_sync(import_module, "warmcron.tools.mcp_link")
        link: Link = module.Link(name, toolset.servers[name])
        async with link.connected(self._launcher, toolset.root, self._environment()):
            yield link
