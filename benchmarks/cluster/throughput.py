"""How fast nodes work off a backlog when the model answers at once, and what that asks of the database."""

import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import anyio

from benchmarks.cluster.fleet import Fleet, ended
from benchmarks.cluster.latency import delayed, round_trip_ms
from warmcron.runs.validation import load_catalog
from warmcron.scheduling import by_hand
from warmcron.simulator.script import Say, finish, tool_use, turns
from warmcron.simulator.server import Simulator
from warmcron.simulator.tokens import text_of
from warmcron.store.records import Attempt
from warmcron.store.transaction import Tx

SERVER_OPTIONS = "-c shared_preload_libraries=pg_stat_statements"
_RUNS = 200
_CALLS = 5  # in each run

_CONFIG = f"""
[context]
system = "{text_of(3000)}"
[budget]
daily_usd = 10_000
monthly_usd = 10_000
[web]
enabled = false
[defaults]
cron = "0 0 29 2 *"
tools = ["remember"]
"""
# Time spent waiting for an advisory lock is no work of the server's.
_STATEMENTS = """
    SELECT sum(calls), sum(total_exec_time) FILTER (WHERE query NOT LIKE '%%pg_advisory_xact_lock%%')
    FROM pg_stat_statements
"""


async def throughput(root: Path, url: str, nodes: int, added_ms: float) -> dict[str, object]:
    model = turns(
        *[Say(tool_use("remember", text=f"{turn}")) for turn in range(_CALLS - 1)], Say(finish("Done."))
    )
    simulator = Simulator(model, keep_bodies=False)
    schedules = (f'[schedules.job-{number}]\nprompt = "Do job {number}."\n' for number in range(_RUNS))
    await anyio.Path(root / "config.toml").write_text(_CONFIG + "".join(schedules))
    async with simulator.serve() as base_url:
        environ = {"ANTHROPIC_API_KEY": "dummy-key-for-the-simulator", "ANTHROPIC_BASE_URL": base_url}
        with (
            delayed(url, added_ms / 1000) if added_ms else nullcontext(url) as node_url,
            Fleet(root, url, environ, node_url) as fleet,
        ):
            round_trip = round_trip_ms(node_url)
            await fleet.start(*range(nodes))
            await fleet.store.write(partial(_queue_all, root, environ))
            await anyio.to_thread.run_sync(_wait_for_all, fleet)
            attempts = await fleet.store.read(lambda tx: tx.where(Attempt))
            counted = await fleet.store.read(lambda tx: tx.connection.exec_driver_sql(_STATEMENTS).one())

    span = max(each.ended_at for each in attempts) - min(each.started_at for each in attempts)
    rate = len(attempts) / span.total_seconds()
    statements, server_ms = (float(total) / len(attempts) for total in counted)
    return {
        "round trip when idle": f"{round_trip:.2f} ms",
        "model calls a second": f"{rate:.0f}",
        "statements a call": f"{statements:.1f}",
        "server time a call": f"{server_ms:.1f} ms",
    }


def _queue_all(root: Path, environ: dict[str, str], tx: Tx) -> None:
    tx.connection.exec_driver_sql("CREATE EXTENSION pg_stat_statements; SELECT pg_stat_statements_reset()")
    catalog = load_catalog(root, environ)
    for schedule in catalog.config.schedules.values():
        by_hand.start(tx, catalog, schedule)


def _wait_for_all(fleet: Fleet) -> None:
    while fleet.store.query(ended) < _RUNS:
        fleet.check()
        time.sleep(0.1)
