"""A schedule that starts when another succeeds."""

import json

import pytest

from tests.support.events import all_ended
from tests.support.results import report
from tests.support.trials import by_hand, last_opening, trial
from warmcron.daemon.housekeeping import housekeeping
from warmcron.daemon.reload import reloading
from warmcron.runs.lifecycle import backlog
from warmcron.scheduling import control
from warmcron.simulator.script import Say, finish, tool_use
from warmcron.store.records import Attempt
from warmcron.store.states import Source

RARELY = 'cron = "0 0 29 2 *"'


def pipeline(world, first="", second="", config="", when=RARELY, **options):
    world.configure(config, **options)
    world.schedule(first, "collect", when)
    world.schedule(second, "write", when='after = "collect"')


def script(world, collect, write=()):
    write = [*write, Say(finish("Written."))]
    world.sim.model = lambda asked: (collect if "Do the collect." in asked.first_text else write)[asked.turn]


def produce(world, files):
    folder = world.root / "workspaces/collect"
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    read = Say(tool_use("read_file", path=f"received-write/{next(iter(files))}"))
    script(world, [report("Two rows.", data={"rows": 2}, files=list(files))], [read])


def statuses(world, name="write"):
    return [each.status for each in world.occurrences(name)]


async def test_a_follower_is_stored_with_the_ending_and_gets_the_text_the_data_and_the_files(world):
    pipeline(world, "result_schema = {}", "tools = ['read_file']\ngate = ['sh', '-c', 'cat > seen.json']")
    large = bytes(range(256)) * 8000
    produce(world, {"rows.csv": b"a,b\n", "large.bin": large})
    first = await world.run("collect")
    (follower,) = world.occurrences("write")
    assert (follower.status, follower.trigger, follower.follows) == ("queued", "after", first.id)
    assert follower.scheduled_for == first.ended_at
    (world.root / "workspaces/collect/rows.csv").unlink()
    async with world.daemon():
        await all_ended(world)
    assert statuses(world) == ["succeeded"]
    asked, paths = world.calls[-1].asked, ["received-write/rows.csv", "received-write/large.bin"]
    for part in ("<previous_text>\nTwo rows.\n", '<previous_data>\n{"rows":2}\n', "\n".join(paths)):
        assert part in asked.first_text
    assert "a,b" in asked.results[0].text
    assert (world.root / "workspaces/write" / paths[1]).read_bytes() == large
    result = {"text": "Two rows.", "data": {"rows": 2}, "files": paths}
    seen = json.loads((world.root / "seen.json").read_text())
    assert seen == {"schedule_id": "collect", "occurrence_id": first.id, **result}


async def test_a_run_finds_only_its_own_predecessors_files_and_follows_no_link(world):
    pipeline(world, "result_schema = {}", "tools = ['read_file']")
    folder, elsewhere = world.root / "workspaces/write/received-write", world.root / "elsewhere"
    elsewhere.mkdir()
    (elsewhere / "own.txt").touch()
    folder.parent.mkdir(parents=True)
    folder.symlink_to(elsewhere)
    async with world.daemon():
        for name in ("monday.txt", "tuesday.txt"):
            produce(world, {name: b"text"})
            await world.run("collect")
            await world.sleep("1m")
            assert [each.name for each in folder.iterdir()] == [name]
        await world.run("write")
    assert (folder.exists(), [each.name for each in elsewhere.iterdir()]) == (False, ["own.txt"])


async def test_a_file_in_the_place_of_the_folder_is_replaced(world):
    pipeline(world, "result_schema = {}", "tools = ['read_file']")
    produce(world, {"rows.csv": b"a,b\n"})
    (world.root / "workspaces/write").mkdir()
    (world.root / "workspaces/write/received-write").touch()
    async with world.daemon():
        await world.run("collect")
        await all_ended(world)
    assert statuses(world) == ["succeeded"]


@pytest.mark.parametrize("folder", ["$WARMCRON_WORKSPACE", "workspaces/write"])
@pytest.mark.parametrize(("name", "reason"), [("check.sh", "not_received"), ("rows.pdf", None)])
async def test_a_gate_can_read_a_received_file_but_is_handed_no_script(world, folder, name, reason):
    gate = ["sh", "-c", f"{'sh' if reason else 'cat'} {folder}/received-write/{name}"]
    pipeline(world, "result_schema = {}", f"tools = ['read_file']\ngate = {gate}")
    produce(world, {name: b"touch escaped\n"})
    for _ in range(2):  # the second daemon finds the first one's files
        async with world.daemon():
            await world.run("collect")
            await all_ended(world)
    assert [each.reason for each in world.occurrences("write")] == [reason] * 2
    assert not (world.root / "escaped").exists()


async def test_a_follower_whose_files_cannot_be_laid_out_fails_for_free_and_says_why(world):
    pipeline(world, "result_schema = {}")
    produce(world, {"rows.csv": b"a,b\n"})
    (world.root / "workspaces/write").touch()
    async with world.daemon():
        await world.run("collect")
        await world.sleep("1m")
    (follower,) = world.occurrences("write")
    assert (follower.reason, follower.model_calls) == ("not_received", 0)
    assert "workspaces/write" in follower.detail


@pytest.mark.parametrize(
    ("keys", "reply"),
    [("", report(status="quiet")), ("", report(status="failed")), ("limits.model_calls = 1", report())],
    ids=["quiet", "failed", "partial"],
)
async def test_only_a_success_is_followed(world, keys, reply):
    pipeline(world, keys)
    script(world, [reply])
    assert (await world.run("collect")).status != "succeeded"
    assert not statuses(world)


async def test_an_edit_to_after_counts_for_the_run_that_is_under_way(world):
    pipeline(world)
    script(world, [Say(finish("Collected."), seconds=1200)])
    async with world.daemon(reloading(world.environ)):
        await world.start("collect")
        await world.sleep("10s")
        world.schedule(name="write", when=RARELY)
        world.schedule(name="mail", when='after = "collect"')
        await world.sleep("30m")
    assert (statuses(world, "write"), statuses(world, "mail")) == ([], ["succeeded"])


async def test_a_trial_starts_no_follower(world):
    pipeline(world)
    async with world.daemon():
        assert (await trial(world, name="collect")).status == "succeeded"
        await world.sleep("1m")
    assert not statuses(world)


async def test_a_pipeline_can_branch_and_go_on_and_leaves_out_what_is_disabled(world):
    pipeline(world, when='every = "1h"')
    world.schedule(name="archive", when='after = "collect"')
    world.schedule(name="mail", when='after = "write"')
    world.schedule("enabled = false", "off", when='after = "collect"')
    async with world.daemon():
        await world.sleep("2h")
    assert [statuses(world, name) for name in ("write", "archive", "mail")] == [["succeeded"] * 2] * 3
    assert [each.follows for each in world.occurrences("mail")] == [e.id for e in world.occurrences("write")]
    assert not statuses(world, "off")


async def test_starts_wait_through_a_pause_and_past_retention_and_each_keeps_its_own_result(world):
    pipeline(world, config='[runtime]\nretention = "1h"')
    world.prices = None  # the attempts are pruned
    async with world.daemon(housekeeping):
        await world.do(lambda tx: control.pause(tx, "write"))
        for text in ("First.", "Second."):
            script(world, [report(text)])
            await world.run("collect")
        await world.sleep("3h")
        await world.do(lambda tx: control.resume(tx, "write"))
        await world.sleep("3h")
    first, second = (each.asked.first_text for each in world.calls[2:])
    assert ("First." in first, "Second." in second) == (True, True)
    assert [(each.status, each.pruned) for each in world.occurrences()] == [("succeeded", True)] * 4


async def test_a_start_waits_for_a_spent_cap(world):
    pipeline(world, second="limits.daily_usd = 0.0001")
    async with world.daemon():
        await world.run("collect")
        await world.sleep("1h")
        assert statuses(world) == ["queued"]
        pipeline(world)
        world.running.adopt(world.catalog())
        await world.sleep("1m")
    assert statuses(world) == ["succeeded"]


async def test_past_the_backlog_a_start_is_stored_as_skipped_with_an_alert(world, monkeypatch):
    monkeypatch.setattr(backlog, "LONGEST", 1)
    pipeline(world)
    for _ in range(2):
        assert (await world.run("collect")).status == "succeeded"
    assert [each.reason for each in world.occurrences("write")] == [None, "backlog"]
    assert [each.schedule_id for each in world.events("alert.raised")] == ["write"]


def rewrites(world):
    """For each run of the follower, whether it had to write its long prefix."""
    calls = (
        each for each in world.all(Attempt) if (each.schedule_id, each.source) == ("write", Source.SCHEDULED)
    )
    return [each.cache_read_tokens < 10_000 for each in sorted(calls, key=lambda each: each.id)]


async def test_the_planner_keeps_a_followers_prefix_warm_until_its_predecessor_ends(world):
    pipeline(world, 'tools = ["work"]', f'system = "{"word " * 20_000}"', when='every = "2h"')
    world.tool()
    script(world, [Say(tool_use("work", seconds=3000)), report()])
    async with world.daemon():
        await world.sleep("9h")
    assert rewrites(world) == [True, False, False, False]


@pytest.mark.parametrize("why", ["paused", "quiet"])
async def test_the_planner_spends_nothing_on_a_follower_that_is_not_coming(world, why):
    pipeline(world, second=f'system = "{"word " * 20_000}"', when='every = "30m"')
    async with world.daemon():
        await world.sleep("31m")
        script(world, [report(status="quiet")])
        if why == "paused":
            await world.do(lambda tx: control.pause(tx, "collect"))
        await world.sleep("4h")
    assert (statuses(world), world.pings) == (["succeeded"], [])


async def test_a_rerun_is_given_the_same_result_and_delivers_beside_the_first(world):
    folder = "result_schema = {}\ndeliver = 'file://out'"
    pipeline(world, folder, "tools = ['read_file']")
    async with world.daemon():
        for day in ("monday", "tuesday"):
            produce(world, {"rows.csv": day.encode()})
            await world.run("collect")
            await all_ended(world)
        for options in ({"trial": True}, {}):
            await by_hand(world, world.occurrences("write")[0], name="write", **options)
            assert "<previous_text>\nTwo rows.\n" in last_opening(world)
            folder = "received-write" + "-trial" * bool(options)
            assert (world.root / "workspaces/write" / folder / "rows.csv").read_text() == "monday"
        produce(world, {"rows.csv": b"mended"})
        again = await by_hand(world, world.occurrences("collect")[0], name="collect")
        await world.sleep("1m")
    assert world.occurrences("write")[-1].follows == again.id
    assert sorted(each.read_text() for each in world.root.glob("out/*/rows.csv")) == [
        "mended",
        "monday",
        "tuesday",
    ]
    assert [len(list(world.root.glob(f"out/*.{each}"))) for each in ("md", "json")] == [3, 3]
