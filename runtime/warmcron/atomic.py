"""Replaces a file so that a reader or a power cut finds the old content or the new, and nothing between."""

import os
import secrets
import shutil
from collections.abc import Iterable
from pathlib import Path

DRAFT_PREFIX = ".warmcron-"  # of the file that is being written, which a crash leaves behind


def replace_file(target: Path, data: bytes | Iterable[bytes], mode: int = 0o666) -> None:
    """A file that exists keeps its mode, and a new one has `mode` from its first byte."""
    draft = target.with_name(f"{DRAFT_PREFIX}{secrets.token_hex(8)}")
    try:
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.writelines([data] if isinstance(data, bytes) else data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    folder = os.open(target.parent, os.O_RDONLY)
    try:
        os.fsync(folder)  # or the new name could still be lost
    finally:
        os.close(folder)
