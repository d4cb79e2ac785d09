import signal

from tests.cluster.support import now
from tests.resilience.support import Held
from tests.support.command import until
from warmcron.simulator.script import Say, finish
from warmcron.store.states import Status


def test_any_node_collects_a_batch_and_only_one_charges_it(cluster, warmcron):
    warmcron.configure()
    warmcron.schedule('ready_within = "6h"', when=now())
    warmcron.sim.model = model = Held(Say(finish("Done.")))
    warmcron.sim.batching.latency = 0
    (submitter,) = cluster.start()
    until(lambda: cluster.events("batch.submitted"))
    submitter.stop(signal.SIGKILL)
    cluster.start(2)
    model.release()

    (done,) = cluster.ended()

    assert (done.status, len(warmcron.sim.batches)) == (Status.SUCCEEDED, 1)
    assert len(cluster.events("model.response.completed")) == 1
    assert done.cost_usd == cluster.ledger == cluster.bill
