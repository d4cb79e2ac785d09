"""Recovery of the runs and attempts of dead processes."""

from pathlib import Path

from warmcron import presence
from warmcron.runs.lifecycle import ownership
from warmcron.store.nodes import maybe_alive
from warmcron.store.store import Store
from warmcron.store.transaction import Tx


def recover(tx: Tx, state_dir: Path) -> set[str]:
    """Release the runs and settle the attempts of dead processes, and return those processes' ids."""
    unseen = ownership.owners_at_work(tx) - {node.id for node in maybe_alive(tx)}
    dead = {each for each in unseen if not presence.worker_is_up(state_dir, each)}
    dead |= presence.dead_workers(state_dir)
    for owner in dead:
        ownership.recover_from(tx, owner)
    return dead


async def sweep(store: Store) -> None:
    for owner in await store.write(lambda tx: recover(tx, store.state_dir)):
        presence.forget_worker(store.state_dir, owner)
