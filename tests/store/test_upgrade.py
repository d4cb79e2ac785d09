"""A journal that the first release really wrote opens whole, and its waiting runs go on."""

import signal
from decimal import Decimal
from pathlib import Path

import pytest
from procrastinate.schema import SchemaManager

from tests.resilience.support import Held, finished
from tests.support.command import command_in, until
from tests.support.first_release import extract
from tests.support.prefixes import cache_key
from tests.support.sinks import WebhookSink
from tests.support.world import SONNET
from warmcron.simulator.script import Fail, Say, finish, in_order, tool_use, turns
from warmcron.store.store import Store

LONG_DUE = 'at = 2020-01-01T00:00:00Z\ncatch_up = "30000d"'
CONFIG = """
[web]
enabled = false
[tools.push]
command = ["echo", "pushed"]
approval = true
"""


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    return str(extract(tmp_path_factory.mktemp("first-release"), "runtime") / "runtime")


@pytest.fixture
def warmcron(tmp_path, database_url):
    with command_in(tmp_path) as warmcron:
        warmcron.environ["WARMCRON_RUNTIME__DATABASE_URL"] = database_url or ""
        yield warmcron


def test_history_memory_spend_and_a_parked_run_outlast_the_upgrade(warmcron, first_release):
    warmcron.configure(CONFIG)
    warmcron.schedule('tools = ["remember"]\ngate = ["cat", "state"]\nonly_on_change = true', "watch")
    warmcron.schedule('tools = ["push"]', "deploy", when=LONG_DUE)
    warmcron.write("state", "one")
    warmcron.script(Say(tool_use("remember", text="Told of one."), finish("One.")))
    (watched,) = warmcron.json("run", "watch", PYTHONPATH=first_release)
    warmcron.script(Say(tool_use("push")), Say("Deployed."))
    old = warmcron.daemon(PYTHONPATH=first_release)
    (request,) = until(lambda: old.events("approval.requested"))
    old.stop()
    assert b'"name":"read_output"' not in warmcron.sim.exchanges[0].asked.raw  # it was the old code

    added = {"data": None, "files": [], "trigger": "manual", "inputs": {}, "trial": False, "repeats": None}
    added |= {"baseline": None, "changed": [], "lapsed": 0, "estimated": False}
    assert warmcron.json("history", "watch") == [watched | added]
    charges = warmcron.json("show", "watch")[0]["charges"]
    assert [each["item"] for each in charges][-2:] == ["input", "output"]
    new = warmcron.daemon()
    warmcron("approve", request["approval_id"])
    (ended,) = until(lambda: new.events("occurrence.finished"))
    new.stop()
    before, after = warmcron.sim.exchanges[1:]
    assert (ended["status"], after.asked.results[0].text) == ("succeeded", "pushed\n")
    assert cache_key(after).startswith(cache_key(before))

    assert warmcron.json("run", "watch")[0]["reason"] == "unchanged"
    warmcron.write("state", "two")
    warmcron.script(Say("Two."))
    warmcron("run", "watch")
    assert "Told of one." in warmcron.sim.exchanges[-1].asked.first_text
    spent = sum(Decimal(each["cost_usd"]) for each in warmcron.json("history"))
    assert spent == warmcron.sim.bill(SONNET)


def test_what_a_waiting_runs_gate_printed_counts_as_seen_once_it_ends_after_the_upgrade(
    warmcron, first_release
):
    warmcron.configure(CONFIG)
    warmcron.schedule('tools = ["push"]\ngate = ["echo", "one"]\nonly_on_change = true', when=LONG_DUE)
    warmcron.script(Say(tool_use("push")), Say("Deployed."))
    old = warmcron.daemon(PYTHONPATH=first_release)
    (request,) = until(lambda: old.events("approval.requested"))
    old.stop()
    warmcron("approve", request["approval_id"])
    assert finished(warmcron.daemon())[0]["status"] == "succeeded"
    assert warmcron.json("run", "job")[0]["reason"] == "unchanged"


def test_a_pending_delivery_and_a_wait_to_retry_go_on_after_the_upgrade(warmcron, first_release):
    with WebhookSink() as sink:
        sink.answer(503)
        warmcron.configure(CONFIG)
        warmcron.schedule(f'deliver = ["{sink.url}"]', "reporting", when=LONG_DUE)
        warmcron.schedule("", "retrying", when=LONG_DUE)
        retrying = in_order(Fail(529, retry_after=5), Say("At last."))
        warmcron.sim.model = lambda asked: retrying(asked) if "retrying" in asked.first_text else Say("News.")
        old = warmcron.daemon(PYTHONPATH=first_release)
        until(lambda: old.events("delivery.retrying") and old.events("run.parked"))
        old.stop()

        (ended,) = finished(warmcron.daemon(), 1)
        refused, taken = sink.wait_for(2)
    assert (ended["schedule_id"], ended["status"]) == ("retrying", "succeeded")
    first, again = (each.asked.raw for each in warmcron.sim.exchanges if "retrying" in each.asked.first_text)
    assert first == again
    assert (taken.body, taken.headers["Idempotency-Key"]) == (
        refused.body,
        refused.headers["Idempotency-Key"],
    )


def test_runs_that_were_killed_in_mid_call_and_in_mid_tool_go_on_after_the_upgrade(
    warmcron, tmp_path, first_release
):
    slow = 'command = ["sh", "-c", "echo >> started; test -e go || sleep 600"]'
    warmcron.configure(f"{CONFIG}[tools.slow]\n{slow}")
    for name in ("calling", "working"):
        warmcron.schedule('tools = ["slow"]', name, when=LONG_DUE)
    held, working = Held(Say("Called.")), turns(Say(*[tool_use("slow")] * 2), Say("Worked."))
    warmcron.sim.model = lambda asked: (held if "calling" in asked.first_text else working)(asked)
    old, started = warmcron.daemon(PYTHONPATH=first_release), tmp_path / "started"
    held.wait()
    until(lambda: started.exists() and started.read_text() == "\n\n")
    old.stop(signal.SIGKILL)
    (tmp_path / "go").touch()
    held.release()

    new = warmcron.daemon(WARMCRON_RUNTIME__NODE_TIMEOUT="3s")
    assert [each["status"] for each in finished(new, 2)] == ["succeeded"] * 2
    asked = [each.asked for each in warmcron.sim.exchanges]
    first, again = (each.raw for each in asked if "calling" in each.first_text)
    assert first == again
    (told,) = (each.results for each in asked if each.results)
    assert ["may or may not" in result.text for result in told] == [True, True]
    assert started.read_text() == "\n\n"


def test_the_queues_tables_of_the_first_release_are_brought_up_to_date(tmp_path, postgres_server):
    scripts = sorted(Path(SchemaManager.get_migrations_path()).glob("*.sql"))
    functions = "SELECT proname FROM pg_proc WHERE proname LIKE 'procrastinate%' ORDER BY 1"
    with postgres_server.journal() as new, postgres_server.database() as old:
        for script in (each for each in scripts if each.name < "03.11"):
            postgres_server.execute(script.read_text(), old)
        postgres_server.execute(
            "INSERT INTO procrastinate_jobs (queue_name, task_name) VALUES ('q', 't')", old
        )
        postgres_server.execute("CREATE TABLE receipts ()", old)  # the mark of a database that has the queue
        Store(tmp_path, url=old).close()

        assert postgres_server.execute("SELECT lock_mode FROM procrastinate_jobs", old) == [("ordered",)]
        assert postgres_server.execute(functions, old) == postgres_server.execute(functions, new)
