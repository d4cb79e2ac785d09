import random
from collections import Counter
from dataclasses import replace
from datetime import timedelta

import anyio
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.tools.bench import until
from warmcron.tools import toolbox
from warmcron.tools.limits import Slots

pytestmark = pytest.mark.anyio

CODE = """
    import os, pathlib, time
    def slow():
        pathlib.Path(f"started-{os.getpid()}").touch()
        while not pathlib.Path("go").exists():
            time.sleep(0.05)
    def quick():
        return "done"
"""
SETTINGS = '[tools.slow]\npython = "mine:slow"\ntimeout = "5h"\n[tools.quick]\npython = "mine:quick"'


async def test_slow_calls_starve_no_other_schedule_and_queueing_is_no_part_of_a_timeout(folder, monkeypatch):
    monkeypatch.setattr(toolbox, "_MAX_BUSY_WORKERS", 3)  # 32 interpreters would make this test slow
    folder.write("mine.py", CODE)
    folder.write("workspaces/other/log", "needle")
    busy = folder.toolset('tools = ["slow", "quick"]', SETTINGS, "busy")
    listed = 'tools = ["search_files", "quick", "fetch"]\noptions.fetch_hosts = ["127.0.0.1"]'
    other = folder.toolset(listed, SETTINGS, "other")
    results = []

    async def call(tool):
        results.append((await folder.toolbox.call(busy, tool, {})).text)

    async def page(request):
        return web.Response(text="Open.")

    async with (
        RawTestServer(page, host="127.0.0.1") as site,
        folder.toolbox,
        anyio.create_task_group() as calls,
    ):
        tools = await folder.tools(busy)
        for tool in [tools["slow"]] * 3 + [replace(tools["quick"], timeout=timedelta(minutes=1))]:
            calls.start_soon(call, tool)
        await until(lambda: len(list(folder.root.glob("started-*"))) == 3)
        folder.ahead += timedelta(hours=1)

        assert (await folder.call(other, "search_files", pattern="needle")).text == "log:1: needle"
        assert (await folder.call(other, "quick")).text == "done"
        assert (await folder.call(other, "fetch", url=str(site.make_url("/")))).text == "Open."
        assert not results
        folder.write("go", "")
    assert sorted(results) == ["(no output)"] * 3 + ["done"]


@pytest.mark.parametrize("seed", range(20))
async def test_slots_are_bounded_never_idle_and_starve_nobody(seed):
    chance = random.Random(seed)
    limit = chance.randint(1, 5)
    slots, held, waiting, scopes = Slots(limit), Counter(), Counter(), []

    async def use(name, scope):
        with scope:
            state = waiting
            state[name] += 1
            try:
                async with slots.take(name):
                    state[name] -= 1
                    state = held
                    state[name] += 1
                    await anyio.sleep_forever()
            finally:
                state[name] -= 1

    async with anyio.create_task_group() as tasks:
        for _ in range(100):
            if scopes and chance.random() < 0.45:
                scopes.pop(chance.randrange(len(scopes))).cancel()
            else:
                scopes.append(anyio.CancelScope())
                tasks.start_soon(use, chance.choice("aaabbc"), scopes[-1])
            for _ in range(10):
                await anyio.lowlevel.checkpoint()
            assert all(held[name] for name in +waiting)
            assert not +waiting or held.total() >= limit
            assert held.total() < limit + max(1, len(+held))
        tasks.cancel_scope.cancel()
