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
from warmcron.tools.kit import Kit
from warmcron.tools.names import server_of
from warmcron.tools.output import capped
from warmcron.tools.processes import Launcher
from warmcron.tools.residents import Residents, Stale
from warmcron.tools.tool import Output, Tool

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
        self._links: Residents[Link] = Residents(tasks, clock, shared=True)

    async def describe(self, kit: Kit, server: str) -> list[Tool]:
        async with self._link(kit, server) as link:
            offered = {name: listed.tool for name, listed in link.listed.items()}
        for name in (*kit.tools, *kit.options.deferred):
            if name != server and server_of(name, [server]) and name not in offered:
                raise WarmcronError(f"It has no tool {name}.{suggest(name, sorted(offered))}")
        tools = [tool for name, tool in offered.items() if kit.lists(name)]
        instructions = capped(link.instructions, self._environment().values(), _MAX_INSTRUCTION_BYTES)
        first = next((tool for tool in tools if not tool.left_out), None)
        return [replace(tool, instructions=instructions) if tool is first else tool for tool in tools]

    async def call(self, kit: Kit, server: str, name: str, arguments: dict[str, Any]) -> Output:
        try:
            with suppress(Stale):
                async with self._link(kit, server) as link:
                    return await link.call(name, arguments)
            async with self._link(kit, server) as link:
                return await link.call(name, arguments)
        except WarmcronError as error:
            raise WarmcronError(f"The call to the MCP server {server} failed. {error}") from error

    async def release(self, kit: Kit) -> None:
        await self._links.stop_idle(lambda key: isinstance(key, tuple) and key[0] == kit.schedule_id)

    def _link(self, kit: Kit, name: str) -> AbstractAsyncContextManager["Link"]:
        key = (kit.schedule_id, kit.root, name, kit.servers[name].model_dump_json())
        return self._links.lease(key, partial(self._connect, kit, name))

    @asynccontextmanager
    async def _connect(self, kit: Kit, name: str) -> AsyncIterator["Link"]:
        # The mcp package takes about a second to import, which would stall every other run.
        module = await anyio.to_thread.run_sync(import_module, "warmcron.tools.mcp_link")
        link: Link = module.Link(name, kit.servers[name])
        async with link.connected(self._launcher, kit.root, self._environment()):
            yield link
