import re

import pytest

from warmcron.simulator.script import Say, tool_use

pytestmark = pytest.mark.anyio

LOAD = Say(tool_use("load_skill", name="notes"))


def write(world, path, text):
    (world.root / path).parent.mkdir(parents=True, exist_ok=True)
    (world.root / path).write_text(text)


def notes(world, tools="", head="", body="Follow references/layout.md."):
    world.configure()
    write(world, "skills/notes/SKILL.md", f"---\ndescription: Writes notes.\n{head}\n---\n{body}")
    write(world, "skills/notes/references/layout.md", "Title first.")
    world.schedule(f'tools = [{tools}]\nskills = ["skills/notes"]')
    return world.root.resolve() / "skills/notes"


async def results(world, *calls):
    world.script(LOAD, Say(*calls), Say("Done."))
    await world.run()
    return world.calls[-1].asked.results


def from_skill(path):
    return tool_use("read_skill_file", name="notes", path=path)


async def test_a_pre_approval_in_other_agents_names_takes_nothing_away_and_grants_nothing(world):
    notes(world, '"work", "change"', "allowed-tools: Read, Bash(git:*)")
    world.tool("work")
    world.tool("change", approval="true")
    world.script(LOAD, Say(tool_use("work"), tool_use("shell", command="git log"), tool_use("change")))
    async with world.daemon():
        await world.start()
        await world.sleep("1m")
    assert [each.fields["tool"] for each in world.events("tool.call.completed")] == ["load_skill", "work"]
    assert [each.fields["tool"] for each in world.events("tool.call.refused")] == ["shell"]
    assert [each.fields["tool"] for each in world.events("approval.requested")] == ["change"]


async def test_a_skills_files_are_listed_and_readable_without_a_file_tool(world):
    folder = notes(world, head="allowed-tools: read_file", body="Run ${CLAUDE_SKILL_DIR}/x.py")
    by_path, by_full_path, listing, obvious = await results(
        world,
        from_skill("references/layout.md"),
        from_skill(f"{folder}/references/layout.md"),
        from_skill("references"),
        tool_use("read_file", path="references/layout.md"),
    )
    loaded = world.calls[1].asked.results[0].text
    assert all(words in loaded for words in (f"Run {folder}/x.py", "\nreferences/layout.md\n"))
    assert by_path.text == by_full_path.text == "Title first."
    assert listing.text == "references/layout.md"
    assert obvious.is_error
    assert "call read_skill_file" in obvious.text


async def test_a_skills_file_can_be_read_by_its_lines(world):
    write(world, notes(world) / "long.md", "one\ntwo\nthree\n")
    (result,) = await results(world, tool_use("read_skill_file", name="notes", path="long.md", start_line=3))
    assert "three" in result.text
    assert "two" not in result.text


async def test_the_file_tools_find_a_skills_file_unless_the_workspace_has_one_there(world):
    folder = notes(world, '"read_file", "list_files", "write_file"')
    write(world, "skills/notes/both.md", "The skill's.")
    write(world, world.catalog().config.schedule("job").workspace / "both.md", "The workspace's.")
    paths = ["references/layout.md", f"{folder}/references/layout.md", "skills/notes/references/layout.md"]
    *found, listing, both, change = await results(
        world,
        *(tool_use("read_file", path=path) for path in paths),
        tool_use("list_files", path=str(folder)),
        tool_use("read_file", path="both.md"),
        tool_use("write_file", path=f"{folder}/both.md", content="Changed."),
    )
    assert {each.text for each in found} == {
        "[From the folder of the skill notes, not the workspace.]\nTitle first."
    }
    assert "references/" in listing.text
    assert both.text == "The workspace's."
    assert change.is_error


async def test_reads_stay_inside_the_folder_and_away_from_secrets_and_state(world):
    folder = notes(world, '"read_file"')
    world.configure('runtime.state_dir = ".warmcron"')
    for path in ("skills/private.md", "skills/notes/.env.local", ".warmcron/kept.md"):
        write(world, path, "Not for the model.")
    (folder / "link.md").symlink_to("../private.md")
    (folder / "plain.md").symlink_to(".env.local")
    paths = ["../private.md", "link.md", ".env.local", "plain.md", "../../.warmcron/kept.md", "absent.md"]
    calls = [*map(from_skill, paths), *(tool_use("read_file", path=f"{folder}/{path}") for path in paths)]
    assert [each.is_error for each in await results(world, *calls)] == [True] * 12
    assert ".env" not in world.calls[1].asked.results[0].text


async def test_the_state_folder_is_hidden_from_a_skill_that_contains_it(world):
    world.configure()
    write(world, "SKILL.md", "---\nname: notes\n---\nWrite.")
    write(world, ".warmcron/kept.md", "Not for the model.")
    world.schedule('skills = ["."]')
    (result,) = await results(world, from_skill(".warmcron/kept.md"))
    assert "off limits" in result.text
    assert "kept.md" not in world.calls[1].asked.results[0].text


async def test_a_skills_files_and_place_are_no_part_of_the_prefix(world):
    folder = notes(world)
    await world.run()
    write(world, "skills/notes/scripts/x.py", "print(1)")
    folder.rename(world.root / "notes")
    world.schedule('skills = ["notes"]')
    await world.run()
    assert len({each.fields["prefix_hash"] for each in world.events("context.frozen")}) == 1


async def test_a_long_skill_is_paged_though_the_schedule_has_no_tools(world):
    notes(world, body="Write well. " * 3000 + "The end.")

    def model(asked):
        if asked.turn != 1:
            return Say("Done.") if asked.turn else LOAD
        name, offset = re.search(r'id "(\w+)" and offset (\d+)', asked.results[0].text).groups()
        return Say(tool_use("read_output", id=name, offset=int(offset)))

    world.sim.model = model
    await world.run()
    assert world.calls[2].asked.results[0].text.endswith("The end.")
