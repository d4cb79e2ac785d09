import anyio

from benchmarks.crashes.ordeal import Ordeal
from benchmarks.crashes.workloads import Events


def test_events_sent_to_any_node_run_once_and_in_order_while_nodes_are_killed(url, tmp_path):
    audit = anyio.run(Ordeal(tmp_path, [Events], seed=1, url=url, nodes=2, delivers=False).undergo, 2)
    assert audit.broken == {}
    assert audit.figures["events with a 202"]
