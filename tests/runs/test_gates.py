import re
import sys

import pytest

from warmcron.runs.tools.outputs import PAGE_CHARS
from warmcron.simulator.script import Say, finish, tool_use
from warmcron.tools import gate as gate_process


def gate(world, script, more=""):
    world.configure()
    (world.root / "gate.sh").write_text(script)
    world.schedule(f'gate = ["sh", "gate.sh"]\n{more}')


async def test_a_gate_that_passes_puts_its_output_in_the_first_message(world):
    gate(world, "echo 3 new items")
    assert (await world.run()).status == "succeeded"
    assert "<gate_output>\n3 new items\n</gate_output>" in world.calls[0].asked.first_text


@pytest.mark.parametrize(
    ("script", "status", "reason"),
    [
        ("exit 1", "skipped", "gate"),
        ("echo oops >&2; exit 2", "failed", "gate_failed"),
        ("kill $$", "failed", "gate_failed"),
    ],
)
async def test_a_gate_that_does_not_pass_costs_nothing(world, script, status, reason):
    gate(world, script)
    occurrence = await world.run()
    assert (occurrence.status, occurrence.reason, occurrence.cost_usd) == (status, reason, 0)
    assert not world.sim.exchanges


async def test_the_time_limit_covers_the_gate(world):
    gate(world, "sleep 60", '[limits]\nrun_time = "1s"')
    occurrence = await world.run()
    assert (occurrence.status, occurrence.reason) == ("failed", "run_time")


async def test_unchanged_output_is_skipped_only_after_a_success(world):
    gate(world, "cat state", "only_on_change = true")
    seen = []
    for state, reply in [("a", "failed"), ("a", "quiet"), ("a", "report"), ("b", "report"), ("a", "report")]:
        (world.root / "state").write_text(state)
        world.script(Say(finish("Text.", reply)))
        seen.append((await world.run()).status)
    assert seen == ["failed", "quiet", "skipped", "succeeded", "succeeded"]


async def test_trouble_that_clears_and_comes_back_is_a_change(world):
    gate(world, "grep ERROR state", "only_on_change = true")
    seen = []
    for state in ("ERROR a", "ERROR a", "fine", "ERROR a"):
        (world.root / "state").write_text(state)
        seen.append((await world.run()).reason)
    assert seen == [None, "unchanged", "gate", None]


async def test_a_gate_that_crashes_with_status_1_is_a_failure_that_shows_why(world):
    world.configure()
    world.schedule(f'gate = ["{sys.executable}", "-c", "open(\'absent\')"]')
    occurrence = await world.run()
    assert (occurrence.status, occurrence.reason) == ("failed", "gate_failed")
    assert "FileNotFoundError" in occurrence.detail


async def test_what_a_passing_gate_complains_of_reaches_the_model(world):
    gate(world, "cat absent.log | sort; echo 3 lines")
    await world.run()
    assert re.search(r"(?s)3 lines.*standard error.*absent\.log", world.calls[0].asked.first_text)


async def test_a_gate_gets_its_own_secrets_alone_and_they_are_masked_in_both_streams(world):
    world.environ["TOKEN"] = "gate-token"
    gate(world, 'echo "out $TOKEN$ANTHROPIC_API_KEY."; echo "err $TOKEN" >&2', 'gate_secrets = ["TOKEN"]')
    await world.run()
    assert re.search(r"(?s)out \[secret\]\..*err \[secret\]", world.calls[0].asked.first_text)


@pytest.mark.parametrize(
    ("script", "cause"), [("#!/absent", "Cannot start"), ("#!/bin/sh\nkill -9 $$", "signal 9")]
)
async def test_a_gate_that_gives_no_status_says_why(world, script, cause):
    gate(world, script)
    (world.root / "gate.sh").chmod(0o755)
    world.schedule('gate = ["./gate.sh"]')
    assert cause in (await world.run()).detail


def errors(count, start=0):
    return [
        f"ERROR {n} the payment service did not answer within thirty seconds, so it was tried again\n"
        for n in range(start, start + count)
    ]


async def shown_after(world, lines):
    """What the model is shown once the log has these lines, or None if the run is skipped."""
    (world.root / "app.log").write_text("".join(lines))
    occurrence = await world.run()
    return None if occurrence.status == "skipped" else world.calls[-1].asked.first_text


@pytest.mark.parametrize("keys", ["only_on_change = true", ""])
@pytest.mark.parametrize("old", [500, 40_000])
@pytest.mark.parametrize("place", [0, 0.5, 1])
async def test_a_new_line_anywhere_in_a_long_output_is_noticed_and_shown(world, keys, old, place):
    gate(world, "grep ERROR app.log", keys)
    lines = errors(old)
    first = await shown_after(world, lines)
    assert lines[0] in first
    assert lines[-1] in first

    lines.insert(int(old * place), "ERROR the disk is full\n")
    shown = await shown_after(world, lines)
    assert "new lines: 1; lines that are gone: 0" in shown
    assert "+ ERROR the disk is full\n" in shown
    assert len(shown) < (2000 if keys else PAGE_CHARS + 2000)


async def test_a_repeat_of_an_old_line_is_new_and_news_stays_new_until_a_run_ends_well(world):
    gate(world, "grep ERROR app.log", "only_on_change = true")
    lines = errors(500)
    await shown_after(world, lines)
    assert await shown_after(world, lines) is None

    world.script(Say(finish("No.", "failed")))
    await shown_after(world, [*lines, lines[7]])
    shown = await shown_after(world, [*lines[100:], lines[7], lines[200], "ERROR late\n"])
    assert re.findall(r"(?m)^\+ ERROR (\w+)", shown) == ["7", "200", "late"]
    assert "lines that are gone: 100" in shown


async def test_a_change_inside_one_huge_line_is_shown(world):
    gate(world, "cat app.log", "only_on_change = true")
    services = [f'{{"name":"service-{n}","state":"up"}},' for n in range(50_000)]
    await shown_after(world, services)
    services[31_000] = services[31_000].replace("up", "degraded")
    assert re.findall(r"(?m)^\+ (.*)", await shown_after(world, services)) == [services[31_000]]


async def test_a_repeated_line_that_changes_is_shown_in_its_own_place(world):
    def services(*down):
        return [
            f'{{\n "name": "service-{n}",\n "status": "{"down" if n in down else "up"}"\n}},\n'
            for n in range(1500)
        ]

    gate(world, "cat app.log", "only_on_change = true")
    await shown_after(world, services(400, 900))
    lines = services(500, 900)
    del lines[700]
    shown = await shown_after(world, lines)
    assert re.findall(r'service-(\d+)",\n-.*\n\+  "status": "(\w+)"', shown) == [
        ("400", "up"),
        ("500", "down"),
    ]
    assert shown.count('-  "name": "service-700"') == 1


async def test_more_news_than_fits_can_be_paged_through_without_any_other_tool(world):
    gate(world, "grep ERROR app.log", "only_on_change = true")
    await shown_after(world, errors(500))
    seen = []

    def model(asked):
        seen.append(asked.results[0].text if asked.results else asked.first_text)
        more = re.search(r'id "(\w+)" and offset (\d+)', seen[-1])
        return Say(tool_use("read_output", id=more[1], offset=int(more[2])) if more else "Read.")

    world.sim.model = model
    await shown_after(world, errors(1500))
    text = "".join(page.partition("\n[Cut at")[0] for page in seen)
    assert re.findall(r"(?m)^\+ ERROR (\d+)", text) == [str(n) for n in range(500, 1500)]


async def test_a_gate_that_prints_without_end_is_stopped_and_fails(world, monkeypatch):
    monkeypatch.setattr(gate_process, "MAX_BYTES", 1_000_000)
    gate(world, "yes")
    occurrence = await world.run()
    assert (occurrence.reason, "over 1,000,000 bytes" in occurrence.detail) == ("gate_failed", True)


async def test_a_gate_is_told_which_occurrence_last_ended_well(world):
    gate(world, 'echo "$WARMCRON_SCHEDULE $WARMCRON_OCCURRENCE after [$WARMCRON_LAST_SUCCESS]"')
    good = await world.run()
    world.script(Say(finish("No.", "failed")))
    await world.run()
    last = await world.run()
    assert f"job {good.id} after []" in world.calls[0].asked.first_text
    assert f"job {last.id} after [{good.id}]" in world.calls[2].asked.first_text
