"""Nodes that are well share the work and its rules."""

import itertools
import time
from collections import Counter
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from urllib.request import ProxyHandler, Request, build_opener

from tests.cluster.support import SHORT, now
from tests.resilience.support import Held
from tests.support.command import until
from warmcron.runs.validation import load_catalog
from warmcron.scheduling import by_hand
from warmcron.simulator.script import Say, finish, tool_use
from warmcron.simulator.tokens import text_of
from warmcron.store.jobs import defer_wake_ups
from warmcron.store.records import Account, Attempt, Delivery, Node, Occurrence, Session
from warmcron.store.states import Reason, Status
from warmcron.web import access

ONE_EACH = "[runtime]\nmax_concurrent_runs = 1\n"  # so that a second run must go to the other node


def test_nodes_that_start_together_run_and_deliver_each_due_time_once(cluster, warmcron):
    warmcron.configure(ONE_EACH + 'notify = ["file://alerts"]')  # a slow machine misses some times
    for name in ("first", "second"):
        warmcron.schedule('deliver = ["file://reports"]', name, when='every = "1s"')
    warmcron.script(Say(finish("Done."), seconds=1.5))
    daemons = cluster.start(2)
    until(lambda: all(len(each.events("occurrence.finished")) >= 2 for each in daemons))
    until(lambda: len({each.schedule_id for each in cluster.ended() if each.reason is Reason.OVERLAP}) == 2)
    for name in ("first", "second"):
        warmcron("pause", name)
    until(lambda: all(each.ended_at for each in cluster.all(Occurrence)))
    until(lambda: not any(each.due_at for each in cluster.all(Delivery)))
    assert [each.stop().status for each in daemons] == [0, 0]

    for name in ("first", "second"):
        own = [each for each in cluster.ended() if each.schedule_id == name]
        steps = {after.scheduled_for - before.scheduled_for for before, after in itertools.pairwise(own)}
        assert steps == {timedelta(seconds=1)}
        ran = [each for each in own if each.started_at]
        assert all(before.ended_at <= after.started_at for before, after in itertools.pairwise(ran))
    results = [each for each in cluster.ended() if each.status is Status.SUCCEEDED]
    assert len(warmcron.sim.exchanges) == len(results) == len(list(warmcron.root.glob("reports/*.md")))
    assert {each.tries for each in cluster.all(Delivery) if each.occurrence_id} == {1}
    assert cluster.ledger == cluster.bill
    assert cluster.all(Node) == []


def test_one_node_writes_a_shared_prefix_and_one_cap_binds_all(cluster, warmcron):
    held = Held(None)

    async def spend(asked):
        if asked.turn == 0:
            await held(asked)
        return Say(tool_use("remember", text=f"Turn {asked.turn}."), output_tokens=900)

    warmcron.sim.model = spend
    warmcron.configure(f'{ONE_EACH}[budget]\ndaily_usd = 0.2\n[context]\nsystem = "{text_of(3000)}"')
    daemons = cluster.start(2)
    for name in ("first", "second"):
        warmcron.schedule('tools = ["remember"]\nmax_tokens = 1000', name, when=now())
    until(lambda: all(each.events("occurrence.started") for each in daemons) and cluster.events("run.parked"))
    held.release()

    assert {each.reason for each in cluster.ended(2)} == {Reason.BUDGET_DAILY_USD}
    assert sum(each.billed.cache_write_1h >= 3000 for each in warmcron.sim.exchanges) == 1
    assert 0.1 < cluster.ledger == cluster.bill <= 0.2
    assert not any(each.reserved or each.held for each in cluster.all(Account))


def test_a_drained_node_hands_on_its_run_with_its_stored_output_and_memory(cluster, warmcron):
    held = Held(Say(tool_use("dump")), None, Say(tool_use("remember", text="Seen."), finish("Done.")), turn=1)

    async def model(asked):
        if reply := await held(asked):
            return reply
        name = asked.results[0].text.split('id "')[1].split('"')[0]
        return Say(tool_use("read_output", id=name, offset=39_990))

    warmcron.sim.model = model
    warmcron.write("dump.py", r'print("a\0b" + "x" * 40_000 + "the end")')
    warmcron.configure('[tools.dump]\ncommand = ["python", "dump.py"]')
    warmcron.schedule('tools = ["dump", "remember"]')
    cluster.use_short_timeout()
    (leaving,) = cluster.start()
    run = warmcron.start("--json", "run", "job")
    held.wait()
    (staying,) = cluster.start()
    leaving.process.terminate()
    cluster.outlast_the_timeout(leaving)
    held.release()

    assert leaving.wait().status == 0
    assert run.wait().records[0]["status"] == "succeeded"
    assert until(lambda: staying.events("occurrence.finished"))
    assert "the end" in warmcron.sim.exchanges[2].asked.results[0].text
    assert len(warmcron.sim.exchanges) == 3
    assert cluster.ledger == cluster.bill
    assert cluster.events("node.lost") == []

    assert staying.stop().status == 0
    warmcron.script(Say(finish("Again.")))
    assert warmcron.json("run", "job")[0]["result"] == "Again."
    assert "Seen." in warmcron.sim.exchanges[-1].asked.first_text


def test_every_command_and_page_works_on_the_shared_journal(cluster, warmcron):
    warmcron.configure('[tools.deploy]\ncommand = ["true"]\napproval = true\n[tools.phone]\ndevice = true')
    warmcron.schedule('tools = ["deploy", "phone"]\ndeliver = ["file://reports"]')
    warmcron.script(Say(tool_use("phone"), tool_use("deploy"), tool_use("deploy")), Say("Done."))
    assert warmcron.json("status")[0]["daemon_running"] is False
    (daemon,) = cluster.start(WARMCRON_WEB__ENABLED="true", WARMCRON_WEB__LISTEN="127.0.0.1:0")
    run = warmcron.start("run", "job")
    until(lambda: daemon.events("run.parked"))

    assert f"(process {daemon.process.pid}), a daemon" in warmcron("status").out
    by_tool = sorted(warmcron.json("approvals"), key=lambda each: each["tool"])
    first, second, call = (each["approval_id"][:6] for each in by_tool)
    warmcron("approve", first)
    warmcron("deny", second)
    warmcron("reply", call, "Ring.")
    assert run.wait().out == "Done.\n"
    assert "Done." in warmcron("ask", "job", "Why?").out

    run = warmcron.start("--json", "run", "job")
    until(lambda: len(daemon.events("approval.requested")) == 4)
    warmcron("cancel", "job")
    assert run.wait().records[0]["status"] == "cancelled"

    ran, page = cluster.ended()[0].id, access.published(warmcron.root / "node-0")
    for path in ("", "history", "spend", f"occurrences/{ran}", "api/status", "api/occurrences", "metrics"):
        request = Request(f"{page.address}/{path}", headers={"Authorization": f"Bearer {page.token}"})
        with build_opener(ProxyHandler({})).open(request) as response:
            assert b"job" in response.read()
    assert daemon.stop().status == 0

    assert Counter(each["status"] for each in warmcron.json("history", "job")) == {
        "succeeded": 1,
        "cancelled": 1,
    }
    assert "deploy" in warmcron("show", ran).out
    assert "occurrence.finished" in {each["event"] for each in warmcron.json("logs", ran)}
    assert warmcron.json("costs")[0]["attempts"] == len(cluster.all(Attempt))
    assert "The config is valid" in warmcron("check").out
    assert {each.source for each in cluster.all(Session)} == {"scheduled", "follow_up"}


def test_a_node_whose_config_stays_different_is_reported(cluster, warmcron, postgres_server):
    warmcron.configure('[runtime]\nnotify = ["file://alerts"]')
    warmcron.schedule('tools = ["remember", "delegate", "read_file"]')
    cluster.use_short_timeout()
    cluster.start(PYTHONHASHSEED="1")
    cluster.start(PYTHONHASHSEED="2")
    (odd,) = cluster.start(WARMCRON_BUDGET__DAILY_USD="3")

    assert [each["config_differs"] for each in warmcron.json("status")[0]["nodes"]] == [False, False, True]
    assert f"(process {odd.process.pid}) differs" in warmcron("status").out
    time.sleep(2 * SHORT.heartbeat.total_seconds())  # in which each node compares
    assert cluster.events("alert.raised") == []

    postgres_server.execute("UPDATE nodes SET configured_at = 0", cluster.url)  # as if long ago
    (alert,) = until(lambda: cluster.events("alert.raised"))
    assert f"(process {odd.process.pid}) differs" in alert.fields["text"]
    odd.stop()
    until(lambda: [each.fields["state"] for each in cluster.events("alert.raised")][1:] == ["fine"])


def test_a_node_with_another_timeout_is_shown_as_different(cluster, warmcron):
    warmcron.schedule()
    cluster.start()
    cluster.start(WARMCRON_RUNTIME__NODE_TIMEOUT="20s")
    assert [each["config_differs"] for each in warmcron.json("status")[0]["nodes"]] == [False, True]


def test_a_change_of_the_timeout_needs_a_restart(cluster, warmcron):
    warmcron.configure('[runtime]\nnode_timeout = "15s"')
    warmcron.schedule()
    cluster.start()
    warmcron.configure('[runtime]\nnode_timeout = "20s"')
    (alert,) = until(lambda: cluster.events("alert.raised"))
    assert "runtime.node_timeout needs a restart" in alert.fields["text"]


def test_an_idle_node_writes_only_its_heartbeat(cluster, warmcron, postgres_server):
    warmcron.schedule()
    cluster.use_short_timeout()
    cluster.start()
    until(lambda: cluster.is_quiet(postgres_server))  # its start is over
    assert cluster.is_quiet(postgres_server)


def test_a_job_too_many_takes_no_slot(cluster, warmcron):
    """A run that is woken early, as when it has waited for a prefix, leaves its timer's job behind."""
    warmcron.configure("[runtime]\nmax_concurrent_runs = 2")
    warmcron.sim.model = held = Held(Say(finish("Done.")))
    warmcron.schedule(when=now())
    cluster.start()
    held.wait()
    with closing(cluster.store()) as store:
        store.transact(
            lambda tx: defer_wake_ups(tx.connection, [replace(tx.where(Session)[0], wake_at=tx.now)], tx.now)
        )
    warmcron.schedule('system = "Another prefix."', name="next", when=now())

    held.wait(arrivals=2)
    held.release()
    assert [each.status for each in cluster.ended(2)] == [Status.SUCCEEDED] * 2
    assert len(warmcron.sim.exchanges) == 2


def test_one_session_writes_a_known_prefix_each_time_that_it_has_gone_cold(cluster, warmcron):
    warmcron.configure(f'[budget]\ndaily_usd = 1000\n[context]\nsystem = "{text_of(3000)}"')
    for number in range(12):
        warmcron.schedule("", f"job{number}")
    cluster.start(2)
    catalog = load_catalog(warmcron.root, warmcron.environ)
    sending_and_waiting = """SELECT (SELECT count(*) FROM attempts WHERE state = 'open'),
        (SELECT count(*) FROM sessions WHERE status = 'waiting' AND waits_for = 'prefix')"""

    def start_all(tx):
        for schedule in catalog.config.schedules.values():
            by_hand.start(tx, catalog, schedule)

    with closing(cluster.store()) as store:
        for day in range(1, 6):
            warmcron.sim.model = held = Held(Say("Done."))
            store.transact(start_all)
            until(lambda: sum(cluster.sql(sending_and_waiting)[0]) == 12)
            assert cluster.sql(sending_and_waiting) == [(1, 11)]
            held.release()
            cluster.ended(12 * day)
            cluster.sql("UPDATE prefixes SET warm_until = 1, ping_at = NULL")
