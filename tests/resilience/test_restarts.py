import signal
from datetime import UTC, datetime

import pytest

from tests.resilience.support import Held, finished, stored
from tests.support.command import command_in, until
from warmcron.simulator.script import Say, finish, redacted_thinking, thinking, tool_use
from warmcron.store.records import Attempt, Occurrence

pytestmark = pytest.mark.usefixtures("existing_journal")

DONE = Say(finish("Done."))
# It prints more than a pipe holds, so it has the daemon's full attention before it records that it ran.
# Then it lasts until the test lets it go.
RECORDER = """
[tools.record]
command = ["sh", "-c", '''
    seq 200000; echo ran >> executed; until [ -e released ]; do sleep 0.05; done; echo > ended''']
"""


def due_now():
    return f"at = {datetime.now(UTC):%Y-%m-%dT%H:%M:%S}"


def executions(warmcron):
    record = warmcron.root / "executed"
    return len(record.read_text().split()) if record.exists() else 0


def test_a_resumed_request_is_the_unbroken_runs_whatever_the_hash_seed(tmp_path):
    turns = [
        Say(thinking("Hm."), redacted_thinking(), "Next.", tool_use("echo", z=n, a="é")) for n in range(3)
    ]
    when = due_now()

    def requests(folder, hash_seeds):
        folder.mkdir()
        with command_in(folder) as warmcron:
            warmcron.configure("""
                [web]
                enabled = false
                [tools.echo]
                command = ["echo", "{z}", "{a}"]
                parameters = { z = { type = "integer" }, a = { type = "string" } }
            """)
            warmcron.schedule('tools = ["echo", "read_file", "delegate", "remember"]', when=when)
            warmcron.sim.model = model = Held(*turns, DONE, turn=3)
            for life, seed in enumerate(hash_seeds, 1):
                daemon = warmcron.daemon(PYTHONHASHSEED=seed)
                model.wait(life)
                daemon.stop(signal.SIGKILL)
            return [each.asked.raw for each in warmcron.sim.exchanges]

    unbroken = requests(tmp_path / "agents", ["1"])
    (tmp_path / "agents").rename(tmp_path / "unbroken")  # the first message names the folder
    assert requests(tmp_path / "agents", ["2", "3"]) == [*unbroken, unbroken[-1]]


@pytest.mark.parametrize(
    ("idempotent", "times", "told"), [("false", 1, "may or may not"), ("true", 2, "1\n2\n3")]
)
def test_after_a_kill_only_an_idempotent_tool_runs_again(warmcron, idempotent, times, told):
    warmcron.configure(f"{RECORDER}idempotent = {idempotent}")
    warmcron.schedule('tools = ["record"]', when=due_now())
    warmcron.script(Say(tool_use("record")), DONE)
    daemon = warmcron.daemon()
    until(lambda: executions(warmcron))
    daemon.stop(signal.SIGKILL)

    daemon = warmcron.daemon()
    warmcron.write("released", "")
    assert finished(daemon)[0]["status"] == "succeeded"
    assert executions(warmcron) == times
    _, second = warmcron.sim.exchanges
    assert told in second.asked.results[0].text
    assert (warmcron.root / "ended").exists() == (times == 2)  # the first execution died with its daemon


def test_a_run_that_keeps_crashing_the_daemon_is_failed_with_one_alert(warmcron):
    warmcron.configure("""
        [runtime]
        notify = ["file://alerts"]
        [tools.crash]
        command = ["sh", "-c", "echo ran >> executed; kill -KILL $PPID"]
        idempotent = true
    """)
    warmcron.schedule('tools = ["crash"]', when=due_now())
    warmcron.script(Say(tool_use("crash")), DONE)
    for _ in range(5):
        assert warmcron.start("daemon").wait().status == -signal.SIGKILL

    daemon = warmcron.daemon()
    assert [(each["status"], each["reason"]) for each in finished(daemon)] == [("failed", "crash_loop")]
    until(lambda: daemon.events("delivery.succeeded"))
    assert daemon.stop().status == 0
    assert (executions(warmcron), len(warmcron.sim.exchanges)) == (5, 1)
    assert len(list((warmcron.root / "alerts").iterdir())) == 1


def test_a_time_that_has_run_is_not_repeated_after_a_kill(warmcron):
    warmcron.schedule('deliver = ["file://reports"]', when=due_now())
    daemon = warmcron.daemon()
    until(lambda: daemon.events("delivery.succeeded"))
    daemon.stop(signal.SIGKILL)

    warmcron.schedule(name="later", when=due_now())
    assert [each["schedule_id"] for each in finished(warmcron.daemon())] == ["later"]
    assert len(stored(warmcron, Occurrence)) == len(warmcron.sim.exchanges) == 2
    assert len(list((warmcron.root / "reports").iterdir())) == 1


def test_sigterm_lets_the_call_in_flight_finish_and_leaves_the_rest_to_resume(warmcron):
    warmcron.configure(RECORDER)
    warmcron.write("released", "")
    warmcron.schedule('tools = ["record"]', when=due_now())
    warmcron.sim.model = model = Held(Say(tool_use("record"), seconds=1), DONE)
    daemon = warmcron.daemon()
    model.wait()
    daemon.process.terminate()
    model.release()
    assert daemon.wait().status == 0
    assert [(each.state, each.estimated) for each in stored(warmcron, Attempt)] == [("answered", False)]
    assert executions(warmcron) == 0

    assert finished(warmcron.daemon())[0]["status"] == "succeeded"
    assert (executions(warmcron), len(warmcron.sim.exchanges)) == (1, 2)


def test_a_call_that_outlasts_the_grace_is_charged_as_an_estimate_and_made_again(warmcron):
    warmcron.configure('[runtime]\nshutdown_grace = "0.2s"')
    warmcron.schedule(when=due_now())
    warmcron.sim.model = model = Held(DONE)
    daemon = warmcron.daemon()
    model.wait()
    assert daemon.stop().status == 0

    model.release()
    daemon = warmcron.daemon()
    assert finished(daemon)[0]["status"] == "succeeded"
    assert [each.estimated for each in stored(warmcron, Attempt)] == [True, False]
    assert not daemon.events("run.interrupted")  # an orderly stop is no crash


def test_a_second_daemon_is_refused_and_a_manual_run_obeys_the_overlap_rule(warmcron):
    warmcron.schedule('deliver = ["file://reports"]', when=due_now())
    warmcron.sim.model = model = Held(DONE)
    daemon = warmcron.daemon()
    model.wait()
    assert "Another daemon is already running" in warmcron("daemon", status=1).err
    (manual,) = warmcron.json("run", "job", status=1)
    assert (manual["status"], manual["reason"]) == ("skipped", "overlap")

    model.release()
    until(lambda: daemon.events("delivery.succeeded"))
    assert len(warmcron.sim.exchanges) == len(list((warmcron.root / "reports").iterdir())) == 1


@pytest.mark.parametrize("daemon_comes", ["before the kill", "after the kill"])
def test_a_killed_manual_run_is_resumed_by_a_daemon(warmcron, daemon_comes):
    warmcron.configure(RECORDER)
    warmcron.write("released", "")
    warmcron.schedule('tools = ["record"]')
    warmcron.sim.model = model = Held(Say(tool_use("record")), DONE, turn=1)
    manual = warmcron.start("run", "job")
    model.wait()
    daemon = warmcron.daemon() if daemon_comes == "before the kill" else None
    manual.stop(signal.SIGKILL)
    model.release()

    assert finished(daemon or warmcron.daemon())[0]["status"] == "succeeded"
    assert [each.asked.turn for each in warmcron.sim.exchanges] == [0, 1, 1]
    assert executions(warmcron) == 1


def test_the_daemon_command_takes_an_edit_and_outlives_a_bad_one(warmcron):
    warmcron.schedule()
    daemon = warmcron.daemon()
    warmcron.write("schedules/new.toml", 'every = "1')
    until(lambda: daemon.events("config.rejected"))
    warmcron.schedule(name="new", when=due_now())
    assert finished(daemon)[0]["schedule_id"] == "new"


def test_a_second_cancel_ends_a_run_whose_process_died_after_the_first(tmp_path):
    with command_in(tmp_path) as warmcron:
        warmcron.configure("")
        warmcron.schedule("")
        warmcron.sim.model = held = Held(DONE)
        run = warmcron.start("run", "job")
        held.wait()
        run.process.send_signal(signal.SIGSTOP)
        warmcron("cancel", "job")
        run.stop(signal.SIGKILL)
        held.release()
        warmcron("cancel", "job")
        assert [each.status for each in stored(warmcron, Occurrence)] == ["cancelled"]
