"""`warmcron move`."""

import os
from contextlib import closing
from functools import partial

import typer

from warmcron import presence
from warmcron.cli.invocation import Invocation
from warmcron.config import location
from warmcron.errors import UsageError, WarmcronError
from warmcron.store.move import MOVED_MARK, copy_journal
from warmcron.store.sqlite import DATABASE_FILE
from warmcron.store.store import Store
from warmcron.views.wording import counted


def move_command(ctx: typer.Context) -> None:
    """Stop the daemon and set runtime.database_url first. The SQLite file is left as it is."""
    cli = Invocation(ctx)
    state_dir, url = location.journal(cli.config_file, os.environ)
    file, mark = state_dir / DATABASE_FILE, state_dir / MOVED_MARK
    if url is None:
        raise UsageError("Set runtime.database_url to the PostgreSQL database that the journal goes to.")
    if not file.exists():
        raise UsageError(f"There is no journal at {file}, so there is nothing to move.")
    if mark.exists():
        raise WarmcronError(f"{file} was moved already. To copy it again as it was then, delete {mark}.")
    with presence.as_daemon(state_dir, exclusive=True):
        if presence.any_worker_is_up(state_dir):
            raise WarmcronError(f"A `warmcron run` or `ask` is at work on {state_dir}. Let it end first.")
        with closing(Store(state_dir, url=url, moving=True)) as target:
            rows = target.transact(partial(copy_journal, file))
        mark.touch(mode=0o600)
    copied = f"{counted(sum(rows.values()), 'row')}, with {counted(rows['occurrences'], 'occurrence')}"
    cli.confirm({"rows": rows}, f"Copied {copied}. {file} is no longer used. Start the daemons.")
