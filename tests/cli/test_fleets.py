"""A fleet and its inputs in the terminal."""

import re
import signal
from decimal import Decimal

import pytest

from tests.support.command import until
from warmcron.simulator.script import Say, finish

pytestmark = pytest.mark.usefixtures("existing_journal")
FLEET = 'inputs = { days = 7, note = "" }\nfor_each = ["acme", { name = "globex", days = 30 }]\n'


def test_the_files_name_runs_lists_prices_and_pauses_every_member(warmcron):
    warmcron.schedule(f'{FLEET}deliver = "file://reports/{{name}}"', when='every = "1d"')
    ran = warmcron.json("run", "job", "--input", "note=1=1")
    assert [(each["schedule_id"], each["status"], each["inputs"]) for each in ran] == [
        ("job.acme", "succeeded", {"days": 7, "note": "1=1", "name": "acme"}),
        ("job.globex", "succeeded", {"days": 30, "note": "1=1", "name": "globex"}),
    ]
    assert len(list(warmcron.root.glob("reports/*/*.md"))) == 2
    assert warmcron.json("run", "job.acme", "--input", "days=2")[0]["inputs"]["days"] == 2
    assert len(warmcron.json("history", "job")) == 3
    assert re.search(
        r"(?s)job: \$[\d.]+, 3 occurrences of 2 members.*job.acme +2 ", warmcron("costs", "job").out
    )
    warmcron("pause", "job")
    status = warmcron("status").out
    assert re.search(r"job \(2\) +paused +2 succeeded +\$[\d.]+ of \$10", status)
    assert re.findall(r"(\S+) is paused", status) == ["job"]


def test_a_fleet_fails_if_a_member_does_and_a_bad_input_starts_none(warmcron):
    warmcron.schedule(FLEET)
    warmcron.sim.model = lambda asked: Say(
        finish("Text.", "failed" if "globex" in asked.first_text else "report")
    )
    assert "must be a number" in warmcron("run", "job", "--input", "days=x", status=2).err
    assert "takes KEY=VALUE" in warmcron("run", "job", "--input", "days", status=2).err
    (preview,) = warmcron.json("run", "job", "--dry-run", "--input", "days=3")
    assert '"days": 3' in preview["request"]["messages"][0]["content"][-1]["text"]
    assert not warmcron.sim.exchanges
    ran = warmcron("run", "job", status=1)
    assert "job.acme\nText." in ran.out
    assert re.search(r"job.globex \w+ failed", ran.err)


@pytest.mark.parametrize("how", ["signal", "cancel"])
def test_all_members_are_cancelled_together(warmcron, how):
    warmcron.schedule(FLEET)
    warmcron.script(Say(finish("Late."), seconds=50))
    running = warmcron.start("--json", "run", "job")
    until(lambda: len(warmcron.sim.exchanges) == 2)
    if how == "cancel":
        assert "Cancelled 2 occurrences of job." in warmcron("cancel", "job").out
    ended = running.stop(signal.SIGINT) if how == "signal" else running.wait()
    assert [each["status"] for each in ended.records] == ["cancelled"] * 2


def test_a_large_fleet_takes_a_few_lines_and_is_forecast_under_its_one_cap(warmcron):
    names = [f"m{number}" for number in range(200)]
    warmcron.schedule(f'for_each = {names}\nworkspace = "one"', when='every = "1h"')
    checked = " ".join(warmcron("check").out.split())
    assert "members m0, m1, m2, m3, m4 and 195 more" in checked
    assert "720 due times of 200 members in 30 days; its caps allow $300" in checked
    assert "share a workspace" in checked
    assert "look too small" in checked
    forecasts = [each["forecast"] for each in warmcron.json("check")]
    assert (len(forecasts), sum(Decimal(each["at_most_usd"]) for each in forecasts)) == (200, 300)
    assert "job.m1" not in warmcron("status").out
    assert warmcron("status", "job").out.count("job.m") == 200


def test_a_trial_is_of_one_member_and_a_rerun_has_its_originals_inputs(warmcron):
    warmcron.schedule(f'{FLEET}gate = ["sh", "-c", "echo >> gate-runs", "sh", "{{days}}"]')
    assert "Name one, such as job.acme" in warmcron("run", "job", "--trial", status=2).err
    assert not warmcron.sim.exchanges
    (first,) = warmcron.json("run", "job.globex", "--input", "days=90")
    (tried,) = warmcron.json("rerun", "job", "--trial", "--model", "claude-haiku-5-5")
    assert (tried["trial"], tried["inputs"], tried["changed"]) == (True, first["inputs"], ["model"])
    assert (warmcron.root / "gate-runs").read_text() == "\n"
    (again,) = warmcron.json("rerun", first["occurrence_id"], "--input", "note=late")
    assert again["inputs"] == {"days": 90, "note": "late", "name": "globex"}
    assert '"note": "late"' in warmcron.sim.exchanges[-1].asked.first_text
