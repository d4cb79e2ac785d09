import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import timedelta

import pytest

from warmcron.daemon.housekeeping import housekeeping
from warmcron.errors import WarmcronError
from warmcron.simulator.script import Say, finish, tool_use
from warmcron.simulator.tokens import text_of
from warmcron.store import records, retention
from warmcron.store.records import Account, Delivery, Event, KeptOutput, ScheduleState, Session, Wait

on_both_databases = pytest.mark.parametrize("database_url", ["sqlite", "postgres"], indirect=True)
ONLY_BY_HAND = "enabled = false"
OF_RUNS = ("Session", "StoredMessage", "Attempt", "Call", "KeptOutput", "Wait", "Delivery", "Blob")


def configure(world, runtime='retention = "2h"', schedule="", when='cron = "0 0 1 1 *"'):
    world.prices = None  # the ledger that the world would check is being pruned
    world.configure(
        f"[runtime]\n{runtime}\n[budget]\ndaily_usd = 1000\nmonthly_usd = 1000", system_tokens=2000
    )
    world.tool(function=lambda n=0: text_of(n, seed=str(len(world.calls))))
    world.tool("deploy", approval="true")
    world.schedule(f'tools = ["work", "deploy", "remember"]\n{schedule}', when=when)


def glancing_every(world, seconds):
    world.dependencies = replace(world.dependencies, clock=replace(world.clock, poll_seconds=seconds))


def totals(world):
    return {each.id: each.spent for each in world.all(Account) if not each.id.startswith("session/")}


def megabytes(world, name="journal.db"):
    return (world.root / ".warmcron" / name).stat().st_size / 1e6


@on_both_databases
async def test_an_old_run_leaves_only_its_identity_its_spend_and_the_memory(world):
    configure(world, schedule='deliver = ["file://reports"]')
    calls = tool_use("work", n=20_000), tool_use("deploy"), tool_use("remember", text="Keep this.")
    world.script(Say(*calls), Say(finish("Done.")))
    async with world.daemon(housekeeping):
        await world.start()
        await world.sleep("1m")
        await world.answer()
        await world.sleep("100m")
        (before,), spent = world.occurrences(), totals(world)
        assert before.result == "Done."
        assert all(world.all(kind) for kind in (KeptOutput, Wait, Delivery))
        await world.sleep("4h")

    assert world.occurrences() == [replace(before, result=None, pruned=True)]
    assert totals(world) == spent == {each.id: each.spent for each in world.all(Account)}
    assert [each.memory for each in world.all(ScheduleState)] == ["Keep this."]
    assert [kind for kind in OF_RUNS if world.all(getattr(records, kind))] == ["Blob"]  # of its prefix
    assert not [each for each in world.all(Event) if each.occurrence_id]
    with pytest.raises(WarmcronError, match="no stored conversation"):
        await world.ask(before, "What happened?")


@on_both_databases
async def test_a_removed_schedule_leaves_no_prefix_and_no_blob(world):
    configure(world)
    await world.run()
    assert world.all(records.Prefix)
    (world.root / "schedules/job.toml").unlink()
    async with world.daemon(housekeeping):
        await world.sleep("6h")
    assert not world.all(records.Prefix) + world.all(records.PrefixUser) + world.all(records.Blob)


async def test_a_run_in_flight_outlasts_the_retention(world):
    configure(world, schedule='[limits]\napproval_wait = "12h"')
    world.script(Say(tool_use("deploy")), Say(finish("Deployed.")))
    async with world.daemon(housekeeping):
        await world.start()
        await world.sleep("8h")
        await world.answer()
        await world.sleep("1m")
    assert [each.result for each in world.occurrences()] == ["Deployed."]


@on_both_databases
async def test_an_undelivered_result_is_kept_until_it_has_arrived(world):
    configure(world, schedule='deliver = ["file://reports"]')
    (world.root / "reports").touch()  # a file where the folder should be
    async with world.daemon(housekeeping):
        await world.start()
        await world.sleep("6h")
        assert not world.all(Session)
        assert [each.result for each in world.occurrences()] == ["Done."]
        (world.root / "reports").unlink()
        await world.sleep("4h")
    assert [file.read_text() for file in (world.root / "reports").iterdir()] == ["Done."]
    assert [each.result for each in world.occurrences()] == [None]
    assert not [each for each in world.all(Event) if each.occurrence_id]


async def test_a_pruned_time_does_not_run_again(world):
    configure(world, when="at = 2027-01-04T00:05:00")
    async with world.daemon(housekeeping):
        await world.sleep("5h")
    for state in ("enabled = false", ""):
        configure(world, when="at = 2027-01-04T00:05:00", schedule=state)
        async with world.daemon(housekeeping):
            await world.sleep("10m")
    assert [(each.status, each.pruned) for each in world.occurrences()] == [("succeeded", True)]
    assert len(world.calls) == 1


@pytest.mark.parametrize("restart", [False, True])
async def test_a_clock_a_year_ahead_does_not_wipe_the_history(world, restart):
    configure(world, runtime="", schedule=ONLY_BY_HAND)
    await world.run()
    async with world.daemon(housekeeping):
        await world.sleep("2h")
        if not restart:
            world.time.step(timedelta(days=365))
            await world.sleep("2d")
    if restart:
        world.time.step(timedelta(days=365))
        async with world.daemon(housekeeping):
            await world.sleep("2d")
    assert [each.result for each in world.occurrences()] == ["Done."]


async def test_pruning_resumes_after_a_long_time_switched_off(world):
    configure(world, runtime='retention = "12h"', schedule=ONLY_BY_HAND)
    await world.run()
    async with world.daemon(housekeeping):
        await world.sleep("1h")
    world.time.step(timedelta(days=365))
    await world.run()
    async with world.daemon(housekeeping):
        await world.sleep("8h")
        assert [each.pruned for each in world.occurrences()] == [True, False]
        await world.sleep("7h")
        assert [each.pruned for each in world.occurrences()] == [True, True]


async def test_tools_that_print_megabytes_cannot_fill_the_disk(world):
    configure(world, runtime="max_journal_mb = 8", when='every = "2m"')
    glancing_every(world, 5)
    world.script(Say(tool_use("work", n=240_000)), Say(finish("Done.")))
    async with world.daemon(housekeeping):
        await world.sleep("1h")
    pruned = [each.pruned for each in world.occurrences()]
    assert len(pruned) == 30
    assert pruned == sorted(pruned, reverse=True)
    assert 5 <= pruned.count(False) <= 8
    assert megabytes(world) < 11
    assert totals(world)["all/2027-01"] == sum(each.cost_usd for each in world.occurrences())


async def test_a_schedule_that_fires_every_second_cannot_fill_the_disk(world):
    configure(world, runtime="max_journal_mb = 1", when='every = "1s"')
    glancing_every(world, 5)
    async with world.daemon(housekeeping):
        await world.sleep("3s")
    for _ in range(14):  # each outage stores two hundred times as missed, far sooner than running them would
        await world.sleep("200s")
        async with world.daemon(housekeeping):
            await world.sleep("1s")
    configure(world, runtime="max_journal_mb = 1", schedule=ONLY_BY_HAND)
    async with world.daemon(housekeeping):
        await world.sleep("3m")  # what ended in the last minute is never pruned
    assert world.store.query(retention.used_bytes) <= 1_000_000
    assert 1800 <= len(world.occurrences()) < 2300  # of more than 2800
    assert totals(world)["all/2027-01-04"] > sum(each.cost_usd for each in world.occurrences())


async def test_a_journal_that_cannot_be_made_small_enough_raises_one_alert(world):
    configure(world, runtime='max_journal_mb = 1\nnotify = ["file://alerts"]')
    world.script(Say(tool_use("work", n=240_000)), Say(tool_use("work", n=240_000)), Say(tool_use("deploy")))
    async with world.daemon(housekeeping):
        await world.start()
        await world.sleep("3h")
    assert sum("max_journal_mb = 1" in each.read_text() for each in (world.root / "alerts").iterdir()) == 1


async def test_the_write_ahead_log_shrinks_once_a_long_reader_has_left(world):
    configure(world)
    world.script(Say(tool_use("work", n=2_500_000)), Say(tool_use("work", n=2_500_000)), Say("Done."))
    async with world.daemon(housekeeping):
        with closing(sqlite3.connect(world.root / ".warmcron/journal.db")) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM events").fetchall()
            await world.run()
            assert megabytes(world, "journal.db-wal") > 16
        await world.sleep("1h")
        assert megabytes(world, "journal.db-wal") < 1


async def test_pruning_blobs_does_not_read_the_runs_that_use_others(world, steps):
    configure(world)
    await world.run()
    (session,) = world.all(records.Session)
    await world.do(lambda tx: tx.add_all([replace(session, id=f"copy{n}") for n in range(5000)]))
    unused = await world.do(lambda tx: tx.put_blob(b"unused"))
    steps.clear()
    assert await world.do(lambda tx: retention.prune_blobs(tx, retention.unused_blobs(tx))) == 1
    assert len(steps) <= 1
    assert unused not in {blob.id for blob in world.all(records.Blob)}
