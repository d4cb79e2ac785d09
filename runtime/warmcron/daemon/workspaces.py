"""Clears the folders of `fresh_workspace` whose occurrences retention has pruned."""

from functools import partial
from itertools import batched
from pathlib import Path

import anyio
import sqlalchemy as sa

from warmcron.config.loader import Config
from warmcron.store.schema import occurrences
from warmcron.store.store import Store
from warmcron.store.transaction import Tx
from warmcron.tools.removal import remove_tree

_IDS_IN_A_QUERY = 500


async def clear_workspaces(store: Store, config: Config) -> None:
    """Remove each folder that is named for a pruned occurrence, and nothing else that lies beside it."""
    parents = {each.workspace for each in config.schedules.values() if each.fresh_workspace}
    if not parents:
        return
    folders = await anyio.to_thread.run_sync(_folders_in, parents)
    for names in batched(folders, _IDS_IN_A_QUERY, strict=False):
        for name in await store.read(partial(_pruned, names)):
            try:
                await anyio.to_thread.run_sync(remove_tree, folders[name], abandon_on_cancel=True)
            except OSError as error:
                store.report("warning", "workspace.not_cleared", folder=str(folders[name]), error=str(error))


def _folders_in(parents: set[Path]) -> dict[str, Path]:
    return {each.name: each for parent in parents for each in parent.glob("*/") if each.name.isalnum()}


def _pruned(names: tuple[str, ...], tx: Tx) -> list[str]:
    query = sa.select(occurrences.c.id).where(occurrences.c.id.in_(names), occurrences.c.pruned)
    return list(tx.connection.scalars(query))
