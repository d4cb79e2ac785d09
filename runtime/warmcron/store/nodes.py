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
_workers = sa.table("procrastinate_workers", sa.column("id"), sa.column("last_heartbeat"))


def live_nodes(tx: Tx, heard_within: timedelta = _SILENT_AFTER) -> list[Node]:
    """Empty on SQLite, which has one machine."""
    if not tx.is_shared:
        return []
    beating = sa.select(_workers.c.id).where(_workers.c.last_heartbeat > sa.func.now() - heard_within)
    return tx.where(Node, nodes.c.worker_id.in_(beating), order=[nodes.c.started_at])


def daemon_is_up(tx: Tx, state_dir: Path) -> bool:
    return presence.daemon_is_up(state_dir) or any(node.is_daemon for node in live_nodes(tx))
