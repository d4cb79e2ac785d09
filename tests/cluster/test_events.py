import anyio

from benchmarks.events.ordeal import Ordeal


def test_events_sent_to_any_node_run_once_and_in_order_while_nodes_are_killed(url, tmp_path):
    audit = anyio.run(Ordeal(tmp_path, url, nodes=2, seed=1, delivers=False).undergo, 20)
    assert not any(audit.breaches.values()), audit
    assert audit.figures["SIGKILLs"]
