"""Carries out `StoreFiles`: the files that `finish` named go into the journal, a chunk to a commit."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from tempfile import TemporaryFile
from typing import IO

import anyio

from warmcron.runs.actions import StoreFiles
from warmcron.runs.lease import RunLease
from warmcron.runs.state import Run
from warmcron.runs.tools import dispatch, finishing, outputs
from warmcron.runs.tools.attaching import copy_files
from warmcron.store import result_files
from warmcron.store.records import ResultFile
from warmcron.store.states import CallState
from warmcron.store.transaction import Tx
from warmcron.tools.tool import Output


@dataclass(frozen=True)
class FilesStored:
    """The result of `StoreFiles`: the files that are stored, and why the others are not."""

    files: tuple[ResultFile, ...]
    problems: tuple[str, ...]


async def store_files(lease: RunLease, action: StoreFiles) -> FilesStored:
    """Check and store the files. If the model is to hear of a problem first, none is stored."""
    store, workspace = lease.services.store, lease.run.definition.toolset.workspace
    with ExitStack() as opened:

        def new_copy() -> IO[bytes]:
            return opened.enter_context(TemporaryFile(dir=store.state_dir))  # no crash can leave it behind

        copies = await anyio.to_thread.run_sync(copy_files, workspace, action.paths, new_copy, store.mask)
        if copies.problems and finishing.may_send_back(lease.run):
            return FilesStored((), tuple(copies.problems))
        for file, copy in copies.files.items():
            copy.seek(0)
            for offset in result_files.offsets(file):
                body = await anyio.to_thread.run_sync(copy.read, result_files.CHUNK_BYTES)
                await lease.commit(partial(_store_chunk, file, offset, body))
    return FilesStored(tuple(copies.files), tuple(copies.problems))


def _store_chunk(file: ResultFile, offset: int, body: bytes, tx: Tx, run: Run) -> None:
    result_files.add_chunk(tx, run.session.occurrence_id, file, offset, body)


def start(tx: Tx, run: Run) -> None:
    """Clear away what an interrupted try has stored."""
    result_files.discard(tx, run.session.occurrence_id)


def record(stored: FilesStored, tx: Tx, run: Run) -> None:
    """End the run with its files, or refuse the `finish` call that named them."""
    if objection := finishing.finish_with_files(tx, run, stored.files, stored.problems):
        call = next(each for each in run.calls if each.state is not CallState.DONE)
        refusal = Output(outputs.bounded(tx, run, objection), is_error=True)
        dispatch.complete(tx, run, call, refusal, "tool.call.refused")
