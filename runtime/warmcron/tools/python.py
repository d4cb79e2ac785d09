"""Python functions as tools, run in worker processes that are reused."""

import json
import sys
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

import anyio
from anyio.abc import Process, TaskGroup
from anyio.streams.buffered import BufferedByteReceiveStream

from warmcron.clock import Clock
from warmcron.config.settings import DeclaredTool
from warmcron.errors import WarmcronError
from warmcron.tools.command import schedule_variables, with_defaults
from warmcron.tools.limits import within
from warmcron.tools.output import GATHER_BYTES
from warmcron.tools.process_pool import ProcessPool
from warmcron.tools.processes import Launcher, ProcessSpec, ending
from warmcron.tools.tool import Output, numbered
from warmcron.tools.toolset import Toolset

# -B, because cached bytecode hides an edit that keeps a file's size within one second.
_WORKER = (sys.executable, "-P", "-B", str(Path(__file__).with_name("python_worker.py")))
# A fixed hash seed keeps what is built from a set, such as a schema, the same on every start.
_WORKER_ENV = {"PYTHONHASHSEED": "0"}
_BUILT_IN = ProcessSpec((*_WORKER, "--built-in"), Path(__file__).parents[2], _WORKER_ENV)
_MAX_FILE_BYTES = 50_000_000  # of the images and PDFs of one call
# JSON spends up to 12 bytes on a character, and Base64 four on every three.
_MAX_REPLY_BYTES = 16 * GATHER_BYTES + 2 * _MAX_FILE_BYTES

# A worker's spec, and its environment, so that it is not reused once a secret has a new value.
_Key = tuple[ProcessSpec, dict[str, str]]


@dataclass(frozen=True)
class _Reply:
    text: str
    failed: bool
    sources: dict[str, int]  # the modification time of each of the user's modules that is loaded
    files: Sequence[str] = ()  # in Base64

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
            {
                "target": target,
                "arguments": arguments,
                "variables": variables,
                "limit": GATHER_BYTES,
                "file_limit": _MAX_FILE_BYTES,
            }
        )
        self._last = None
        try:
            await self._requests.send(f"{request}\n".encode())
            line = await self._replies.receive_until(b"\n", _MAX_REPLY_BYTES)
        except (anyio.IncompleteRead, anyio.BrokenResourceError) as error:
            raise WarmcronError(f"The Python process {ending(await self._process.wait())}.") from error
        reply = _Reply(**json.loads(line))
        self._last = replace(reply, files=())
        return reply


class PythonWorkers:
    """Describes and calls functions. All that have the same policy share their workers."""

    def __init__(self, launcher: Launcher, tasks: TaskGroup, clock: Clock) -> None:
        self._launcher = launcher
        self._clock = clock
        self._pool = ProcessPool(self._start, tasks, clock, shared=False)
        self._described: dict[tuple[ProcessSpec, str], _Reply] = {}
        self._describing: defaultdict[tuple[ProcessSpec, str], anyio.Lock] = defaultdict(anyio.Lock)

    async def describe(self, toolset: Toolset, declared: DeclaredTool) -> tuple[str, dict[str, Any]]:
        """The description and the input schema of a declared function."""
        spec, target = function = _function(toolset, declared)
        async with self._describing[function]:
            reply = self._described.get(function)
            if reply is None or not reply.is_current():
                async with self._worker(spec) as worker:
                    reply = await worker.ask(target, None, {})
                if reply.failed:
                    raise WarmcronError(f"Cannot load {target}: {reply.text}")
                self._described[function] = reply
        signature = json.loads(reply.text)
        return signature["description"], signature["schema"]

    async def call(self, toolset: Toolset, declared: DeclaredTool, arguments: Mapping[str, Any]) -> Output:
        """Call a declared function."""
        spec, target = _function(toolset, declared)
        variables = await schedule_variables(toolset)
        async with self._worker(spec) as worker:
            reply = await worker.ask(target, with_defaults(declared, arguments), variables)
        return Output(reply.text, reply.failed, numbered(reply.files))

    async def call_built_in(self, target: str, arguments: Mapping[str, Any]) -> Output:
        """Call one of warmcron's own functions, named as "module:function", where a timeout can stop it."""
        async with self._worker(_BUILT_IN) as worker:
            reply = await worker.ask(target, arguments, {})
        return Output(reply.text, reply.failed)

    async def convert(self, target: str, arguments: Mapping[str, Any], time: timedelta) -> Output:
        """Call a built-in function on a file from outside. Running out of time or memory gives an error."""
        try:
            return await within(self._clock, time, partial(self.call_built_in, target, arguments))
        except WarmcronError as error:
            return Output(str(error), is_error=True)

    def _worker(self, spec: ProcessSpec) -> AbstractAsyncContextManager[_Worker]:
        return self._pool.lease((spec, self._launcher.environment_of(spec)))

    @asynccontextmanager
    async def _start(self, key: _Key) -> AsyncIterator[_Worker]:
        async with self._launcher.start(key[0], stdin=PIPE, stderr=DEVNULL) as process:
            yield _Worker(process)


def _function(toolset: Toolset, declared: DeclaredTool) -> tuple[ProcessSpec, str]:
    """The spec of a declared function's workers, and its "module:function"."""
    assert declared.python
    spec = ProcessSpec(_WORKER, toolset.root, declared.env | _WORKER_ENV, frozenset(declared.secrets))
    return spec, declared.python
