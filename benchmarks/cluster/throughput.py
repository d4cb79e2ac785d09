"""How fast nodes work off a backlog when the model answers at once, and what that asks of the database."""

import statistics
import time
from functools import partial
from pathlib import Path

import anyio

from benchmarks.cluster.fleet import Fleet, ended
from warmcron.runs.validation import load_catalog
from warmcron.scheduling import intake
from warmcron.simulator.script import Say, finish, tool_use, turns
from warmcron.simulator.server import Simulator
from warmcron.simulator.tokens import text_of
from warmcron.store.records import Attempt
from warmcron.store.transaction import Tx

SERVER_OPTIONS = "-c shared_preload_libraries=pg_stat_statements"
_RUNS = 200
_CALLS = 5  # in each run
_ROUND_TRIPS_MS = (0.25, 1)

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
_LOCK_IS_HELD = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND granted"
# Time spent waiting for the write lock is no work of the server's, and the samples are our own.
_STATEMENTS = """
    SELECT sum(calls), sum(total_exec_time) FILTER (WHERE query NOT LIKE '%%pg_advisory_xact_lock%%')
    FROM pg_stat_statements WHERE query NOT LIKE '%%pg_locks%%'
"""


async def throughput(root: Path, url: str, nodes: int) -> dict[str, object]:
    model = turns(
        *[Say(tool_use("remember", text=f"{turn}")) for turn in range(_CALLS - 1)], Say(finish("Done."))
    )
    simulator = Simulator(model, keep_bodies=False)
    schedules = (f'[schedules.job-{number}]\nprompt = "Do job {number}."\n' for number in range(_RUNS))
    await anyio.Path(root / "config.toml").write_text(_CONFIG + "".join(schedules))
    async with simulator.serve() as base_url:
        environ = {"ANTHROPIC_API_KEY": "dummy-key-for-the-simulator", "ANTHROPIC_BASE_URL": base_url}
        with Fleet(root, url, environ) as fleet:
            await fleet.start(*range(nodes))
            await fleet.store.write(partial(_queue_all, root, environ))
            held = await anyio.to_thread.run_sync(_sample_lock, fleet)
            attempts = await fleet.store.read(lambda tx: tx.where(Attempt))
            counted = await fleet.store.read(lambda tx: tx.connection.exec_driver_sql(_STATEMENTS).one())

    span = max(each.ended_at for each in attempts) - min(each.started_at for each in attempts)
    rate = len(attempts) / span.total_seconds()
    statements, server_ms = (float(total) / len(attempts) for total in counted)
    lock_ms = 1000 * held / rate
    return {
        "model calls a second": f"{rate:.0f}",
        "statements a call": f"{statements:.1f}",
        "server time a call": f"{server_ms:.1f} ms",
        "write lock held": f"{held:.0%} of the time, {lock_ms:.1f} ms a call",
        "limit on loopback": f"{1000 / lock_ms:.0f} calls a second",
        **{
            f"limit {trip} ms away": f"{1000 / (lock_ms + statements * trip):.0f} calls a second"
            for trip in _ROUND_TRIPS_MS
        },
    }


def _queue_all(root: Path, environ: dict[str, str], tx: Tx) -> None:
    tx.connection.exec_driver_sql("CREATE EXTENSION pg_stat_statements; SELECT pg_stat_statements_reset()")
    catalog = load_catalog(root, environ)
    for schedule in catalog.config.schedules.values():
        intake.start_by_hand(tx, catalog, schedule)


def _sample_lock(fleet: Fleet) -> float:
    """The share of the time in which someone holds the write lock, until all runs have ended."""
    samples: list[int] = []

    def sample(tx: Tx) -> int:
        for _ in range(5):
            samples.append(tx.connection.exec_driver_sql(_LOCK_IS_HELD).scalar())
            time.sleep(0.02)
        return ended(tx)

    while fleet.store.query(sample) < _RUNS:
        fleet.check()
    return statistics.mean(samples)
