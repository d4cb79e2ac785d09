"""Whole runs with a sandbox, a fresh workspace, or the web token in reach."""

import signal

import pytest

from tests.support.command import command_in, until
from warmcron.daemon.housekeeping import housekeeping
from warmcron.simulator.script import Say, finish, tool_use
from warmcron.store.records import Wait
from warmcron.store.states import Status

RARELY = 'cron = "0 0 1 1 *"'


async def test_the_model_is_told_its_sandbox_after_a_prefix_that_others_share(world):
    world.configure(system_tokens=2000)
    for name in ("one", "two"):
        world.schedule(f'tools = ["shell"]\nsandbox = {{ hosts = "{name}.example", timeout = "9m" }}', name)
    world.script(Say(tool_use("shell", command="echo a | tr a b")), Say(finish("Done.")))
    for name in ("one", "two"):
        assert (await world.run(name)).status is Status.SUCCEEDED
    first, second, third, _ = (each.asked.body for each in world.calls)
    assert (first["tools"], first["system"]) == (third["tools"], third["system"])
    for fact in ("to one.example.", "stopped after 9m"):
        assert fact in first["messages"][0]["content"][-1]["text"]
    assert second["messages"][-1]["content"][0]["content"] == "b\n"
    assert not world.all(Wait)


async def test_each_occurrence_has_an_empty_folder_that_its_gate_tools_and_children_share(world):
    world.configure(
        """tools.where.command = ["sh", "-c", 'echo $WARMCRON_OCCURRENCE > "$WARMCRON_WORKSPACE/id"']"""
    )
    gate = (
        """gate = ["sh", "-c", 'ls "$WARMCRON_WORKSPACE" > /dev/stdout; touch "$WARMCRON_WORKSPACE/gate"']"""
    )
    world.schedule(f'tools = ["where", "write_file", "delegate"]\nfresh_workspace = true\n{gate}')

    def model(asked):
        assert "gate_output" not in asked.first_text
        if asked.turn:
            return Say(finish("Done."))
        if "child agent" in asked.first_text:
            return Say(tool_use("write_file", path="child", content=""))
        return Say(tool_use("where"), tool_use("delegate", tasks=[{"objective": "Write."}]))

    world.sim.model = model
    for _ in range(2):
        occurrence = await world.run()
        folder = world.root / "workspaces/job" / occurrence.id
        assert {each.name for each in folder.iterdir()} == {"gate", "id", "child"}
        assert (folder / "id").read_text() == f"{occurrence.id}\n"


async def test_an_occurrence_that_leaves_nothing_leaves_no_folder(world):
    world.configure()
    world.schedule('fresh_workspace = true\ngate = ["false"]')
    assert (await world.run()).status is Status.SKIPPED
    assert not list((world.root / "workspaces/job").iterdir())


@pytest.mark.parametrize("database_url", ["sqlite", "postgres"], indirect=True)
async def test_retention_clears_the_folders_of_old_occurrences_and_nothing_else(world):
    world.prices = None  # the ledger that the world would check is being pruned
    world.configure('runtime.retention = "3h"')
    world.schedule('tools = ["write_file"]\nfresh_workspace = true', when=RARELY)
    world.script(Say(tool_use("write_file", path="a/b", content="")), Say(finish("Done.")))
    parent = world.root / "workspaces/job"
    (kept := parent / "0123456789abcdef/notes").mkdir(parents=True)
    async with world.daemon(housekeeping):
        old = await world.run()
        (parent / old.id / "link").symlink_to(kept.parent)
        await world.sleep("3h")
        new = await world.run()
        await world.sleep("2h")
    assert {each.name for each in parent.iterdir()} == {new.id, kept.parent.name}
    assert kept.exists()


def test_the_web_token_is_masked_from_the_moment_that_it_is_made(tmp_path):
    with command_in(tmp_path) as warmcron:
        warmcron.configure('web.listen = "127.0.0.1:0"\ntools.peek.command = ["cat", ".warmcron/web.token"]')
        warmcron.schedule('tools = ["peek"]')
        warmcron.script(Say(tool_use("peek")), Say(finish("Done.")))
        daemon = warmcron.daemon()
        until(lambda: daemon.events("web.listening"))
        warmcron("run", "job")
        daemon.stop()
        warmcron("run", "job")
        results = [each.asked.body["messages"][-1]["content"][0] for each in warmcron.sim.exchanges[1::2]]
    assert [each["content"] for each in results] == ["[secret]\n"] * 2


async def test_a_file_source_follows_no_link_out_of_a_folder_that_a_sandbox_writes(world):
    world.configure()
    (world.root / "diary").write_text("Dear diary")
    world.schedule('tools = ["shell"]\nsandbox = true', "collect")
    world.schedule('sources = ["file://workspaces/collect/notes", "file://workspaces/collect/link"]')
    line = "echo Collected > notes; ln -s ../../diary link"
    world.script(Say(tool_use("shell", command=line)), Say(finish("Done.")))
    await world.run("collect")
    await world.run()
    shown = world.calls[-1].asked.first_text
    assert "Collected" in shown
    assert "Dear diary" not in shown
    assert "leads out of" in shown


def test_a_fresh_workspace_lasts_through_a_kill_and_finish_attaches_what_a_child_made_there(tmp_path):
    steps = [
        tool_use("shell", command="echo parent > one.txt; ln -s ../../../config.toml link.txt"),
        tool_use("delegate", tasks=[{"objective": "Write."}]),
        tool_use("shell", command="touch waiting; sleep 600"),
        tool_use("finish", status="report", text="Done.", files=["link.txt"]),
        tool_use("finish", status="report", text="Done.", files=["one.txt", "two.txt"]),
    ]
    of_child = [tool_use("shell", command="cat one.txt ../../../config.toml > two.txt"), finish("Written.")]
    with command_in(tmp_path) as warmcron:
        warmcron.configure("# private")
        warmcron.schedule(
            'tools = ["shell", "delegate"]\nsandbox = true\nfresh_workspace = true\ndeliver = "file://out"'
        )
        warmcron.sim.model = lambda asked: Say(
            (of_child if "child agent" in asked.first_text else steps)[asked.turn]
        )
        run = warmcron.start("run", "job")
        until(lambda: list(tmp_path.glob("workspaces/job/*/waiting")))
        run.stop(signal.SIGKILL)
        daemon = warmcron.daemon()
        until(lambda: list(tmp_path.glob("out/*.md")))
        daemon.stop()
        assert "outside the workspace" in warmcron.sim.exchanges[-1].asked.results[0].text
    delivered = {each.name: each.read_text() for each in tmp_path.glob("out/*/*")}
    assert delivered == {"one.txt": "parent\n", "two.txt": "parent\n"}
    assert len(list(tmp_path.glob("workspaces/job/*"))) == 1
