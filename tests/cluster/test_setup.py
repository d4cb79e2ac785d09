"""Getting onto PostgreSQL: the URL, and the move from SQLite."""

import signal
import socket
from contextlib import closing

import pytest

from tests.support.command import command_in, until
from tests.support.results import report, stored_files
from warmcron.simulator.script import Say, finish, tool_use
from warmcron.store.schema import TABLES
from warmcron.store.store import Store

URL = "WARMCRON_RUNTIME__DATABASE_URL"
ON_SQLITE = {URL: None}


@pytest.fixture
def alone(tmp_path):
    with command_in(tmp_path) as warmcron:
        warmcron.schedule()
        yield warmcron


@pytest.fixture
def closed_port():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        yield unheard.getsockname()[1]


def test_an_unreachable_database_is_named_without_its_password(alone, closed_port):
    place = f"127.0.0.1:{closed_port}/journal"
    error = alone("daemon", status=1, **{URL: f"postgresql://me:sesame@{place}?password=sesame"}).err
    assert f"postgresql://{place} cannot be used" in error
    assert "sesame" not in error


@pytest.mark.parametrize("password", ["sesame%zz", "sesame/open", "open@sesame"])
def test_check_reports_a_malformed_url_without_its_password(alone, closed_port, password):
    result = alone("check", status=2, **{URL: f"postgresql://me:{password}@127.0.0.1:{closed_port}/journal"})
    assert "runtime.database_url is malformed" in result.err
    assert "sesame" not in result.err + result.out


@pytest.mark.parametrize(("timeout", "cause"), [("0s", "at least 1s"), ("1m", "at most 20s")])
def test_a_node_timeout_out_of_bounds_is_refused(alone, timeout, cause):
    alone.configure(f'[runtime]\nnode_timeout = "{timeout}"')
    error = alone("check", status=2).err
    assert "runtime.node_timeout" in error
    assert cause in error


def test_a_missing_extra_is_named(alone, closed_port):
    alone.write("hidden/procrastinate.py", "raise ImportError")
    environ = {URL: f"postgresql://127.0.0.1:{closed_port}/journal", "PYTHONPATH": "hidden"}
    assert ".[postgres]" in alone("daemon", status=2, **environ).err


def test_a_database_that_cannot_hold_all_text_is_refused(alone, postgres_server):
    with postgres_server.database("ENCODING 'LATIN1' TEMPLATE template0") as url:
        assert "ENCODING 'UTF8'" in alone("status", status=2, **{URL: url}).err


def tables(store):
    with closing(store):
        return store.query(
            lambda tx: {kind: sorted(tx.where(kind), key=lambda row: row.id) for kind in TABLES}
        )


def test_a_move_copies_every_table_and_a_parked_run_goes_on(cluster, warmcron):
    state = warmcron.root / ".warmcron"
    warmcron.configure('[tools.deploy]\ncommand = ["true"]\napproval = true')
    warmcron.schedule('deliver = ["file://reports"]\nresult_schema = {}\nworkspace = "work"', "plain")
    warmcron.write("work/rows.csv", "a,b\n" * 1_000_000)
    warmcron.script(report(data={"total": 1.5}, files=["rows.csv"]))
    warmcron.schedule('tools = ["deploy"]')
    warmcron("run", "plain", **ON_SQLITE)
    warmcron.script(Say(tool_use("deploy")), Say(finish("Deployed.")))

    run = warmcron.start("run", "job", **ON_SQLITE)
    until(lambda: warmcron.json("approvals", **ON_SQLITE))
    assert "is at work" in warmcron("move", status=1).err
    run.stop(signal.SIGKILL)
    daemon = warmcron.daemon(**ON_SQLITE)
    assert "daemon is already running" in warmcron("move", status=1).err
    daemon.stop(signal.SIGKILL)  # which leaves its newest rows in the write-ahead log
    assert "warmcron move" in warmcron("daemon", status=2).err

    files = {name: (state / name).read_bytes() for name in ("journal.db", "journal.db-wal")}
    assert warmcron.json("move")[0]["rows"]["occurrences"] == 2
    assert {name: (state / name).read_bytes() for name in files} == files
    assert tables(cluster.store()) == tables(Store(state, moving=True))
    assert "was moved to PostgreSQL" in warmcron("daemon", status=2, **ON_SQLITE).err

    cluster.start()
    warmcron("approve", warmcron.json("approvals")[0]["approval_id"])
    assert [each.result for each in cluster.ended(2)] == ["Done.", "Deployed."]
    assert cluster.ledger == cluster.bill
    moved = cluster.ended(2)[0]
    assert (moved.data, stored_files(cluster.store(), moved)) == (
        {"total": 1.5},
        {"rows.csv": b"a,b\n" * 1_000_000},
    )


def test_a_move_refuses_a_database_that_is_in_use(cluster, warmcron):
    warmcron.schedule()
    warmcron("run", "job", **ON_SQLITE)
    warmcron("run", "job", WARMCRON_RUNTIME__STATE_DIR="elsewhere")
    before = tables(cluster.store())
    assert "is in use" in warmcron("move", status=1).err
    assert tables(cluster.store()) == before
    assert len(warmcron.json("history", **ON_SQLITE)) == 1
