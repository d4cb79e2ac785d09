import gc
import weakref

import pytest

from tests.support.command import command_in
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


def test_a_run_loads_few_of_the_sdks_thousands_of_modules(tmp_path, existing_journal):
    with command_in(tmp_path) as warmcron:
        warmcron.configure()
        warmcron.schedule()
        imports = warmcron("run", "job", PYTHONPROFILEIMPORTTIME="1").err
    assert 0 < imports.count(" anthropic.") < 1000
