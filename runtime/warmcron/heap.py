"""Keeps large imports cheap."""

import gc
import sys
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


@contextmanager
def lazily(package: str) -> Iterator[None]:
    """Make a package's imports of its own modules lazy, for as far as the block imports it.

    An SDK loads thousands of typed modules at once, none of which a request of prebuilt bytes needs.
    """
    mode, earlier = sys.get_lazy_imports(), sys.get_lazy_imports_filter()
    sys.set_lazy_imports_filter(lambda importer, *_: str(importer).partition(".")[0] == package)
    sys.set_lazy_imports("all")
    try:
        yield
    finally:
        sys.set_lazy_imports(mode)
        sys.set_lazy_imports_filter(earlier)
