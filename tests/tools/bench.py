"""A config folder, a toolbox and a clock that can be moved, for the tests of tools."""

import os
import subprocess
from datetime import UTC, datetime, timedelta
from textwrap import dedent

import anyio

from warmcron.clock import Clock
from warmcron.config.loader import load
from warmcron.tools.checks import input_problem
from warmcron.tools.toolbox import Toolbox
from warmcron.tools.toolset import Toolset, toolset_for

API_KEY = "sk-ant-dummy-key-for-tests"


class Bench:
    def __init__(self, root):
        self.root = root
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(root), "ANTHROPIC_API_KEY": API_KEY}
        self.ahead = timedelta(0)
        self.clock = Clock(lambda: datetime.now(UTC) + self.ahead, poll_seconds=0.01)
        self.toolbox = Toolbox(lambda: self.environment, self.clock)

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text))
        return path

    def script(self, name, text):
        self.write(name, "#!/bin/sh\n" + dedent(text)).chmod(0o755)

    def config(self, schedule, settings="", name="job"):
        self.write(f"schedules/{name}.toml", 'every = "1h"\nprompt = "Work."\n' + dedent(schedule))
        return load(self.write("config.toml", settings), self.environment)

    def toolset(self, schedule, settings="", name="job"):
        """Goes through JSON, as the toolset of a stored occurrence does."""
        config = self.config(schedule, settings, name)
        toolset = toolset_for(config, config.schedules[name])
        restored = Toolset.model_validate_json(toolset.model_dump_json())
        assert restored == toolset
        return restored

    async def tools(self, toolset):
        return {tool.name: tool for tool in await self.toolbox.describe(toolset)}

    async def call(self, toolset, name, /, **arguments):
        tool = (await self.tools(toolset))[name]
        assert input_problem(tool, arguments) is None
        return await self.toolbox.call(toolset, tool, arguments)

    async def together(self, toolset, name, inputs):
        outputs = [None] * len(inputs)

        async def one(index):
            outputs[index] = await self.call(toolset, name, **inputs[index])

        async with anyio.create_task_group() as tasks:
            for index in range(len(inputs)):
                tasks.start_soon(one, index)
        return outputs

    async def pids(self, name="pids"):
        """Waits for a tool to write a line of process ids to a file."""
        path = self.root / name
        await until(lambda: path.exists() and path.read_text().endswith("\n"))
        return [int(pid) for pid in path.read_text().split()]

    async def timed_out(self, toolset, name, /, **arguments):
        """Moves the clock past a call's timeout as soon as the tool has written its process ids."""

        async def jump():
            await self.pids()
            self.ahead += timedelta(hours=1)

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(jump)
            return await self.call(toolset, name, **arguments)

    async def cancelled(self, toolset, name, /, **arguments):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: self.call(toolset, name, **arguments))
            await self.pids()
            tasks.cancel_scope.cancel()


def running(*pids):
    """Those of the processes that still run. One that is dead but not yet collected does not."""
    listing = subprocess.run(["ps", "-A", "-o", "pid=,stat="], capture_output=True, text=True, check=True)
    states = {int(pid): state for pid, state in map(str.split, listing.stdout.splitlines())}
    return [pid for pid in pids if not states.get(pid, "Z").startswith("Z")]


async def until(condition):
    with anyio.fail_after(60):
        while not condition():  # noqa: ASYNC110
            await anyio.sleep(0.02)
