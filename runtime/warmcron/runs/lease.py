"""A worker's lease on one run. Every write through the lease is conditional on the fencing token."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from typing import TypeVar

from warmcron.providers.provider import Provider
from warmcron.runs.definition import Catalog
from warmcron.runs.model.retries import Backoff
from warmcron.runs.state import Run
from warmcron.store.records import Session
from warmcron.store.store import Store
from warmcron.store.transaction import Tx
from warmcron.tools.toolbox import Toolbox

T = TypeVar("T")


@dataclass
class Services:
    """The store, config, tools and provider that one process's runs share."""

    store: Store
    catalog: Catalog  # the live config: runs take only the daemon's caps from it
    toolbox: Toolbox
    provider: Provider
    owner: str
    on_text: Callable[[str], None] | None = None
    backoff: Backoff = field(default_factory=Backoff)
    draining: bool = False  # finish what is in flight, and start nothing


class Fenced(Exception):
    """Another worker has taken the run over."""


class RunLease:
    """A worker's right to advance one run, and its copy of that run's state."""

    def __init__(self, services: Services, run: Run) -> None:
        self.services = services
        self.run = run
        self._fence = run.session.fence

    async def commit(self, change: Callable[[Tx, Run], T]) -> T:
        """Apply a change to the run in one transaction. Raises Fenced if the lease is no longer ours."""

        def fenced(tx: Tx) -> tuple[Run, T]:
            run = copy(self.run)  # so that a rollback leaves the lease's copy as it was
            run.session = tx.get(Session, run.session.id)
            if run.session.fence != self._fence:
                raise Fenced(run.session.id)
            return run, change(tx, run)

        self.run, result = await self.services.store.write(fenced)
        return result
