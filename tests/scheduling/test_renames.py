"""The same task at the same time is owed once, whatever its file is called."""

import pytest

from warmcron.simulator.script import Say

AT = "at = 2027-01-04T00:10:00Z"


@pytest.fixture(autouse=True)
def a_reminder(world):
    world.configure()
    write(world, "old")


def write(world, name, prompt="Remind me.", keys=AT):
    (world.root / "schedules").mkdir(exist_ok=True)
    (world.root / f"schedules/{name}.toml").write_text(f'{keys}\nprompt = "{prompt}"')


def rename(world, old, new):
    (world.root / f"schedules/{old}.toml").rename(world.root / f"schedules/{new}.toml")


def ran(world):
    return sorted(each.schedule_id for each in world.occurrences() if each.status == "succeeded")


async def serve(world, duration="15m"):
    async with world.daemon():
        await world.sleep(duration)


@pytest.mark.parametrize(("after", "runs_as"), [("5m", "new"), ("10m", "old"), ("20m", "old")])
async def test_a_rename_before_during_or_after_the_run_leaves_one_run(world, after, runs_as):
    world.script(Say("Done.", seconds=120))
    async with world.daemon() as daemon:
        await world.sleep(after)
        rename(world, "old", "new")
        daemon.adopt(world.catalog())
        await world.sleep("20m")
    assert ran(world) == [runs_as]
    assert len(world.calls) == 1


async def test_the_same_prompt_on_other_sources_is_another_task(world):
    await serve(world)
    (world.root / "schedules/old.toml").unlink()
    write(world, "new", keys=f'{AT}\nsources = ["file://config.toml"]')
    await serve(world)
    assert ran(world) == ["new", "old"]


async def test_renames_while_the_daemon_is_down_repeat_nothing_and_say_why(world):
    await serve(world)
    for old, new in [("old", "new"), ("new", "newer"), ("newer", "old"), ("old", "newest")]:
        rename(world, old, new)
        await serve(world)
    assert ran(world) == ["old"]
    (first,), (skipped,) = world.occurrences("old"), world.occurrences("new")
    assert skipped.status == "skipped"
    assert f"{first.id} of old" in skipped.detail


async def test_a_time_that_passed_while_the_daemon_was_down_runs_under_the_new_name(world):
    await serve(world, "1m")
    await world.sleep("20m")
    rename(world, "old", "new")
    await serve(world)
    assert ran(world) == ["new"]


@pytest.mark.parametrize("between", ["removed", "disabled", "edited"])
async def test_a_finished_schedule_is_recognised_after_other_changes(world, between):
    await serve(world)
    prompt = "Remind me, please." if between == "edited" else "Remind me."
    write(world, "old", prompt, f"{AT}\nenabled = {str(between != 'disabled').lower()}")
    if between == "removed":
        (world.root / "schedules/old.toml").unlink()
    await serve(world)
    (world.root / "schedules/old.toml").unlink(missing_ok=True)
    write(world, "new", prompt)
    await serve(world)
    assert ran(world) == ["old"]


async def test_schedules_side_by_side_with_the_same_time_and_prompt_each_run(world):
    write(world, "twin")
    await serve(world)
    write(world, "late")
    await serve(world)
    assert ran(world) == ["late", "old", "twin"]

    rename(world, "old", "one")
    write(world, "two")
    await serve(world)
    assert len(ran(world)) == 4


@pytest.mark.parametrize("change", [{"prompt": "Another task."}, {"keys": "at = 2027-01-04T00:11:00Z"}])
async def test_another_prompt_or_time_under_a_new_name_runs(world, change):
    await serve(world)
    (world.root / "schedules/old.toml").unlink()
    write(world, "new", **change)
    await serve(world)
    assert ran(world) == ["new", "old"]
