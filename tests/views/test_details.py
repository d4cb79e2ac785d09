import re
from datetime import timedelta

import pytest
import sqlalchemy as sa

from tests.support.world import START
from warmcron.simulator.script import Fail, Say, finish, in_order, tool_use
from warmcron.simulator.tokens import text_of
from warmcron.store.records import Occurrence
from warmcron.store.states import Source, Status
from warmcron.views import events, lookup
from warmcron.views.conversation_pages import exchange, reading
from warmcron.views.conversations import request_body, transcript
from warmcron.views.details import details
from warmcron.views.history_pages import newer_page
from warmcron.views.occurrences import Selection, history
from warmcron.views.outlook import outlooks
from warmcron.views.overview import overview


async def eventful_occurrence(world):
    """A retry, a ping, a child, a summary and a later question."""
    world.configure('[models."claude-sonnet-5-5"]\ncontext_window = 20000', system_tokens=3000)
    world.tool(timeout='"8m"')
    world.tool("bulk", lambda **_: text_of(5500))
    world.schedule('tools = ["work", "bulk", "delegate"]\nmax_tokens = 8000')
    steps = in_order(
        Fail(529),
        Say(tool_use("bulk", n=9)),
        Say(tool_use("work", seconds=400)),
        Say(tool_use("delegate", tasks=[{"objective": "Help é."}])),
        Say(finish("Helped.")),
        *(Say(tool_use("bulk", n=n)) for n in range(2)),
        Say("Done."),
    )
    world.sim.model = lambda asked: Say("A summary.") if "nearly full" in asked.last_text else steps(asked)
    occurrence = await world.run()
    await world.ask(occurrence, "Why?")
    return occurrence, world.store.query(lambda tx: details(tx, occurrence.id))


async def test_every_request_is_rebuilt_byte_for_byte(world):
    occurrence, shown = await eventful_occurrence(world)
    assert {each.cache_source for each in shown.attempts} == set(Source) - {
        Source.PREFIX_KEEPALIVE,
        Source.TRIAL,
        Source.CHECK,
    }
    rebuilt = world.store.query(
        lambda tx: [request_body(tx, occurrence.id, each.number) for each in shown.attempts]
    )
    assert rebuilt == [each.asked.raw for each in world.sim.exchanges]


async def test_the_timeline_tells_every_request_wait_and_child(world):
    occurrence, shown = await eventful_occurrence(world)
    told = [f"{step.actor}: {step.text}".removeprefix(": ") for step in shown.timeline]
    expected = ["call #1 failed", "waiting to try again", "ping #4", "child 1: task: Help é.", "summary #"]
    for start in [*expected, "context rewritten", "succeeded", "question 1: Why?"]:
        assert any(line.startswith(start) for line in told), (start, told)
    assert [step.attempt for step in shown.timeline if step.attempt] == shown.attempts
    assert sum(each.cost_usd for each in shown.sessions[:-1]) == occurrence.cost_usd
    turns = world.store.query(lambda tx: transcript(tx, occurrence.id))
    assert [turn.role for turn in turns if turn.actor == "question 1"] == ["user", "assistant"]


async def test_a_dear_occurrence_is_set_beside_the_usual_one_and_moves_the_forecast(world):
    world.configure()
    world.schedule()
    usual = [await world.run() for _ in range(2)]
    world.script(Say(text_of(5000)))
    dear = await world.run()
    shown = world.store.query(lambda tx: details(tx, dear.id))
    assert shown.usual.cost_usd == min(each.cost_usd for each in usual)
    (outlook,) = world.store.query(lambda tx: outlooks(tx, world.catalog(), {"job": ()}, tx.now))
    assert outlook.forecast.usd == round(10 * sum(each.cost_usd for each in (*usual, dear)), 4)


async def test_an_id_must_be_long_enough_to_name_one_occurrence(world):
    rows = [
        Occurrence(
            id=key, schedule_id="job", scheduled_for=START + timedelta(seconds=at), status=Status.SKIPPED
        )
        for at, key in enumerate(["abcd1111", "abcd2222", "ffff0000"])
    ]
    world.store.transact(lambda tx: tx.add_all(rows))
    assert world.store.query(lambda tx: lookup.occurrence(tx, "ABCD2")).id == "abcd2222"
    for name in ("abcd", "f", "", "%%%%"):
        with pytest.raises(lookup.NotFound):
            world.store.query(lambda tx, name=name: lookup.occurrence(tx, name))


async def test_no_everyday_query_walks_a_table_that_grows(world):
    occurrence, _ = await eventful_occurrence(world)
    config = world.catalog().config
    if world.store.url:
        pytest.skip("it reads SQLite's query plans")

    def plans(tx):
        seen = []

        def note(_connection, _cursor, statement, parameters, *_):
            seen.append((statement, parameters))

        sa.event.listen(tx.connection, "before_cursor_execute", note)
        for selection in (Selection(), Selection("job"), Selection(statuses=[Status.FAILED, Status.QUIET])):
            history(tx, selection, 20)
            newer_page(tx, selection, START, 20)
        reading(tx, occurrence.id, None, 1)
        exchange(tx, occurrence.id, 2)
        overview(tx, config, world.store.state_dir)
        details(tx, lookup.occurrence(tx, occurrence.id[:4]).id)
        events.newest(tx, events.EventFilter(lookup.occurrence(tx, "job").id), None)
        sa.event.remove(tx.connection, "before_cursor_execute", note)
        explain = tx.connection.exec_driver_sql
        return {
            (row[-1], "LIMIT" in sql)
            for sql, values in seen
            for row in explain(f"EXPLAIN QUERY PLAN {sql}", values)
        }

    scans = {plan for plan in world.store.query(plans) if re.match(r"SCAN (?!anon_|\(subquery)", plan[0])}
    assert scans == {
        ("SCAN schedules", False),
        ("SCAN schedules USING COVERING INDEX sqlite_autoindex_schedules_1", False),
        ("SCAN occurrences USING INDEX occurrences_scheduled_for", True),
    }


async def test_the_newest_events_from_a_level_up_come_in_the_order_they_were_logged(world):
    world.configure()
    world.schedule()
    levels = ("error", "warning", "debug", "error", "info", "warning", "debug")
    async with world.daemon():
        await world.do(lambda tx: [tx.log("note", None, level, n=n) for n, level in enumerate(levels)])

        async def newest(level, limit):
            wanted = events.EventFilter(level=events.Level(level), names=["note"])
            return [each.fields["n"] for each in await world.do(lambda tx: events.newest(tx, wanted, limit))]

        assert await newest("warning", 3) == [1, 3, 5]
        assert await newest("error", None) == [0, 3]
        assert await newest("info", 2) == [4, 5]
