import pytest

from warmcron.simulator.script import Say, finish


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
