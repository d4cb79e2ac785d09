"""Which processes are alive: by file locks on one machine, and by Procrastinate's heartbeats on many."""

from datetime import timedelta
from pathlib import Path

import sqlalchemy as sa

from warmcron import presence
from warmcron.store.records import Node
from warmcron.store.schema import nodes
from warmcron.store.transaction import Tx

HEARTBEAT = timedelta(seconds=2)
_SILENT_AFTER = 3 * HEARTBEAT
_SURELY_GONE = timedelta(seconds=30)
_workers = sa.table("procrastinate_workers", sa.column("id"), sa.column("last_heartbeat"))


def live_nodes(tx: Tx) -> list[Node]:
    """The oldest first. Empty on SQLite, which has one machine."""
    return tx.where(Node, _heard_within(_SILENT_AFTER), order=[nodes.c.started_at]) if tx.is_shared else []


def maybe_alive(tx: Tx) -> list[Node]:
    """For those who judge from one look. No node could beat while the server was down."""
    if not tx.is_shared:
        return []
    just_started = sa.func.pg_postmaster_start_time() > sa.func.now() - _SURELY_GONE
    return tx.where(Node, _heard_within(_SURELY_GONE) | just_started)


def daemon_is_up(tx: Tx, state_dir: Path) -> bool:
    """Where there is none, a command does the work itself, so a late heartbeat must not say no."""
    return presence.daemon_is_up(state_dir) or any(node.is_daemon for node in maybe_alive(tx))


def out_of_step(alive: list[Node]) -> list[Node]:
    """The daemons whose config is not that of the oldest."""
    daemons = [node for node in alive if node.is_daemon]
    return [node for node in daemons if node.config != daemons[0].config]


def _heard_within(span: timedelta) -> sa.ColumnElement[bool]:
    return nodes.c.worker_id.in_(
        sa.select(_workers.c.id).where(_workers.c.last_heartbeat > sa.func.now() - span)
    )
