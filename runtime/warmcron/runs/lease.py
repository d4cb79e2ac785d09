"""A worker's lease on one run. Every write through the lease is conditional on the fencing token."""

from collections.abc import Callable
from dataclasses import dataclass, field

import anyio

from warmcron.providers.provider import Provider
from warmcron.runs.definition import Catalog
from warmcron.runs.model.retries import Backoff
from warmcron.runs.state import Run
from warmcron.store.records import Session
from warmcron.store.store import Store
from warmcron.store.transaction import Tx
from warmcron.tools.toolbox import Toolbox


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
    """A worker's right to advance one run, and that run's state as of its last commit."""

    def __init__(self, services: Services, run: Run) -> None:
        self.services = services
        self.run = run
        self._turn = anyio.Lock(fast_acquire=True)  # each commit builds on the one before

    async def commit[T](self, change: Callable[[Tx, Run], T]) -> T:
        """Apply a change to the run in one transaction. Raises Fenced if the lease is no longer ours.

        The run is not read again. Its row's version shows whether anyone else has written it since.
        """

        def fenced(tx: Tx) -> tuple[Run, T]:
            tx.lock(self.run.session.schedule_id)
            if tx.is_retry and not self._is_ours(tx):
                raise Fenced(self.run.session.id)
            run = self.run.working_copy(tx)
            run.session.version += 1
            result = change(tx, run)
            run.store_calls(tx, self.run)
            return run, result

        with anyio.CancelScope(shield=True):  # a cancelled call must still be charged
            await self._turn.acquire()
        try:
            self.run, result = await self.services.store.write(fenced)
        finally:
            self._turn.release()
        return result

    def _is_ours(self, tx: Tx) -> bool:
        session = tx.find(Session, self.run.session.id)
        return session is not None and session.fence == self.run.session.fence
