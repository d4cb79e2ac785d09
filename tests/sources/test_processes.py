"""Through the real command: the manual's example, a dry run, crashes, two nodes and the benchmark."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster.support import cluster_on
from tests.resilience.support import Held, finished
from tests.support.command import command_in, until
from tests.support.site import Site, posts_in, rss
from warmcron.simulator.script import Say, finish

ROOT = Path(__file__).parents[2]


@pytest.fixture
def warmcron(tmp_path, existing_journal):
    with command_in(tmp_path) as command:
        command.configure()
        yield command


def test_the_manuals_example_is_shown_what_the_manual_says(warmcron):
    example, message = re.findall(
        r"(?s)```(?:toml|text)\n(.*?)```", (ROOT / "docs/reference/sources.md").read_text()
    )[:2]
    with Site() as site:
        warmcron.write(
            "schedules/watch.toml", f"{example.replace('https://example.org', site.url)}{site.allowed}"
        )
        page = "<html><main><h1>Status</h1><p>Payments: {}</p><p>Search: up</p></main>"
        site.pages |= {"/feed.xml": rss(1), "/status": page.format("up")}
        warmcron.write("logs/app.log", "07:01 ERROR an old one\n")
        assert [warmcron.json("run", "watch")[0]["reason"] for _ in range(2)] == [None, "unchanged"]
        site.pages |= {"/feed.xml": rss(2, 1), "/status": page.format("down")}
        warmcron.write("logs/app.log", "07:01 ERROR an old one\n07:20 INFO fine\n07:21 ERROR card declined\n")
        warmcron("run", "watch")
    shown = warmcron.sim.exchanges[-1].asked.first_text.replace(site.url, "https://example.org")
    assert shown.endswith(message.strip())


def test_a_dry_run_shows_what_would_be_new_and_leaves_it_new(warmcron):
    warmcron.schedule('sources = ["file://app.log"]\nonly_on_change = true')
    assert (
        "file://app.log: cannot be read." in warmcron("run", "job", "--dry-run", ANTHROPIC_API_KEY=None).out
    )
    warmcron.write("app.log", "first\n")
    warmcron("run", "job")
    assert "would not call the model" in warmcron("run", "job", "--dry-run").out
    warmcron.write("app.log", "first\nsecond\n")
    assert "\nsecond\n</source>\n" in warmcron("run", "job", "--dry-run").out
    (shown,) = warmcron.json("run", "job", "--dry-run")
    assert shown["sources"] == [{"source": "file://app.log", "new": "1 new line", "error": None}]
    warmcron("run", "job")
    sent = warmcron.sim.exchanges[1].asked.first_text
    assert sent.endswith("\nsecond\n</source>")
    assert shown["request"]["messages"][0]["content"][1]["text"].endswith(sent.partition("\n\n")[2])


def test_a_kill_while_reading_or_while_calling_loses_nothing_and_repeats_nothing(warmcron):
    waits = '{ command = ["sh", "-c", "touch reading; test -e go || sleep 600"] }'
    keys = f'sources = ["file://app.log", {waits}]\nonly_on_change = true\ndeliver = ["file://reports"]'
    warmcron.schedule(keys, when='at = 2020-01-01T00:00:00Z\ncatch_up = "30000d"')
    warmcron.write("app.log", "one\n")
    warmcron.sim.model = held = Held(Say(finish("Told.")))
    daemon = warmcron.daemon()
    until((warmcron.root / "reading").exists)
    daemon.stop(signal.SIGKILL)
    warmcron.write("go", "")
    daemon = warmcron.daemon()
    held.wait()
    daemon.stop(signal.SIGKILL)
    warmcron.write("app.log", "one\ntwo\n")
    held.release()
    assert finished(warmcron.daemon())[0]["status"] == "succeeded"
    assert [warmcron.json("run", "job")[0]["reason"] for _ in range(2)] == [None, "unchanged"]
    lines = [re.findall(r"(?m)^(one|two)$", each.asked.first_text) for each in warmcron.sim.exchanges]
    assert lines == [["one"], ["one"], ["two"]]  # the second call is the first, sent again


def test_two_nodes_report_each_entry_once_though_runs_fail_and_a_node_dies(tmp_path, postgres_server):
    with postgres_server.database() as url, cluster_on(url, tmp_path) as cluster, Site() as site:
        warmcron, calls = cluster.warmcron, []

        def model(asked):
            """Each call brings out a new entry, which pushes the oldest off the feed."""
            calls.append(asked)
            newest = min(len(calls), 7) + 1
            site.pages["/feed"] = rss(newest, newest - 1)
            return Say(finish(str(posts_in(asked.first_text)), "report" if len(calls) % 4 < 2 else "failed"))

        warmcron.sim.model, site.pages["/feed"] = model, rss(1)
        warmcron.configure()
        keys = f'sources = ["{site.url}/feed"]\nonly_on_change = true\noverlap = "queue"\n{site.allowed}'
        warmcron.schedule(keys, when='every = "1s"')
        cluster.use_short_timeout()
        first, _ = cluster.start(2)
        until(lambda: len(calls) >= 4)
        first.stop(signal.SIGKILL)
        until(lambda: len(calls) >= 8 and cluster.ended()[-1].reason == "unchanged")
        results = [each.result for each in cluster.ended() if each.status == "succeeded"]
    assert sorted(map(int, re.findall(r"\d+", " ".join(results)))) == list(range(1, 9))


def test_the_benchmark_delivers_the_same_reports_either_way_with_fewer_calls():
    command = [sys.executable, "-m", "benchmarks.sources", "--runs", "3"]
    table = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert re.findall(r"` \| (\d+) \|", table) == ["6", "3", "6", "1"]
