"""The warmcron daemon, with its journal on disk and its JSON log on."""

import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import anyio
import sqlalchemy as sa

from benchmarks.overhead import scenario
from warmcron.cli.event_log import event_log
from warmcron.daemon import service
from warmcron.daemon.wiring import Dependencies
from warmcron.runs.validation import load_catalog
from warmcron.scheduling import by_hand
from warmcron.store.records import Event
from warmcron.store.sqlite import DATABASE_FILE
from warmcron.tools.tool import Output, Tool
from warmcron.tools.toolbox import Toolbox
from warmcron.tools.toolset import Toolset

_LOOKUP = "def lookup(number: int) -> str:\n    return {text!r}.replace('00000', f'{{number:05}}')\n"


class _InProcess(Toolbox):
    """Answers as the peers' tools do, with a function call."""

    async def call(self, toolset: Toolset, tool: Tool, arguments: dict[str, Any]) -> Output:
        return Output(scenario.record(**arguments))


def _write_config(folder: Path, task: scenario.Task, in_worker: bool) -> None:
    (folder / "system.txt").write_text(scenario.SYSTEM)
    (folder / "records.py").write_text(_LOOKUP.format(text=scenario.record(0)))
    how = 'python = "records:lookup"' if in_worker else 'command = ["true"]'
    lines = [
        f"[runtime]\nmax_concurrent_runs = {task.runs}",
        '[context]\nsystem_file = "system.txt"',
        "[budget]\ndaily_usd = 1000000\nmonthly_usd = 1000000",
        f'[defaults]\nat = 2100-01-01T00:00:00Z\nprompt = "{scenario.PROMPT}"\ntools = {scenario.TOOL_NAMES}',
        "[defaults.limits]\ncost_usd = 1000",
        *(
            f'[tools.{name}]\ndescription = "{scenario.TOOL_DESCRIPTION}"\n{how}\n'
            'parameters = { number = { type = "integer" } }'
            for name in scenario.TOOL_NAMES
        ),
        *(f"[schedules.job{number}]" for number in range(task.runs)),
    ]
    (folder / "config.toml").write_text("\n".join(lines))


async def main(task: scenario.Task, folder: Path, in_worker: bool) -> None:
    _write_config(folder, task, in_worker)
    catalog = load_catalog(folder, {"ANTHROPIC_API_KEY": scenario.KEY, "ANTHROPIC_BASE_URL": task.url})
    stop, endings = anyio.Event(), anyio.Semaphore(0)
    statements: list[str] = []
    turns: list[Counter[str]] = []
    if "--count" in sys.argv:
        sa.event.listen(sa.Engine, "before_cursor_execute", lambda *sent: statements.append(sent[2]))

    async def drive(daemon: service.Daemon) -> None:
        schedules = list(catalog.config.schedules.values())
        for batch in [schedules] if task.together else [[each] for each in schedules]:
            await daemon.services.store.write(
                lambda tx, batch=batch: [by_hand.start(tx, catalog, each) for each in batch]
            )
            for _ in batch:
                await endings.acquire()
        stop.set()

    with event_log(as_json=True) as log:

        def announce(event: Event) -> None:
            log(event)
            if event.event == "model.response.completed":
                task.mark()
                turns.append(Counter(each.partition(" ")[0] for each in statements))
                statements.clear()
            elif event.event == "occurrence.finished":
                endings.release()

        dependencies = Dependencies(announce=announce, toolbox=Toolbox if in_worker else _InProcess)
        await service.serve(catalog, dependencies, stop, [drive])
    journal = catalog.config.settings.runtime.state_dir / DATABASE_FILE
    task.report(stored_bytes=journal.stat().st_size, turn=sorted(turns, key=Counter.total)[len(turns) // 2])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        anyio.run(main, scenario.Task.given(), Path(scratch), "--worker" in sys.argv)
