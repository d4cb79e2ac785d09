"""Running the built-in tools."""

from base64 import b64encode
from collections.abc import Callable
from functools import partial
from typing import Any

import anyio
from pydantic_core import to_jsonable_python

from warmcron.errors import WarmcronError
from warmcron.tools import files
from warmcron.tools.definitions import WORKSPACE_NAMES
from warmcron.tools.kit import Kit
from warmcron.tools.processes import Launcher
from warmcron.tools.python import Function, PythonWorkers
from warmcron.tools.shell import allowed_argv
from warmcron.tools.tool import Output

_READERS: dict[str, Callable[..., str]] = {"read_file": files.read_file, "list_files": files.list_files}
_WRITERS: dict[str, Callable[..., str]] = {"write_file": files.write_file, "edit_file": files.edit_file}
# In a worker, where a timeout can stop a pattern that backtracks without end.
_SEARCH = Function("warmcron.tools.files:search_files")
_PAGE_TEXT = Function("warmcron.tools.readable:page_text")
_FEED_TEXT = Function("warmcron.tools.readable:feed_text")
# Each worker that parses pages holds a large library; a turn of many fetches shares these.
_MAX_PARSERS = 2


class Builtins:
    def __init__(self, launcher: Launcher, workers: PythonWorkers) -> None:
        self._launcher = launcher
        self._workers = workers
        self._parsing = anyio.Semaphore(_MAX_PARSERS)
        # One change at a time, so that no edit starts from text that another is replacing.
        self._writing = anyio.CapacityLimiter(1)

    async def call(self, kit: Kit, name: str, arguments: dict[str, Any]) -> Output:
        if name in WORKSPACE_NAMES:
            await anyio.to_thread.run_sync(kit.workspace.create, abandon_on_cancel=True)
        if name in _READERS:
            read = partial(_READERS[name], kit.workspace, **arguments)
            return Output(await anyio.to_thread.run_sync(read, abandon_on_cancel=True))
        if name in _WRITERS:
            write = partial(_WRITERS[name], kit.workspace, **arguments)
            return Output(await anyio.to_thread.run_sync(write, limiter=self._writing))
        if name == "search_files":
            return await self._workers.call(
                _SEARCH, arguments | {"workspace": to_jsonable_python(kit.workspace)}
            )
        if name == "fetch":
            return await self._fetch(kit, arguments["url"])
        if name == "shell":
            command = arguments["command"]
            argv = allowed_argv(command, kit.options.shell_allow) or ["/bin/sh", "-c", "--", command]
            return (await self._launcher.run(argv, kit.workspace.folder)).output()
        raise WarmcronError(f"{name} is not a tool that runs here.")

    async def _fetch(self, kit: Kit, url: str) -> Output:
        from warmcron.tools.fetch import download

        page = await download(url, kit.options.fetch_hosts)
        if not page.media_type.endswith(("html", "xml")):
            return Output(page.body.decode(page.charset or "utf-8", errors="replace"))
        arguments = {"url": page.url, "body_base64": b64encode(page.body).decode(), "charset": page.charset}
        async with self._parsing:
            return await self._workers.call(
                _PAGE_TEXT if "html" in page.media_type else _FEED_TEXT, arguments
            )
