"""Resends through two nodes at once."""

from concurrent.futures import ThreadPoolExecutor

import httpx2

from tests.cluster.support import now
from tests.support.command import until
from tests.support.sinks import WebhookSink
from warmcron.store.records import Delivery
from warmcron.web.access import published


def test_resends_on_two_nodes_at_once_send_one_copy(cluster, warmcron):
    def resend(access):
        url, bearer = f"{access.address}/api/occurrences/{ended.id}/resend", f"Bearer {access.token}"
        return httpx2.post(url, headers={"Authorization": bearer}, trust_env=False, timeout=60).status_code

    def states():
        return [each.state for each in cluster.all(Delivery)]

    with WebhookSink() as hook, ThreadPoolExecutor(8) as pool:
        hook.answer(404)
        warmcron.schedule(f'deliver = ["{hook.url}"]', when=now())
        cluster.start(2, WARMCRON_WEB__ENABLED="true", WARMCRON_WEB__LISTEN="127.0.0.1:0")
        nodes = [until(lambda name=name: published(warmcron.root / name)) for name in ("node-0", "node-1")]
        (ended,) = cluster.ended()
        until(lambda: states() == ["failed"])
        assert all(status < 300 for status in pool.map(resend, nodes * 4))
        until(lambda: states() == ["delivered"])
        for daemon in cluster.daemons:
            daemon.stop()
    refused, sent = hook.received
    assert (sent.json, len(warmcron.sim.exchanges)) == (refused.json, 1)
