"""Which processes are alive on a state folder. The kernel drops a file lock however its holder ends."""

import fcntl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from warmcron.errors import WarmcronError

_DAEMON_LOCK = "daemon.lock"
_TROUBLE_LOCK = "trouble.lock"
_WORKERS = "workers"
_TRIES = 20  # someone who is only checking holds the lock for an instant


@contextmanager
def as_daemon(state_dir: Path, *, exclusive: bool) -> Iterator[None]:
    """Hold the daemon's lock for the block. With `exclusive`, raise if another process has it."""
    with _holding(state_dir / _DAEMON_LOCK) as held:
        if exclusive and not held:
            raise WarmcronError(f"Another daemon is already running on {state_dir}. Stop it first.")
        yield


@contextmanager
def as_worker(state_dir: Path, owner: str) -> Iterator[None]:
    """Hold a worker's lock file for the block.

    The file stays afterwards, as the sign for the next process to tidy up after this worker.
    """
    (state_dir / _WORKERS).mkdir(mode=0o700, exist_ok=True)
    hidden = state_dir / _WORKERS / f".{owner}"
    with _holding(hidden):
        hidden.rename(hidden.with_name(owner))  # so that it is never seen unlocked
        yield


@contextmanager
def trouble_flag(state_dir: Path) -> Iterator[Callable[[bool], None]]:
    """Lend a function that raises or lowers the sign that a daemon cannot write. A lock needs no space."""
    path = state_dir / _TROUBLE_LOCK
    path.touch(mode=0o600)
    with path.open("rb") as file:

        def show(raised: bool) -> None:
            with suppress(BlockingIOError):  # someone is looking, and the next call will do
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if raised else fcntl.LOCK_UN)

        yield show


def daemon_cannot_write(state_dir: Path) -> bool:
    return _is_held(state_dir / _TROUBLE_LOCK)


def daemon_is_up(state_dir: Path) -> bool:
    return _is_held(state_dir / _DAEMON_LOCK)


def worker_is_up(state_dir: Path, owner: str) -> bool:
    return _is_held(state_dir / _WORKERS / owner)


def any_worker_is_up(state_dir: Path) -> bool:
    return any(map(_is_held, (state_dir / _WORKERS).glob("*")))


def dead_workers(state_dir: Path) -> set[str]:
    """The ids of the workers whose lock file is there but no longer held."""
    return {path.name for path in (state_dir / _WORKERS).glob("[!.]*") if not _is_held(path)}


def forget_worker(state_dir: Path, owner: str) -> None:
    (state_dir / _WORKERS / owner).unlink(missing_ok=True)


@contextmanager
def _holding(path: Path) -> Iterator[bool]:
    path.touch(mode=0o600)
    with path.open("rb") as file:
        for _ in range(_TRIES):
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.01)
        else:
            yield False
            return
        yield True


def _is_held(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
