"""`warmcron daemon` processes on one config and one database, each with a state folder of its own."""

import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self

import anyio
import sqlalchemy as sa

from warmcron.store.nodes import live_nodes
from warmcron.store.records import Node
from warmcron.store.schema import occurrences
from warmcron.store.store import Store
from warmcron.store.transaction import Tx

_PATIENCE_SECONDS = 900  # only a hang takes this long


class Fleet:
    def __init__(self, root: Path, url: str, environ: Mapping[str, str], node_url: str | None = None) -> None:
        self.store = Store(root / "observer", url=url)
        self.daemons: dict[int, subprocess.Popen[bytes]] = {}
        self._root = root
        self._environ = {**environ, "WARMCRON_RUNTIME__DATABASE_URL": node_url or url}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for daemon in self.daemons.values():
            daemon.kill()
            daemon.wait()
        self.store.close()

    async def start(self, *numbers: int) -> None:
        """Returns once they have joined."""
        for number in numbers:
            environ = self._environ | {"WARMCRON_RUNTIME__STATE_DIR": f"node-{number}"}
            self.daemons[number] = subprocess.Popen(  # noqa: ASYNC220 (it returns at once)
                [sys.executable, "-m", "warmcron", "daemon"],
                cwd=self._root,
                env=environ,
                stdout=subprocess.DEVNULL,
            )
        await self.until(lambda tx: all(self.node(tx, number) for number in numbers))

    def node(self, tx: Tx, number: int) -> Node | None:
        ending = f"(process {self.daemons[number].pid})"
        return next((node for node in live_nodes(tx) if node.name.endswith(ending)), None)

    async def until(self, holds: Callable[[Tx], object]) -> None:
        with anyio.fail_after(_PATIENCE_SECONDS):
            while not await self.store.read(holds):
                self.check()
                await anyio.sleep(0.25)

    def check(self) -> None:
        for daemon in self.daemons.values():
            if daemon.poll() is not None:
                raise RuntimeError(f"A daemon ended by itself, with status {daemon.returncode}.")


def ended(tx: Tx) -> int:
    return tx.scalar(sa.select(sa.func.count(occurrences.c.ended_at)))
