"""Keeps the garbage collector off large imports."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def permanent() -> Iterator[None]:
    """Pause garbage collection for the block, then exempt all that is loaded from it.

    Modules are never garbage, and walking them during imports and at exit is a third of a command's CPU.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
