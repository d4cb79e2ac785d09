import sys

import pytest

from benchmarks.pages.memory import measure


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_turn_of_many_large_fetches_takes_less_memory_than_their_bodies(tmp_path):
    """These are 576 MB, and the benchmark does the same with 255 fetches."""
    memory = measure(tmp_path, fetches=64, kind="text")
    assert (memory.served, memory.status) == (64, 0)
    assert memory.runtime_mb < 300
    assert memory.workers_mb < 300
