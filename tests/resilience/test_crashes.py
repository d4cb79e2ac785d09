import pytest

from benchmarks.crashes.ordeal import Ordeal

pytestmark = pytest.mark.anyio


async def test_sigkill_in_a_mixed_workload_loses_nothing_and_repeats_nothing(tmp_path):
    audit = await Ordeal(tmp_path, seed=1).undergo(kills=6)
    assert {promise: found for promise, found in audit.breaches.items() if found} == {}
    assert all(audit.figures[work] for work in ("children", "approvals", "tool executions"))
