"""Reads advice, follows it as a person would, and measures what a month then costs on the simulator."""

from dataclasses import replace
from decimal import Decimal

from tests.support.world import SONNET
from warmcron.config.durations import parse_duration
from warmcron.simulator.tokens import text_of
from warmcron.views.advice.report import advise

LONG = f'"{text_of(1500)}"'  # a tool's description


def report(world, name=None):
    catalog = world.catalog()
    world.store.mask = catalog.mask
    return world.store.query(lambda tx: advise(tx, catalog, name))


def advice(world, kind, name=None):
    return [each for each in report(world, name).advice if each.kind == kind]


def follow(root, edits):
    for edit in sorted(edits, key=lambda each: -each.line):
        path = root / edit.file
        lines = path.read_text(encoding="utf-8-sig").split("\n")
        start = edit.line - 1
        if edit.action == "append":
            edit = replace(edit, action="replace", old=lines[start], new=f'{lines[start][:-1]} {edit.new}"')
        old = edit.old.split("\n") if edit.action == "replace" else []
        assert lines[start : start + len(old)] == old
        lines[start : start + len(old)] = [edit.new]
        path.write_text("\n".join(lines))


async def monthly_bill(world, period, settling=4, measured=7):
    """Run the daemon for whole periods, and scale the simulator's bill for the later ones to 30 days."""
    seconds = parse_duration(period).total_seconds()
    async with world.daemon():
        await world.sleep(f"{seconds * (settling + 0.5)}s")
        before = world.sim.bill(SONNET)
        await world.sleep(f"{seconds * measured}s")
        billed = world.sim.bill(SONNET) - before
        await world.sleep(f"{seconds * 0.5}s")
    return billed * 30 * 86_400 / Decimal(seconds * measured)


async def by_hand(world, runs=10, name="job"):
    for _ in range(runs):
        await world.run(name)
