"""Bounds the memory of a worker while it converts a file from outside."""

import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# Protects the machine from a small file that expands without end.
_MAX_MEMORY_BYTES = 1_000_000_000


@contextmanager
def memory_limit() -> Iterator[None]:
    """Limit the worker's memory for a while, since other tools share it."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    with suppress(ValueError, OSError):  # the system's own limit is lower, or it has none of this kind
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY_BYTES, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
