"""Describes and runs the tools of any schedule, and owns every process that they start."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, nullcontext, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import IO, Any, Self

import anyio

from warmcron.clock import Clock
from warmcron.config.masking import Masker
from warmcron.config.sources import Source
from warmcron.config.variables import expand, variables_of
from warmcron.errors import WarmcronError
from warmcron.tools import skill_files
from warmcron.tools.capture import Printed
from warmcron.tools.command import run_command, run_shell, schedule_variables, try_sandbox
from warmcron.tools.definitions import (
    TOOL_SEARCH,
    WORKSPACE_NAMES,
    builtin_tools,
    declared_tool,
    object_schema,
)
from warmcron.tools.fetch.fetcher import Document, Fetcher
from warmcron.tools.fetch.validators import Validators
from warmcron.tools.files.file_tools import FileTools
from warmcron.tools.gate import GateResult, run_into
from warmcron.tools.input_schemas import with_schema
from warmcron.tools.limits import Slots, within
from warmcron.tools.marks import marked_input, note
from warmcron.tools.mcp.servers import McpServers
from warmcron.tools.media.converter import Converter
from warmcron.tools.names import covers, server_of
from warmcron.tools.output import capped
from warmcron.tools.processes import Launcher, ProcessSpec
from warmcron.tools.python import PythonWorkers
from warmcron.tools.sandbox.workspace_lock import WorkspaceLock
from warmcron.tools.skills import READ_SKILL_FILE
from warmcron.tools.tool import Kind, Output, Tool
from warmcron.tools.toolset import Toolset

# Protects a schedule from a gate or a source that hangs.
GATE_TIME = timedelta(minutes=5)
# Starting a worker or a server and reading its tools. It may have to download itself first.
_DESCRIBE_TIME = timedelta(minutes=2)
# Protects the machine's memory from a turn of hundreds of calls; the rest wait.
_MAX_BUSY_WORKERS = 32
NO_OUTPUT = "(no output)"


class Toolbox:
    """Lists and runs tools, gates and sources. Leaving its context stops every process that they started."""

    def __init__(self, environment: Callable[[], Mapping[str, str]], clock: Clock) -> None:
        self._environment = environment
        self._clock = clock
        self._stack = AsyncExitStack()
        self._workspace_lock = WorkspaceLock()
        self._sandbox_works = False

    async def __aenter__(self) -> Self:
        self._launcher = Launcher(self._environment)
        self._stack.push_async_callback(self._launcher.aclose)
        tasks = await self._stack.enter_async_context(anyio.create_task_group())
        self._stack.callback(tasks.cancel_scope.cancel)
        self._workers = PythonWorkers(self._launcher, tasks, self._clock)
        self._servers = McpServers(self._launcher, self._environment, tasks, self._clock)
        self._files = FileTools(self._launcher, self._workers)
        self._fetcher = Fetcher(self._workers, self._clock)
        self.converter = Converter(self._workers, self._environment)
        self._worker_slots = Slots(_MAX_BUSY_WORKERS)
        return self

    async def __aexit__(self, *_: object) -> None:
        # The task group does not see the caller's exception, so it does not wrap it in a group.
        await self._stack.aclose()

    async def describe(self, toolset: Toolset) -> tuple[Tool, ...]:
        """List a toolset's tools, with those that are left out and the reason for each."""
        if toolset.boundaries and not self._sandbox_works:
            await self._describe("sandbox", partial(try_sandbox, self._launcher, toolset))
            self._sandbox_works = True
        built_in = builtin_tools(toolset.options, toolset.sandbox)
        tools = [tool for name, tool in built_in.items() if name in toolset.tools]
        for name in toolset.declared:
            tools.append(
                await self._describe(f"tool {name}", partial(self._describe_declared, toolset, name))
            )
        for name in toolset.servers:
            tools += await self._describe(f"MCP server {name}", partial(self._describe_server, toolset, name))
        if toolset.options.deferred:
            tools = [*(_deferred_if_asked(toolset, tool) for tool in tools), TOOL_SEARCH]
        return tuple(sorted(tools, key=lambda tool: tool.name))

    async def call(self, toolset: Toolset, tool: Tool, input: dict[str, Any]) -> Output:  # noqa: A002
        """Run a call whose input and approval have been checked. Every failure comes back as an output."""
        printed = Printed()
        try:
            output = await self._run_in_time(toolset, tool, input, printed)
        except Exception as error:
            output = Output(explained(error) + printed.before_the_stop(), is_error=True)
        text = output.text
        if tool.read_only and (found := marked_input(input)):  # or an empty answer would pass for the truth
            text = f"{note(f'The input {found}. It was taken literally.')}\n{text}"
        text = self.masker(toolset)(self._capped(text))
        return replace(output, text=text if text.strip() or output.attachments else NO_OUTPUT)

    async def run_gate(
        self, toolset: Toolset, variables: Mapping[str, str], stdin: bytes, output: IO[bytes]
    ) -> GateResult:
        """Run the gate with these further variables, and write its standard output, unmasked, to `output`."""
        if toolset.fresh_workspace:  # a gate may fill it
            await schedule_variables(toolset)
        env = {**toolset.variables, **variables}
        spec = ProcessSpec(toolset.gate, toolset.root, env, frozenset(toolset.gate_secrets), stdin=stdin)
        return await self._run_into(toolset, spec, output)

    async def run_source(
        self, toolset: Toolset, source: Source, variables: Mapping[str, str], output: IO[bytes]
    ) -> GateResult:
        """Run a source's command as a gate is run."""
        env = {**await schedule_variables(toolset), **variables}
        return await self._run_into(
            toolset, ProcessSpec(source.command, toolset.root, env, frozenset(source.secrets)), output
        )

    async def fetch_source(
        self, toolset: Toolset, url: str, known: Validators | None, file: Path
    ) -> Document | None:
        """Write a source's document, unmasked, to `file`, or return None if it is not modified."""
        return await self._fetcher.save(toolset, expand(url, self._environment()), known, file)

    async def release(self, toolset: Toolset) -> None:
        """Stop a schedule's MCP servers now that its occurrence has ended, unless a call is using them."""
        await self._servers.release(toolset)
        if toolset.fresh_workspace:
            with suppress(OSError):  # only an empty one goes, of which a gate could leave one a minute
                toolset.workspace.folder.rmdir()

    def masker(self, toolset: Toolset) -> Masker:
        """The mask for the toolset's own secrets. A run can outlive the config that named them."""
        by_name = (toolset.declared, toolset.servers, toolset.source_tools, toolset.source_servers)
        tables = [toolset, *(table for each in by_name for table in each.values())]
        names = {name for table in tables for _, name in variables_of(table)}
        return Masker(self._environment().get(name, "") for name in names)

    async def _run_into(self, toolset: Toolset, spec: ProcessSpec, output: IO[bytes]) -> GateResult:
        try:
            done = await within(self._clock, GATE_TIME, partial(run_into, self._launcher, spec, output))
        except Exception as error:
            return GateResult(None, explained(error))
        return replace(done, error=self.masker(toolset)(self._capped(done.error)))

    async def _describe_declared(self, toolset: Toolset, name: str) -> Tool:
        declared = toolset.declared[name]
        description, schema = declared.description, object_schema(declared.parameters)
        if declared.python:
            docstring, signature = await self._workers.describe(toolset, declared)
            description = description or docstring
            schema = schema if declared.parameters else signature
        return with_schema(declared_tool(name, declared, description), schema)

    async def _describe_server(self, toolset: Toolset, server: str) -> list[Tool]:
        mask = self.masker(toolset)
        try:
            tools = await self._servers.describe(toolset, server)
        except WarmcronError as error:
            raise WarmcronError(mask(str(error))) from error
        return [tool.masked(mask) for tool in tools]

    async def _run_in_time(
        self, toolset: Toolset, tool: Tool, arguments: dict[str, Any], printed: Printed
    ) -> Output:
        """Run a call within the tool's timeout, which starts once it is the call's turn."""
        if tool.kind is not Kind.LOCAL or not toolset.lists(tool.name):
            raise WarmcronError(f"{tool.name} is not a tool that this schedule may run.")
        if tool.name == "fetch":
            return await self._fetcher.fetch(toolset, arguments, tool.timeout)
        declared = toolset.declared.get(tool.name)
        needs_worker = tool.name == "search_files" or (declared and declared.python)
        is_sandboxed = (server_of(tool.name, toolset.servers) or tool.name) in toolset.boundaries
        needs_lock = is_sandboxed or tool.name in WORKSPACE_NAMES  # another schedule may share the folder
        async with (
            self._workspace_lock.take(toolset.workspace.folder, is_sandboxed=is_sandboxed)
            if needs_lock
            else nullcontext(),
            self._worker_slots.take(toolset.schedule_id) if needs_worker else nullcontext(),
        ):
            return await within(
                self._clock, tool.timeout, partial(self._run, toolset, tool, arguments, printed)
            )

    async def _run(self, toolset: Toolset, tool: Tool, arguments: dict[str, Any], printed: Printed) -> Output:
        arguments = {tool.own_keys.get(key, key): value for key, value in arguments.items()}
        if toolset.skills and (tool.name == READ_SKILL_FILE or tool.name in skill_files.FILE_READERS):
            return await skill_files.read(self._files, toolset, tool.name, arguments)
        if server := server_of(tool.name, toolset.servers):
            return await self._servers.call(toolset, server, tool.name, arguments)
        if tool.name == "shell":
            return await run_shell(self._launcher, toolset, arguments["command"], printed)
        declared = toolset.declared.get(tool.name)
        if declared is None:
            return await self._files.call(toolset.workspace, tool.name, arguments)
        if declared.python:
            return await self._workers.call(toolset, declared, arguments)
        return await run_command(self._launcher, toolset, tool.name, arguments, printed)

    async def _describe[T](self, subject: str, work: Callable[[], Awaitable[T]]) -> T:
        try:
            return await within(self._clock, _DESCRIBE_TIME, work)
        except Exception as error:
            raise WarmcronError(self._capped(f"The {subject} cannot be used. {explained(error)}")) from error

    def _capped(self, text: str) -> str:
        return capped(text, self._environment().values())


def _deferred_if_asked(toolset: Toolset, tool: Tool) -> Tool:
    if covers(toolset.options.deferred, tool.name, toolset.servers):
        return replace(tool, definition={"defer_loading": True, **tool.definition})
    return tool


def explained(error: Exception) -> str:
    return str(error) if isinstance(error, WarmcronError) else f"{type(error).__name__}: {error}"
