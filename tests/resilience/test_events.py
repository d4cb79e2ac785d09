import anyio

from benchmarks.events.ordeal import Ordeal


def test_under_sigkills_each_event_with_a_202_and_its_follower_run_once(tmp_path):
    audit = anyio.run(Ordeal(tmp_path, None, nodes=1, seed=1, delivers=False).undergo, 20)
    assert not any(audit.breaches.values()), audit
    assert audit.figures["SIGKILLs"]
