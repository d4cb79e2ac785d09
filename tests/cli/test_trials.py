"""`run --trial`, `rerun` and `compare`, as real processes."""

import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.command import PATIENCE, until
from warmcron.simulator.script import Broken, Say, finish

MANUAL = Path(__file__).parents[2] / "docs/reference/trials.md"
pytestmark = pytest.mark.usefixtures("existing_journal")


def by_model(asked):
    line = re.search(r"ERROR (.*)", asked.first_text)[1]
    return Say(finish(f"Saw: {line}" if "haiku" in asked.body["model"] else f"One error today: {line}."))


@pytest.mark.skipif(not shutil.which("jq"), reason="jq is not on PATH")
def test_the_manuals_recipe_sets_the_cheaper_model_beside_each_past_run(warmcron):
    warmcron.schedule('sources = ["file://app.log"]\ndeliver = ["file://reports"]', "digest")
    warmcron.sim.model = by_model
    log = ""
    for line in ("disk full", "queue stuck"):
        warmcron.write("app.log", log := f"{log}ERROR {line}\n")
        warmcron("run", "digest")
    (recipe,) = re.findall(r"(?s)```sh\n(.*?)```", MANUAL.read_text())
    done = subprocess.run(
        ["sh", "-ec", recipe],
        cwd=warmcron.root,
        env=warmcron.environ | {"COLUMNS": "100"},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=True,
    )
    for line in ("disk full", "queue stuck"):
        assert re.search(rf"One error today: {line}\. +Saw: {line}", done.stdout)
    assert done.stdout.count("- claude-sonnet-5-5\n    + claude-haiku-5-5") == 2
    assert done.stdout.count("what they were given: the same") == 2
    assert len(re.findall(r"cost, uncached .* 0\.0\dx", done.stdout)) == 2
    assert len(list(warmcron.root.glob("reports/*"))) == 2
    assert warmcron("history").out.count("trial, changed: model") == 2


def test_an_edit_is_tried_compared_and_then_rerun_for_real(warmcron):
    warmcron.schedule('deliver = ["file://reports"]\ngate = ["cat", "state"]')
    warmcron.write("state", "then")
    (first,) = warmcron.json("run", "job")
    warmcron.write("state", "now")
    warmcron.schedule('deliver = ["file://reports"]\ngate = ["cat", "state"]\nsystem = "Be brief.\\u001b[2J"')
    assert "need --trial" in warmcron("run", "job", "--effort", "low", status=2).err

    (tried,) = warmcron.json("run", "job", "--trial", "--effort", "LOW")
    assert [tried[key] for key in ("trial", "trigger", "delivery", "changed")] == [
        *(True, "manual", None, ["system", "effort"])
    ]
    (shown,) = warmcron.json("compare", first["occurrence_id"], tried["occurrence_id"])
    assert {"key": "effort", "first": None, "second": "low"} in shown["definition"]
    assert {"key": "gate_output", "first": "then", "second": "now"} in shown["given"]
    assert (shown["same_result"], shown["second"]["cost_usd"]) == (True, tried["cost_usd"])
    assert "+ Be brief.\\x1b[2J" in warmcron("compare", "job").out

    (planned,) = warmcron.json("rerun", "job", "--dry-run")
    assert "<gate_output>\nthen" in planned["request"]["messages"][0]["content"][-1]["text"]
    (again,) = warmcron.json("rerun", "job")
    assert [again[key] for key in ("repeats", "scheduled_for", "delivery")] == [
        *(first["occurrence_id"], first["scheduled_for"], "delivered")
    ]
    assert re.search(rf"rerun of +{first['occurrence_id'][:8]}", warmcron("show", again["occurrence_id"]).out)


@pytest.mark.parametrize("database_url", ["sqlite", "postgres"], indirect=True)
def test_a_trial_ends_with_its_process_and_no_daemon_takes_it_up(database_url, warmcron):
    warmcron.environ["WARMCRON_RUNTIME__DATABASE_URL"] = database_url or ""
    warmcron.schedule()
    warmcron.script(Broken(Say("Slow."), "hang"))
    daemon = warmcron.daemon()
    for count, how in enumerate((signal.SIGINT, signal.SIGKILL), 1):
        running = warmcron.start("run", "job", "--trial")
        until(lambda count=count: len(warmcron.sim.exchanges) == count)
        running.stop(how)
    warmcron.script(Say("Done."))
    warmcron("run", "job")
    until(lambda: [each["status"] for each in warmcron.json("history")][1:] == ["cancelled"] * 2)
    assert len(warmcron.sim.exchanges) == 3
    assert daemon.stop().status == 0
