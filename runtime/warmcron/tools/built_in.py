"""Runs the file tools and the shell."""

from collections.abc import Callable
from functools import partial
from typing import Any

import anyio
from pydantic_core import to_jsonable_python

from warmcron.errors import WarmcronError
from warmcron.tools import files, search, writing
from warmcron.tools.command import schedule_variables
from warmcron.tools.definitions import WORKSPACE_NAMES
from warmcron.tools.processes import Launcher
from warmcron.tools.python import Function, PythonWorkers
from warmcron.tools.shell import allowed_argv
from warmcron.tools.tool import Output
from warmcron.tools.toolset import Toolset

_READERS: dict[str, Callable[..., str]] = {"read_file": files.read_file, "list_files": search.list_files}
_WRITERS: dict[str, Callable[..., str]] = {"write_file": writing.write_file, "edit_file": writing.edit_file}
# In a worker, where a timeout can stop a pattern that backtracks without end.
_SEARCH = Function("warmcron.tools.search:search_files")


class Builtins:
    def __init__(self, launcher: Launcher, workers: PythonWorkers) -> None:
        self._launcher = launcher
        self._workers = workers
        # One change at a time, so that no edit starts from text that another is replacing.
        self._writing = anyio.CapacityLimiter(1)

    async def call(self, toolset: Toolset, name: str, arguments: dict[str, Any]) -> Output:
        if name in WORKSPACE_NAMES:
            await anyio.to_thread.run_sync(toolset.workspace.create, abandon_on_cancel=True)
        if name in _READERS:
            read = partial(_READERS[name], toolset.workspace, **arguments)
            return Output(await anyio.to_thread.run_sync(read, abandon_on_cancel=True))
        if name in _WRITERS:
            write = partial(_WRITERS[name], toolset.workspace, self._launcher.possible_secrets(), **arguments)
            return Output(await anyio.to_thread.run_sync(write, limiter=self._writing))
        if name == "search_files":
            return await self._workers.call(
                _SEARCH, arguments | {"workspace": to_jsonable_python(toolset.workspace)}
            )
        if name == "shell":
            command = arguments["command"]
            argv = allowed_argv(command, toolset.options.shell_allow) or ["/bin/sh", "-c", "--", command]
            plain = await schedule_variables(toolset)
            return (await self._launcher.run(argv, toolset.workspace.folder, plain=plain)).output()
        raise WarmcronError(f"{name} is not a tool that runs here.")
