"""Every due run has a job, whatever happens to the node that fetched it."""

import signal
from datetime import timedelta

import psycopg

from tests.cluster.proxy import proxy_to
from tests.cluster.support import now
from tests.resilience.support import Held
from tests.support.command import until
from warmcron.simulator.script import Say, finish
from warmcron.store.jobs import ADVANCE
from warmcron.store.states import Reason, Status


def ran_once(cluster):
    (occurrence,) = cluster.ended()
    until(lambda: cluster.jobs() == [])
    return occurrence.status is Status.SUCCEEDED and len(cluster.warmcron.sim.exchanges) == 1


def test_a_frozen_nodes_job_is_retried_and_its_return_does_no_harm(cluster, warmcron):
    warmcron.sim.model = held = Held(Say(finish("Done.")))
    warmcron.schedule()
    cluster.use_short_timeout()
    cluster.queue_a_run()
    with psycopg.connect(cluster.url) as gate:
        gate.execute("LOCK sessions IN EXCLUSIVE MODE")  # so that it can fetch the job, but not claim the run
        (frozen,) = cluster.start()
        until(lambda: cluster.jobs() == ["doing"])
        frozen.process.send_signal(signal.SIGSTOP)
    (other,) = cluster.start()
    held.wait()
    frozen.process.send_signal(signal.SIGCONT)
    # It closes the job, or retries it if its claim was cut short.
    until(lambda: not cluster.sql("SELECT 1 FROM procrastinate_jobs WHERE attempts = 1"))
    held.release()

    assert ran_once(cluster)
    assert until(lambda: other.events("occurrence.finished"))
    assert [each.stop().status for each in (frozen, other)] == [0, 0]


def test_a_job_whose_fetch_went_unanswered_is_retried(cluster, warmcron):
    warmcron.schedule()
    cluster.use_short_timeout()
    cluster.queue_a_run()
    with proxy_to(cluster.url) as proxy:
        proxy.lose = ADVANCE.encode()
        cluster.start(WARMCRON_RUNTIME__DATABASE_URL=proxy.url)
        assert ran_once(cluster)
        assert proxy.lose is None


def test_a_job_that_is_early_by_the_nodes_clock_is_retried(cluster, warmcron):
    warmcron.schedule()
    cluster.start()
    queued = cluster.queue_a_run(clock_ahead=timedelta(seconds=2))
    assert ran_once(cluster)
    assert cluster.ended()[0].started_at >= queued.scheduled_for


def test_a_due_run_that_an_older_release_left_with_only_a_stale_timer_is_queued(cluster, warmcron):
    warmcron.schedule()
    cluster.queue_a_run()
    cluster.sql("UPDATE procrastinate_jobs SET args = args - 'due_at', scheduled_at = now() + interval '1h'")
    cluster.start()
    assert cluster.ended()[0].status is Status.SUCCEEDED

    cluster.sql("UPDATE procrastinate_jobs SET scheduled_at = now()")
    assert ran_once(cluster)


def test_a_claim_that_raises_fails_its_run_and_closes_its_job(cluster, warmcron):
    warmcron.schedule()
    cluster.queue_a_run()
    cluster.sql("ALTER TABLE sessions ADD CHECK (schedule_id <> 'job' OR owner IS NULL)")
    cluster.start()
    assert cluster.ended()[0].reason is Reason.INTERNAL_ERROR
    until(lambda: cluster.jobs() == [])

    warmcron.schedule(name="next", when=now())
    assert cluster.ended(2)[1].status is Status.SUCCEEDED


def test_a_full_node_leaves_a_job_queued_until_a_reload_gives_it_a_slot(cluster, warmcron):
    warmcron.sim.model = held = Held(Say(finish("Done.")))
    warmcron.configure("[runtime]\nmax_concurrent_runs = 1")
    warmcron.schedule('system = "Another prefix."', name="first", when=now())
    warmcron.schedule()
    cluster.start()
    held.wait()
    cluster.queue_a_run()
    warmcron("status")  # time for a fetch
    assert cluster.jobs() == ["doing", "todo"]

    warmcron.configure("[runtime]\nmax_concurrent_runs = 2")
    held.wait(arrivals=2)
    held.release()
    assert [each.status for each in cluster.ended(2)] == [Status.SUCCEEDED] * 2
    assert cluster.ledger == cluster.bill


def test_a_command_keeps_its_run_from_a_daemon_until_it_dies(cluster, warmcron):
    warmcron.sim.model = held = Held(Say(finish("Done.")))
    warmcron.schedule()
    cluster.use_short_timeout()
    run = warmcron.start("run", "job")
    held.wait()
    cluster.start()
    cluster.outlast_the_timeout(run)
    assert (held.arrivals, cluster.jobs(), cluster.events("node.lost")) == (1, [], [])

    run.stop(signal.SIGKILL)
    held.wait(arrivals=2)
    held.release()
    assert cluster.ended()[0].status is Status.SUCCEEDED
