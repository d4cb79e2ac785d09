"""Recovery of the runs and attempts of dead processes."""

from pathlib import Path

from warmcron import presence
from warmcron.runs.lifecycle import ownership
from warmcron.store.nodes import maybe_alive
from warmcron.store.schema import nodes
from warmcron.store.store import Store
from warmcron.store.transaction import Tx


def take_over(tx: Tx, dead: set[str]) -> None:
    """Remove dead processes from the cluster, release their runs and charge their open attempts."""
    for owner in sorted(dead):
        # Of two nodes that do this at once, only one gets the row.
        if name := tx.connection.scalar(nodes.delete().where(nodes.c.id == owner).returning(nodes.c.name)):
            tx.log("node.lost", None, "warning", node=name)
        ownership.recover_from(tx, owner)


def recover(tx: Tx, state_dir: Path) -> set[str]:
    """Take over from the processes that one check shows to be dead, and return their ids."""
    unseen = ownership.owners_at_work(tx) - {node.id for node in maybe_alive(tx)}
    dead = {each for each in unseen if not presence.worker_is_up(state_dir, each)}
    dead |= presence.dead_workers(state_dir)
    take_over(tx, dead)
    return dead


async def sweep(store: Store) -> None:
    for owner in await store.write(lambda tx: recover(tx, store.state_dir)):
        presence.forget_worker(store.state_dir, owner)
