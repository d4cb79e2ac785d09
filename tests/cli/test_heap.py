import gc
import weakref

import pytest

from warmcron import heap


class Circle:
    def __init__(self):
        self.itself = self


def test_garbage_is_collected_again_even_after_an_import_that_fails():
    with pytest.raises(ImportError), heap.permanent():
        raise ImportError

    garbage = weakref.ref(Circle())
    kept = [[] for _ in range(2 * gc.get_threshold()[0])]  # enough to start a collection
    assert kept
    assert garbage() is None
