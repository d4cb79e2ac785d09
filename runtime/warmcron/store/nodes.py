"""Which processes are alive: by file locks on one machine, and by Procrastinate's heartbeats on many."""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import sqlalchemy as sa

from warmcron import presence
from warmcron.store.records import Node
from warmcron.store.schema import nodes
from warmcron.store.transaction import Tx

# Commands judge liveness without the config, so these spans hold for every runtime.node_timeout.
_SLOWEST_HEARTBEAT = timedelta(seconds=2)
_SILENT_AFTER = 3 * _SLOWEST_HEARTBEAT
_SURELY_GONE = timedelta(seconds=30)
_workers = sa.table("procrastinate_workers", sa.column("id"), sa.column("last_heartbeat"))


@dataclass(frozen=True)
class Timings:
    """A cluster's timings, all derived from runtime.node_timeout."""

    node_timeout: timedelta = timedelta(seconds=10)  # the soonest that a silent node loses its runs

    @property
    def heartbeat(self) -> timedelta:
        return min(self.node_timeout / 5, _SLOWEST_HEARTBEAT)

    @property
    def silent_after(self) -> timedelta:
        """The age of its last heartbeat at which a node counts as silent."""
        return 3 * self.heartbeat

    @property
    def checks_before_takeover(self) -> float:
        """The checks in a row, a heartbeat apart, that must find a node silent.

        Only a check that reaches the database counts, so an outage gets no node taken for dead.
        """
        return self.node_timeout / self.heartbeat - 1

    @property
    def connection_silence(self) -> timedelta:
        """The wait before a connection counts as hung. It leaves time to send a heartbeat on a new one."""
        return self.node_timeout / 2

    @property
    def lock_timeout(self) -> timedelta:
        """The wait for a lock before a writer checks whether its holder is frozen."""
        return self.node_timeout * 0.3

    @property
    def eviction_age(self) -> timedelta:
        """The time that a lock's holder may be silent before its database session is ended."""
        return self.node_timeout / 2


def live_nodes(tx: Tx, within: timedelta = _SILENT_AFTER) -> list[Node]:
    """The nodes with a recent heartbeat, oldest first. Empty on SQLite, which has one machine."""
    return tx.where(Node, _heard_within(within), order=[nodes.c.started_at]) if tx.is_shared else []


def maybe_alive(tx: Tx) -> list[Node]:
    """The nodes that a single check cannot call dead. Just after the server has started, that is all."""
    if not tx.is_shared:
        return []
    just_started = sa.func.pg_postmaster_start_time() > sa.func.now() - _SURELY_GONE
    return tx.where(Node, _heard_within(_SURELY_GONE) | just_started)


def daemon_is_up(tx: Tx, state_dir: Path) -> bool:
    """Whether a daemon may be running. A late heartbeat counts, or a command would do the daemon's work."""
    return presence.daemon_is_up(state_dir) or any(node.is_daemon for node in maybe_alive(tx))


def out_of_step(alive: list[Node]) -> list[Node]:
    """The daemons whose config is not that of the oldest."""
    daemons = [node for node in alive if node.is_daemon]
    return [node for node in daemons if node.config != daemons[0].config]


def _heard_within(span: timedelta) -> sa.ColumnElement[bool]:
    return nodes.c.worker_id.in_(
        sa.select(_workers.c.id).where(_workers.c.last_heartbeat > sa.func.now() - span)
    )
