"""Takes back the runs and attempts of processes that have died."""

from datetime import timedelta
from pathlib import Path

from warmcron import presence
from warmcron.runs import ownership
from warmcron.store.nodes import live_nodes
from warmcron.store.store import Store
from warmcron.store.transaction import Tx

_SURELY_GONE = timedelta(seconds=30)  # a node on another machine, judged from one look


def recover(tx: Tx, state_dir: Path) -> set[str]:
    """Returns the dead owners."""
    unseen = ownership.owners_at_work(tx) - {node.id for node in live_nodes(tx, _SURELY_GONE)}
    dead = {each for each in unseen if not presence.worker_is_up(state_dir, each)}
    dead |= presence.dead_workers(state_dir)
    for owner in dead:
        ownership.recover_from(tx, owner)
    return dead


async def sweep(store: Store) -> None:
    for owner in await store.write(lambda tx: recover(tx, store.state_dir)):
        presence.forget_worker(store.state_dir, owner)
