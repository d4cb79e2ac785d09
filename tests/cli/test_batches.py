import signal
from datetime import UTC, datetime

import pytest

from tests.resilience.support import Held, finished
from tests.support.command import until
from warmcron.simulator.script import Say, finish

pytestmark = pytest.mark.usefixtures("existing_journal")


def words(result):
    return " ".join(result.out.split())


def test_a_killed_daemons_batch_is_not_bought_again_and_show_says_why_it_was_batched(warmcron):
    warmcron.configure("[web]\nenabled = false")
    warmcron.schedule('ready_within = "6h"', when=f"at = {datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}")
    warmcron.sim.model = model = Held(Say(finish("Done.")))
    warmcron.sim.batching.latency = 0
    first = warmcron.daemon()
    until(lambda: first.events("batch.submitted"))
    first.stop(signal.SIGKILL)
    (batch_id,) = warmcron.sim.batches
    assert f"waiting for the batch {batch_id}" in words(warmcron("show", "job"))
    model.release()

    (done,) = finished(warmcron.daemon())

    (attempt,) = warmcron.json("show", "job")[0]["attempts"]
    assert (done["status"], len(warmcron.sim.exchanges)) == ("succeeded", 1)
    assert (attempt["batched"], attempt["batch_id"], attempt["estimated"]) == (True, batch_id, False)
    shown = words(warmcron("show", "job"))
    assert "1 call at the batch price. Calls go in batches, cached for 5m: they are cheaper." in shown
    assert "call #1, batched" in shown


def test_check_says_how_each_schedule_would_be_sent_and_what_limits_its_time(warmcron):
    warmcron.configure()
    warmcron.schedule('ready_within = "6h"', "daily", 'cron = "0 7 * * *"')
    warmcron.schedule('ready_within = "6h"', "often", 'every = "3m"')
    warmcron.schedule("", "plain")

    daily, often, plain = (each["batch_plan"] for each in warmcron.json("check"))

    assert daily.startswith("Calls go in batches, cached for 5m: they are cheaper.")
    assert often.startswith("Calls go live: no time is left for a batch.")
    assert often.endswith("Batches can use only 3m of ready_within, because of its next due time.")
    assert plain is None
    assert f"batches {daily}" in words(warmcron("check"))
