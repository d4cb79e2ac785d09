"""The port, the token's file, health, metrics and the systemd unit."""

import json
import re
import shutil
import signal
import socket
import sqlite3
import subprocess
from configparser import ConfigParser
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import anyio
import httpx2
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.command import command_in, until
from tests.web.support import FREE_PORT, Visitor, on_both_databases, visiting
from warmcron.config.durations import parse_duration
from warmcron.config.settings import Runtime

ROOT = Path(__file__).parents[2]
UNIT = ROOT / "deploy/warmcron.service"


@pytest.fixture
def warmcron(tmp_path):
    with command_in(tmp_path) as command:
        yield command


def test_the_command_prints_the_link_and_the_token_is_private_and_outlasts_a_restart(own_site):
    warmcron = own_site.warmcron
    assert warmcron("web").out == f"{own_site.link}\n"
    assert (warmcron.root / ".warmcron/web.token").stat().st_mode & 0o077 == 0
    own_site.get("/")
    with socket.create_connection(("127.0.0.1", int(own_site.address.split(":")[2]))) as stalled:
        stalled.sendall(b"GET / HT")
        stopped = own_site.daemon.stop()
    assert (stopped.status, stopped.err, stopped.records[-1]["event"]) == (0, "", "daemon.stopped")
    assert "warmcron daemon" in warmcron("web", status=1).err
    assert Visitor(warmcron, warmcron.daemon()).token == own_site.token


def test_schedules_run_while_the_port_is_taken_and_the_page_follows_once_it_is_free(warmcron):
    warmcron.schedule(when='every = "1s"')
    with socket.create_server(("127.0.0.1", 0)) as other:
        warmcron.configure(f'[web]\nlisten = "127.0.0.1:{other.getsockname()[1]}"')
        daemon = warmcron.daemon()
        until(lambda: daemon.events("occurrence.finished") and daemon.events("web.unavailable"))
        assert "not serving" in warmcron("web", status=1).err
    assert Visitor(warmcron, daemon).ask("/healthz").status_code == 200
    (complaint,) = daemon.events("web.unavailable")
    assert "in use" in complaint["error"]


def test_an_emptied_token_file_opens_nothing(warmcron):
    warmcron.configure(FREE_PORT)
    warmcron.write(".warmcron/web.token", "\n")
    daemon = warmcron.daemon()
    assert "web.token must hold" in until(lambda: daemon.events("web.unavailable"))[0]["error"]
    assert not daemon.events("web.listening")


def test_a_locked_journal_fails_health_and_refuses_actions_without_doing_them_later(own_site):
    assert own_site.ask("/healthz").json() == {"ok": True, "scheduler_ticking": True, "store_writable": True}
    with closing(sqlite3.connect(own_site.warmcron.root / ".warmcron/journal.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert "Nothing was changed" in own_site.post("/api/schedules/job/run", 503)["error"]
        health = own_site.ask("/healthz")
        assert (health.status_code, health.json()["store_writable"]) == (503, False)
        until(lambda: "cannot be used" in own_site.get("/").text)
        assert "warmcron_store_up 0.0" in own_site.get("/metrics").text
    until(lambda: own_site.ask("/healthz").status_code == 200)
    assert own_site.get("/api/occurrences").json() == []


@on_both_databases
async def test_health_fails_while_the_last_tick_is_stale(world):
    world.configure(FREE_PORT)
    async with visiting(world) as client:
        assert (await client.get("/healthz")).status_code == 200
        world.time.step(timedelta(hours=1))
        stale = await client.get("/healthz")
        assert (stale.status_code, stale.json()["scheduler_ticking"]) == (503, False)
        world.running.timers.nudge()
        assert (await client.get("/healthz")).status_code == 200


async def test_a_connection_that_says_nothing_is_dropped(world):
    world.configure(FREE_PORT)
    async with (
        visiting(world) as client,
        await anyio.connect_tcp("127.0.0.1", client.base_url.port) as silent,
    ):
        with anyio.fail_after(61), pytest.raises((anyio.EndOfStream, anyio.BrokenResourceError)):
            await silent.receive()


def test_metrics_agree_with_the_journal_and_are_all_documented(own_site):
    shown = own_site.ended(own_site.start("job"))
    own_site.waiting("release")
    families = list(text_string_to_metric_families(own_site.get("/metrics").text))
    samples = {(each.name, *each.labels.values()): each.value for one in families for each in one.samples}
    assert samples["warmcron_occurrences_total", "job", "succeeded"] == 1
    assert samples["warmcron_cost_usd_total", "scheduled", "job"] == float(shown["cost_usd"])
    assert samples["warmcron_schedule_spent_usd", "day", "job"] == float(shown["cost_usd"])
    assert samples["warmcron_tokens_total", "output", "job"] == shown["attempts"][0]["output_tokens"]
    assert samples["warmcron_occurrences_live", "release", "waiting"] == 1
    assert samples["warmcron_budget_cap_usd", "month"] == 250
    assert samples["warmcron_approvals_open",] == 1
    documented = set(re.findall(r"`(warmcron_\w+)`", (ROOT / "docs/reference/web.md").read_text()))
    served = {key[0] for key in samples} | {one.name for one in families if not one.samples}
    assert documented == {name for name in served if name.startswith("warmcron_")}


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd-analyze is not installed")
def test_systemd_accepts_the_unit_without_a_remark():
    verdict = subprocess.run(["systemd-analyze", "verify", UNIT], capture_output=True, text=True)
    assert verdict.returncode == 0
    assert UNIT.name not in verdict.stdout + verdict.stderr


def test_the_unit_leaves_the_daemon_and_its_tools_their_grace_period():
    unit = ConfigParser()
    unit.read(UNIT)
    assert unit["Service"]["KillMode"] == "mixed"
    assert parse_duration(unit["Service"]["TimeoutStopSec"]) >= 2 * Runtime().shutdown_grace


def test_the_demo_serves_a_week_labelled_as_simulated_and_leaves_nothing_behind(warmcron):
    (scratch := warmcron.root / "tmp").mkdir()
    demo = warmcron.start("demo", "--serve", "--json", TMPDIR=str(scratch), ANTHROPIC_API_KEY=None)
    invitation = json.loads(until(lambda: demo.out.endswith("\n") and demo.out))
    assert warmcron.json("--config", invitation["config"], "status")[0]["daemon_running"]
    with httpx2.Client(trust_env=False, follow_redirects=True, timeout=60) as browser:
        overview = browser.get(invitation["link"])
        assert "Simulated." in overview.text
        assert "No cache" in browser.get(overview.url.join("/spend")).text
        week = browser.get(overview.url.join("/api/occurrences?schedule=briefing")).json()
        assert len({each["scheduled_for"][:10] for each in week if each["status"] == "succeeded"}) >= 6
        until(lambda: "asks to call" in browser.get(overview.url).text)
    assert demo.stop(signal.SIGINT).status == 0
    assert not list(scratch.iterdir())
    assert not warmcron.sim.exchanges
