import pytest

from benchmarks.crashes.ordeal import Ordeal
from benchmarks.crashes.workloads import WORKLOADS, Shell
from warmcron.tools.sandbox import kernel

pytestmark = pytest.mark.anyio


async def test_sigkill_in_a_mixed_workload_loses_nothing_and_repeats_nothing(tmp_path):
    kinds = [kind for kind in WORKLOADS.values() if not (kind is Shell and kernel.obstacle())]
    audit = await Ordeal(tmp_path, kinds, seed=1).undergo(kills=6)
    assert audit.broken == {}
    done = ("children", "approvals", "tool executions", "reports of news", "batches", "events with a 202")
    assert all(audit.figures[work] for work in done), audit.figures
    assert audit.figures.get("sandboxed commands") or Shell not in kinds
