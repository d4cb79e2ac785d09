import os
import resource
import signal
import sqlite3
import stat
from contextlib import closing, contextmanager
from datetime import timedelta
from itertools import pairwise

import pytest

from tests.resilience.support import Held, finished, stored
from tests.support.command import until
from warmcron.simulator.script import Say, finish
from warmcron.store import retention
from warmcron.store.records import Attempt, Occurrence
from warmcron.store.store import Store


def journal(warmcron):
    return warmcron.root / ".warmcron/journal.db"


@contextmanager
def locked(warmcron, _daemon):
    with closing(sqlite3.connect(journal(warmcron), timeout=60)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def full_disk(warmcron, daemon):
    """None of the daemon's files can grow beyond the present size of the write-ahead log."""
    size = journal(warmcron).with_name("journal.db-wal").stat().st_size
    before = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (size, before[1]))
    yield
    if daemon.process.poll() is None:
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, before)


ON_LINUX = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux limits another process")
TROUBLES = [locked, pytest.param(full_disk, marks=ON_LINUX)]


@pytest.mark.parametrize("trouble", TROUBLES)
def test_while_nothing_can_be_stored_nothing_is_bought_and_afterwards_nothing_is_repeated(warmcron, trouble):
    warmcron.schedule(when='every = "1s"')
    warmcron.sim.model = model = Held(Say(finish("Done.")))
    daemon = warmcron.daemon()
    model.wait()
    with trouble(warmcron, daemon):
        model.release()
        (report,) = until(lambda: daemon.events("store.unavailable"))
        assert (report["level"], len(warmcron.sim.exchanges)) == ("error", 1)
        assert "journal.db" in report["error"]

    assert {each["status"] for each in finished(daemon, 2)} == {"succeeded"}
    assert daemon.stop().status == 0
    assert daemon.events("store.recovered")
    attempts = stored(warmcron, Attempt)
    assert len({each.occurrence_id for each in attempts}) == len(attempts) == len(warmcron.sim.exchanges)
    assert not any(each.estimated for each in attempts)  # the answer that came meanwhile was kept
    times = sorted(each.scheduled_for for each in stored(warmcron, Occurrence))
    assert {later - earlier for earlier, later in pairwise(times)} == {timedelta(seconds=1)}


@ON_LINUX
def test_sigterm_ends_a_daemon_that_cannot_store_anything(warmcron):
    warmcron.configure('[runtime]\nshutdown_grace = "0.2s"')
    warmcron.schedule(when='every = "1s"')
    daemon = warmcron.daemon()
    with full_disk(warmcron, daemon):
        until(lambda: daemon.events("store.unavailable"))
        ended = daemon.stop()
    assert ended.status == 1
    assert "journal.db cannot be used" in ended.err
    assert "Traceback" not in ended.err
    assert finished(warmcron.daemon())


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """The bytes of a journal."""
    folder = tmp_path_factory.mktemp("sound")
    Store(folder).close()
    return (folder / "journal.db").read_bytes()


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda data: b"", id="emptied"),
        pytest.param(lambda data: data[: len(data) // 2], id="truncated"),
        pytest.param(lambda data: b"x" * 100 + data[100:], id="header overwritten"),
        pytest.param(lambda data: data[:12_288] + b"x" * (len(data) - 12_288), id="pages overwritten"),
    ],
)
def test_a_damaged_journal_is_kept_and_reported_and_never_reset(warmcron, sound, damage):
    warmcron.schedule(when='every = "1s"')
    Store(journal(warmcron).parent).close()
    journal(warmcron).write_bytes(damage(sound))
    for command in (["daemon"], ["run", "job"], ["history"]):
        assert "from a backup" in warmcron(*command, status=1).err
    assert journal(warmcron).read_bytes() == damage(sound)
    assert not warmcron.sim.exchanges


def test_a_deleted_journal_does_not_reset_the_spend_unasked(warmcron):
    warmcron.schedule()
    Store(journal(warmcron).parent).close()
    journal(warmcron).unlink()
    assert "empty or gone" in warmcron("run", "job", status=1).err
    assert not warmcron.sim.exchanges


def test_state_files_are_private_whatever_the_umask(warmcron):
    warmcron.schedule(when='every = "1s"')
    before = os.umask(0)
    try:
        daemon = warmcron.daemon()
    finally:
        os.umask(before)
    finished(daemon)
    daemon.stop(signal.SIGKILL)
    folder = journal(warmcron).parent
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.rglob("*"))}
    assert {"journal.db", "journal.db-wal", "daemon.lock", "workers"} <= set(modes)
    assert {name: oct(mode) for name, mode in modes.items() if mode & 0o077} == {}


def test_the_commands_still_read_a_pruned_occurrence(warmcron):
    warmcron.schedule()
    (ran,) = warmcron.json("run", "job")
    with closing(Store(journal(warmcron).parent)) as store:
        assert store.transact(lambda tx: retention.prune_runs(tx, tx.now)) == 1
    assert warmcron.json("history") == [ran | {"result": None, "pruned": True}]
    assert "succeeded" in warmcron("show", ran["occurrence_id"]).out
    assert warmcron.json("logs", ran["occurrence_id"]) == []
