"""Runs each file tool, in a thread or a worker, since they all block."""

from collections.abc import Callable
from functools import partial
from typing import Any

import anyio
from pydantic_core import to_jsonable_python

from warmcron.errors import WarmcronError
from warmcron.tools.files import reading, search, writing
from warmcron.tools.processes import Launcher
from warmcron.tools.python import PythonWorkers
from warmcron.tools.tool import Output
from warmcron.tools.workspace import Workspace

_WRITERS: dict[str, Callable[..., str]] = {"write_file": writing.write_file, "edit_file": writing.edit_file}


class FileTools:
    def __init__(self, launcher: Launcher, workers: PythonWorkers) -> None:
        self._launcher = launcher
        self._workers = workers
        # One change at a time, so that no edit starts from text that another is replacing.
        self._writing = anyio.CapacityLimiter(1)

    async def call(self, workspace: Workspace, name: str, arguments: dict[str, Any]) -> Output:
        await anyio.to_thread.run_sync(workspace.create, abandon_on_cancel=True)
        if name == "read_file":
            read = partial(reading.read_file, workspace, **arguments)
            return await anyio.to_thread.run_sync(read, abandon_on_cancel=True)
        if name == "list_files":
            listing = partial(search.list_files, workspace, **arguments)
            return Output(await anyio.to_thread.run_sync(listing, abandon_on_cancel=True))
        if name in _WRITERS:
            write = partial(_WRITERS[name], workspace, self._launcher.possible_secrets(), **arguments)
            return Output(await anyio.to_thread.run_sync(write, limiter=self._writing))
        if name == "search_files":  # in a worker, where a timeout can stop a pattern that never finishes
            request = arguments | {"workspace_json": to_jsonable_python(workspace)}
            return await self._workers.call_built_in(f"{search.__name__}:search_files", request)
        raise WarmcronError(f"{name} is not a tool that runs here.")
