"""Keeps the file tools and sandboxed commands of one workspace from running at the same time.

A file tool checks a path and then opens it, outside the sandbox. A command that ran meanwhile, as a child
agent's can, could swap a link in between.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

import anyio


@dataclass(eq=False)
class _Call:
    is_sandboxed: bool
    done: anyio.Event = field(default_factory=anyio.Event)


class WorkspaceLock:
    def __init__(self) -> None:
        self._calls: dict[Path, list[_Call]] = {}

    @asynccontextmanager
    async def take(self, workspace: Path, *, is_sandboxed: bool) -> AsyncIterator[None]:
        """Wait for the earlier calls of the other kind. Calls of one kind run side by side."""
        calls, call = self._calls.setdefault(workspace, []), _Call(is_sandboxed)
        ahead = [each for each in calls if each.is_sandboxed != is_sandboxed]
        calls.append(call)
        try:
            for each in ahead:
                await each.done.wait()
            yield
        finally:
            call.done.set()
            calls.remove(call)
            if not calls:
                del self._calls[workspace]
