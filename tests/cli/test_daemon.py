import fcntl
import os
import signal
from datetime import UTC, datetime

import pytest

from tests.support.command import PATIENCE, until
from warmcron.simulator.script import Broken, Say, finish, tool_use

pytestmark = pytest.mark.usefixtures("existing_journal")

NO_WEB = "[web]\nenabled = false\n"


def test_logs_shows_the_records_that_the_daemon_printed(warmcron):
    warmcron.configure(NO_WEB)
    # One time that is owed. A short period's can all be missed on a busy machine.
    warmcron.schedule('tools = ["delegate"]', when=f"at = {datetime.now(UTC).isoformat(timespec='seconds')}")
    delegating = Say(tool_use("delegate", tasks=[{"objective": "Help."}]))
    warmcron.sim.model = lambda asked: (
        delegating if asked.turn == 0 and "child agent" not in asked.first_text else Say(finish("Done."))
    )
    daemon = warmcron.daemon()
    (finished,) = until(lambda: daemon.events("occurrence.finished"))
    assert finished["status"] == "succeeded", daemon.events("run.interrupted")
    key = finished["occurrence_id"]
    assert warmcron.json("status")[0]["daemon_running"]
    assert "already running" in warmcron("daemon", status=1).err
    assert daemon.stop().status == 0

    printed = [each for each in daemon.events() if each.get("occurrence_id") == key]
    assert warmcron.json("logs", key) == printed
    assert len({each["session_id"] for each in printed}) == 2
    calls = warmcron.json("logs", key[:6], "--event", "model")
    assert [each["cache_source"] for each in calls] == ["scheduled", "child", "scheduled"]
    assert warmcron.json("logs", key, "--level", "error") == []
    assert daemon.events()[-1]["event"] == "daemon.stopped"


def test_a_daemon_does_the_work_of_run_and_logs_follows_it_to_the_end(warmcron):
    warmcron.configure(f'{NO_WEB}[tools.bell]\ndescription = "Ring."\ndevice = true')
    warmcron.schedule('tools = ["bell"]')
    warmcron.script(Say(tool_use("bell")), Say("Done."))
    daemon = warmcron.daemon()
    run = warmcron.start("run", "job", ANTHROPIC_API_KEY=None)
    (request,) = until(lambda: daemon.events("device.requested"))
    logs = warmcron.start("logs", "job", "--follow", "--json")
    until(lambda: logs.events("device.requested"))
    warmcron("reply", request["approval_id"], "Rung.")

    assert run.wait().out == "Done.\n"
    assert "bell: replied" in run.err
    assert logs.wait().records == warmcron.json("logs", "job")
    assert len(until(lambda: daemon.events("device.replied"))) == 1


def test_a_second_signal_leaves_at_once(warmcron):
    warmcron.configure(f'{NO_WEB}[runtime]\nshutdown_grace = "1h"')
    warmcron.schedule(when='every = "1s"')
    warmcron.script(Broken(Say("Never ends."), "hang"))
    daemon = warmcron.daemon()
    until(lambda: warmcron.sim.exchanges)
    daemon.process.send_signal(signal.SIGTERM)
    assert daemon.stop(signal.SIGINT).status == 1


def test_neither_a_stalled_nor_a_closed_pipe_stops_the_daemon(warmcron):
    warmcron.configure(NO_WEB)
    for number in range(8):
        warmcron.schedule(name=f"job{number}", when='every = "1s"')
    for closes in (False, True):
        reading, writing = os.pipe()
        if closes:
            os.close(reading)
        elif hasattr(fcntl, "F_SETPIPE_SZ"):
            fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 4096)
        warmcron.sim.exchanges.clear()
        daemon = warmcron.popen(["daemon"], stdout=writing)
        os.close(writing)
        until(lambda: len(warmcron.sim.exchanges) >= 16)
        daemon.terminate()
        assert daemon.wait(PATIENCE) == 0
        if not closes:
            os.close(reading)


def test_a_paused_schedule_skips_its_times_until_it_is_resumed(warmcron):
    warmcron.configure(NO_WEB)
    warmcron.schedule(when='every = "1s"')
    warmcron("pause", "job")
    daemon = warmcron.daemon()
    assert until(lambda: daemon.events("occurrence.skipped"))[0]["reason"] == "paused"
    assert warmcron.json("status")[0]["schedules"][0]["state"] == "paused"
    assert not warmcron.sim.exchanges
    warmcron.write("schedules/broken.toml", "cron =")
    assert warmcron.json("resume", "job") == [{"schedule_id": "job", "paused": False}]
    assert until(lambda: daemon.events("occurrence.finished"))[0]["status"] == "succeeded"
