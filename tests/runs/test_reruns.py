"""A rerun has the due time of its original and what that was given, under today's definition."""

import random
import re
from datetime import timedelta

import pytest

from tests.sources.support import watch
from tests.support.results import objections
from tests.support.trials import by_hand, last_opening, memory, remembering, trial
from warmcron.errors import WarmcronError
from warmcron.runs import prompts
from warmcron.runs.start import opening
from warmcron.runs.start.briefing import Briefing, briefing_of
from warmcron.simulator.script import Fail, Say, finish, tool_use
from warmcron.store import retention
from warmcron.store.payloads import Payload
from warmcron.store.records import Occurrence, StoredMessage
from warmcron.views import lookup
from warmcron.views.overview import overview

WATCHING = 'tools = ["remember"]\ngate = ["sh", "-c", "echo >> gate-runs; cat state"]'


def happen(world, line):
    """Add a line to the log, and make it the gate's output."""
    with (world.root / "app.log").open("a") as log:
        log.write(f"log {line}\n")
    (world.root / "state").write_text(f"gate {line}\n")


async def three_days(world):
    watch(world, "file://app.log", more=WATCHING)
    runs = []
    for day in ("one", "two", "three"):
        happen(world, day)
        world.script(remembering(f"note {day}"))
        runs.append((await world.run(), last_opening(world)))
        await world.sleep("1d")
    return runs


def plans(world):
    return [each.fields["detail"] for each in world.events("rerun.planned") if each.level == "warning"]


async def test_a_trial_of_a_past_run_is_shown_the_same_bytes_after_todays_prompt(world):
    _, (second, shown), _ = await three_days(world)
    assert all(each in shown for each in ("note one", "gate two", "log two"))
    happen(world, "four")
    file = world.root / "schedules/job.toml"
    file.write_text(file.read_text().replace("Do the job.", "Be brief."))

    again = await trial(world, second)
    assert last_opening(world) == shown.replace("Do the job.", "Be brief.")
    assert (again.scheduled_for, again.repeats, again.trigger) == (second.scheduled_for, second.id, "manual")
    await trial(world, again)
    assert last_opening(world) == shown.replace("Do the job.", "Be brief.")
    assert (world.root / "gate-runs").read_text() == "\n" * 3

    await world.run()
    assert "log four" in last_opening(world)


async def test_a_real_rerun_is_delivered_beside_the_first_result_and_rolls_nothing_back(world):
    _, (second, _), (third, _) = await three_days(world)
    happen(world, "four")
    world.script(remembering("note again"))
    again = await by_hand(world, second)
    assert all(each in last_opening(world) for each in ("note one", "log two", "It starts late"))
    assert memory(world) == "note three"
    assert len(world.events("memory.discarded")) == 1
    assert len(list(world.root.glob("reports/*.md"))) == 4
    assert list(world.root.glob(f"reports/*-{again.id}.md"))

    await by_hand(world, third)
    assert memory(world) == "note again"  # in place of what the newest run made of the same memory
    await world.run()
    assert re.findall(r"log \w+", last_opening(world)) == ["log four"]


async def test_the_news_of_a_failed_run_is_reported_once_when_a_rerun_makes_it_good(world):
    await three_days(world)
    happen(world, "four")
    world.script(Fail(401))
    failed = await world.run()
    failed_again = await by_hand(world, failed)
    happen(world, "five")
    world.script(Say(finish("Done.")))
    await trial(world, failed)
    made_good = await by_hand(world, failed_again)
    assert re.findall(r"log \w+", last_opening(world)) == ["log four"]
    (shown,) = world.store.query(lambda tx: overview(tx, None, world.root)).schedules
    latest = world.store.query(lambda tx: lookup.occurrence(tx, "job"))
    assert shown.last.occurrence_id == latest.id == made_good.id
    await world.run()
    assert re.findall(r"log \w+", last_opening(world)) == ["log five"]


async def test_a_real_rerun_of_a_trial_reads_afresh_so_that_its_news_counts_as_seen(world):
    await three_days(world)
    happen(world, "four")
    real = await by_hand(world, await trial(world))
    assert (real.trial, "log four" in last_opening(world)) == (False, True)
    assert (await world.run()).reason == "unchanged"


async def test_news_that_was_cut_can_be_paged_through_again(world):
    watch(world, "file://app.log")
    (world.root / "app.log").write_text("".join(f"line {n} {'x' * 90}\n" for n in range(600)))
    first = await world.run()
    (world.root / "app.log").unlink()

    def model(asked):
        name = re.search(r'id "(\w+)"', asked.first_text)[1]
        return Say("Read.") if asked.results else Say(tool_use("read_output", id=name, offset=0))

    world.sim.model = model
    await trial(world, await trial(world, first))
    assert not objections(world)
    assert world.calls[-1].asked.results[0].text.startswith("line 0 ")


async def test_a_gate_that_fills_a_fresh_workspace_runs_again_and_its_old_output_is_shown(world):
    world.configure()
    world.schedule(
        'fresh_workspace = true\ntools = ["list_files"]\nonly_on_change = true\n'
        """gate = ["sh", "-c", 'touch "$WARMCRON_WORKSPACE/checkout"; cat state']"""
    )
    world.script(Say(tool_use("list_files")), Say("Done."))
    happen(world, "one")
    first = await world.run()
    happen(world, "two")
    await world.run()
    await by_hand(world, first)
    assert re.findall(r"gate \w+", last_opening(world)) == ["gate one"]
    assert "checkout" in world.calls[-1].asked.results[0].text
    assert (await world.run()).reason == "unchanged"


async def test_edited_sources_are_read_afresh_and_it_says_so(world):
    _, (second, _), _ = await three_days(world)
    (world.root / "other.log").write_text("other news\n")
    watch(world, "file://other.log", more=WATCHING)
    await trial(world, second)
    assert all(each in last_opening(world) for each in ("note one", "other news", "gate three"))
    assert plans(world) == [
        f"Read afresh, since {second.id} had another gate or other sources: gate, sources."
    ]


async def test_a_due_time_that_never_ran_or_is_pruned_is_run_with_what_there_is_now(world):
    world.prices = None  # a pruned run's attempts are gone
    (first, _), *_ = await three_days(world)
    skipped = await world.run()
    happen(world, "four")
    assert (skipped.reason, (await trial(world, skipped)).status) == ("unchanged", "succeeded")
    await world.do(lambda tx: retention.prune_runs(tx, first.ended_at + timedelta(hours=1)))
    await trial(world, first)
    assert all(each in last_opening(world) for each in ("Monday 4 January", "note three", "log four"))
    assert [each.split(" ", 4)[4] for each in sorted(plans(world), key=len)] == [
        "never reached the model: gate, sources, memory.",
        "is past runtime.retention: gate, sources, memory.",
    ]


async def test_it_has_the_inputs_the_payload_and_the_predecessor_of_its_original(world):
    world.prices = None  # a pruned run's attempts are gone
    world.configure()
    world.schedule()
    before, original = await world.run(), await world.run()

    def give(tx):
        row = tx.get(Occurrence, original.id)
        row.payload, row.follows = tx.put_blob(Payload("event", "").encoded()), before.id
        return row

    given = await world.do(give)
    again = await trial(world, original)
    assert (again.inputs, again.payload, again.follows) == (given.inputs, given.payload, before.id)
    assert "<event>\nevent\n</event>" in last_opening(world)
    for _ in range(2):  # a result outlasts the runs that follow it
        await world.do(lambda tx: retention.prune_runs(tx, again.ended_at))
    with pytest.raises(WarmcronError, match=r"past runtime\.retention"):
        await trial(world, original)


async def test_a_real_rerun_obeys_the_overlap_rule_and_a_live_run_is_not_repeated(world):
    world.configure()
    world.schedule()
    first = await world.run()
    world.script(Say("Done.", seconds=60))
    async with world.daemon():
        live = await world.start()
        assert (await by_hand(world, first)).reason == "overlap"
        with pytest.raises(WarmcronError, match="when it has ended"):
            await trial(world, live)


async def test_any_briefing_is_read_back_as_it_was_written(world):
    world.configure()
    world.schedule()
    catalog, seeded = world.catalog(), random.Random(1)
    definition, now = catalog.define(catalog.config.schedule("job")), world.clock.now()
    pieces = ["\n", "\n\n", "<memory>\n", "\n</memory>", "<gate_output>\n", "\n</gate_output>", "<source>\n"]
    pieces += ["\n</source>", prompts.SOURCES_READ, "[warmcron: x]", "word", "é\r"]

    def text():
        return f"a{''.join(seeded.choices(pieces, k=12))}z" if seeded.random() < 0.8 else ""

    def check(tx):
        for key in map(str, range(100)):
            sources = [prompts.quoted("source", each) for each in (text(), text()) if each]
            news = "\n\n".join([prompts.about_sources([], has_diff=False), *sources]) if sources else ""
            written = opening.first_message(definition, now, now, text(), text(), news)
            tx.add(StoredMessage(session_id=key, epoch=0, position=0, role="user", body=written.stored()))
            tx.where(StoredMessage, limit=1)  # which writes it
            read = briefing_of(tx, key)
            assert read == Briefing(read.memory, read.gate_output, news)
            assert opening.first_message(definition, now, now, **vars(read)) == written

    await world.do(check)


async def test_an_input_that_no_source_names_leaves_the_news_as_it_was(world):
    watch(world, "file://{log}.log", more='inputs = { log = "app", language = "English" }')
    happen(world, "one")
    first, shown = await world.run(), last_opening(world)
    await trial(world, first, inputs={"language": "German"})
    assert (last_opening(world), plans(world)) == (shown.replace("English", "German"), [])

    (world.root / "other.log").write_text("other news\n")
    await trial(world, first, inputs={"log": "other"})
    assert "other news" in last_opening(world)


async def test_a_gate_is_asked_again_with_other_inputs_and_the_same_output_skips_nothing(world):
    world.configure()
    world.schedule('gate = ["cat", "state"]\nonly_on_change = true\ninputs.days = 7')
    happen(world, "one")
    first = await world.run()
    assert (await by_hand(world, first, inputs={"days": 30})).status == "succeeded"
    assert all(each in last_opening(world) for each in ("gate one", '"days": 30'))
    assert plans(world) == [f"Read afresh, since {first.id} had other inputs: gate."]
