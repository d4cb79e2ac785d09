"""Python functions as tools, run in worker processes that are reused."""

import json
import sys
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

import anyio
from anyio.abc import Process, TaskGroup
from anyio.streams.buffered import BufferedByteReceiveStream

from warmcron.clock import Clock
from warmcron.config.settings import DeclaredTool
from warmcron.errors import WarmcronError
from warmcron.tools.command import schedule_variables
from warmcron.tools.output import GATHER_BYTES
from warmcron.tools.process_pool import ProcessPool
from warmcron.tools.processes import Launcher, ending
from warmcron.tools.tool import Output
from warmcron.tools.toolset import Toolset

# -B, because cached bytecode hides an edit that keeps a file's size within one second.
_WORKER = (sys.executable, "-P", "-B", str(Path(__file__).with_name("python_worker.py")))
_IMPORT_ROOT = Path(__file__).parents[2]
# JSON spends up to 12 bytes on a character.
_MAX_REPLY_BYTES = 16 * GATHER_BYTES


@dataclass(frozen=True)
class Function:
    target: str  # "module:function"
    folder: Path = _IMPORT_ROOT
    secrets: tuple[str, ...] = ()
    env: tuple[tuple[str, str], ...] = ()
    toolset: Toolset | None = field(default=None, compare=False)  # of the schedule that calls it

    @classmethod
    def of(cls, toolset: Toolset, declared: DeclaredTool) -> "Function":
        assert declared.python
        return cls(declared.python, toolset.root, declared.secrets, tuple(declared.env.items()), toolset)


@dataclass(frozen=True)
class Signature:
    description: str
    schema: dict[str, Any]


@dataclass(frozen=True)
class _Reply:
    text: str
    failed: bool
    sources: dict[str, int]  # the modification time of each of the user's modules that is loaded

    def is_current(self) -> bool:
        try:
            return all(Path(file).stat().st_mtime_ns == time for file, time in self.sources.items())
        except OSError:
            return False


class _Worker:
    def __init__(self, process: Process) -> None:
        assert process.stdin
        assert process.stdout
        self._process = process
        self._requests = process.stdin
        self._replies = BufferedByteReceiveStream(process.stdout)
        self._last: _Reply | None = _Reply("", False, {})  # None while a request is unanswered

    def usable(self) -> bool:
        return self._process.returncode is None and self._last is not None and self._last.is_current()

    async def ask(
        self, target: str, arguments: Mapping[str, Any] | None, variables: Mapping[str, str]
    ) -> _Reply:
        request = json.dumps(
            {"target": target, "arguments": arguments, "variables": variables, "limit": GATHER_BYTES}
        )
        self._last = None
        try:
            await self._requests.send(f"{request}\n".encode())
            line = await self._replies.receive_until(b"\n", _MAX_REPLY_BYTES)
        except (anyio.IncompleteRead, anyio.BrokenResourceError) as error:
            raise WarmcronError(f"The Python process {ending(await self._process.wait())}.") from error
        self._last = _Reply(**json.loads(line))
        return self._last


class PythonWorkers:
    def __init__(self, launcher: Launcher, tasks: TaskGroup, clock: Clock) -> None:
        self._launcher = launcher
        self._workers = ProcessPool[_Worker](tasks, clock, shared=False)
        self._described: dict[Function, _Reply] = {}
        self._describing: defaultdict[Function, anyio.Lock] = defaultdict(anyio.Lock)

    async def describe(self, function: Function) -> Signature:
        async with self._describing[function]:
            reply = self._described.get(function)
            if reply is None or not reply.is_current():
                reply = await self._ask(function, None, {})
                if reply.failed:
                    raise WarmcronError(f"Cannot load {function.target}: {reply.text}")
                self._described[function] = reply
        return Signature(**json.loads(reply.text))

    async def call(self, function: Function, arguments: Mapping[str, Any]) -> Output:
        reply = await self._ask(
            function, arguments, await schedule_variables(function.toolset) if function.toolset else {}
        )
        return Output(reply.text, reply.failed)

    async def _ask(
        self, function: Function, arguments: Mapping[str, Any] | None, for_call: Mapping[str, str]
    ) -> _Reply:
        # A fixed hash seed keeps a schema that is built from a set the same on every start.
        variables = self._launcher.variables(function.secrets, dict(function.env)) | {"PYTHONHASHSEED": "0"}

        @asynccontextmanager
        async def start() -> AsyncIterator[_Worker]:
            async with self._launcher.start(
                _WORKER, function.folder, variables, stdin=PIPE, stderr=DEVNULL
            ) as process:
                yield _Worker(process)

        # Only functions with the very same variables share a worker.
        key = (function.folder, frozenset(variables.items()))
        async with self._workers.lease(key, start) as worker:
            return await worker.ask(function.target, arguments, for_call)
