"""What a sandboxed process may reach, and the messages between the daemon and that process's supervisor."""

import os
import pickle
from dataclasses import dataclass
from pathlib import Path

# Leaves room for a parallel build, and stops a program that forks without end.
MAX_PROCESSES = 512


@dataclass(frozen=True)
class Boundary:
    """Every path here is absolute, with its symlinks resolved."""

    programs: tuple[Path, ...]  # readable, but for what `hidden` names inside them
    hidden: tuple[Path, ...]
    read: tuple[Path, ...]
    write: tuple[Path, ...]
    hosts: tuple[str, ...]
    memory_mb: int


@dataclass(frozen=True)
class Request:
    """A process for a supervisor to start."""

    argv: tuple[str, ...]
    folder: Path
    env: dict[str, str]
    boundary: Boundary
    abi: int  # the version of Landlock to use
    proxies: dict[str, str]  # the operator's, which only the supervisor knows


@dataclass(frozen=True)
class Report:
    """How a sandboxed process ended. Nothing that it started is left."""

    status: int  # negative for a signal
    exceeded: str = ""  # the limit for which it was stopped
    refused: tuple[str, ...] = ()  # the first of the addresses that it was kept from


def is_within(path: str | Path, folders: tuple[Path, ...]) -> bool:
    """Whether a resolved path is one of the folders or lies in one."""
    return any(f"{path}/".startswith(os.path.join(folder, "")) for folder in folders)  # noqa: PTH118


def framed(message: Report | str | None) -> bytes:
    """A supervisor's message, after its length in four bytes."""
    body = pickle.dumps(message)
    return len(body).to_bytes(4) + body
