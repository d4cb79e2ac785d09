"""`warmcron demo`."""

import json
import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import anyio
import typer

from warmcron.cli import timeline_lines
from warmcron.cli.demo.samples import HANDBOOK_TOKENS
from warmcron.cli.demo.story import Scene, perform
from warmcron.cli.demo.week import serve_week
from warmcron.cli.invocation import Invocation
from warmcron.cli.screen import Screen, styled
from warmcron.cli.signals import until_signalled
from warmcron.store.states import Status
from warmcron.views.details import Details
from warmcron.views.wording import price


def demo_command(
    ctx: typer.Context,
    serve: Annotated[bool, typer.Option("--serve", help="Simulate a week, and serve its web page.")] = False,
) -> None:
    """It works in a temporary folder, and uses neither your config, your key nor the network."""
    cli = Invocation(ctx)
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = "127.0.0.1"  # the simulator is not behind any proxy
    if serve:
        serve_week(cli)
        return
    played: list[Details] = []

    def show(scene: Scene) -> None:
        played.extend(scene.played)
        if cli.json:
            cli.emit(*(vars(each) | {"simulated": True} for each in scene.played))
        else:
            _print_scene(cli.out, scene)

    if not cli.json:
        cli.out.say("The real daemon and real tools, at a made-up shop, with a scripted model.")
        cli.out.say(f"Each prompt starts with the shop's handbook, of {HANDBOOK_TOKENS:,} tokens.")
        cli.out.say("Every token count and price below is ", ("simulated", "bold"), ". Nothing is spent.")
    with TemporaryDirectory(prefix="warmcron-demo-") as folder:
        anyio.run(until_signalled, lambda: perform(Path(folder), show), "The demo was stopped.")
    if not cli.json:
        cli.out.say()
        cli.out.say("To look around a simulated week in a browser: warmcron demo --serve")
        cli.out.say("To write a schedule of your own: warmcron init my-schedules")
    if any(each.status is Status.FAILED for each in played):
        raise typer.Exit(1)


def _print_scene(out: Screen, scene: Scene) -> None:
    out.say()
    out.say((f"{scene.title}. ", "bold"), scene.caption)
    for line in scene.typed:
        out.say("  ", (line, "cyan"), hang=4)
    if scene.labels:
        _print_rows(out, scene)
    elif len(scene.played) == 1:
        _print_timeline(out, scene.played[0])
    for one in scene.advice:
        out.say(f"  {one.title}, to save ", (one.saving, "bold"), " a month (simulated)", hang=2)
        for edit in one.edits:
            out.say("  ", (f"+ {edit.new}", "green"), hang=4)


def _print_rows(out: Screen, scene: Scene) -> None:
    heads = _row("", "calls", "cache reads", "cache writes", "simulated cost")
    out.say((heads, "dim"))
    for label, each in zip(scene.labels, scene.played, strict=True):
        reads, writes, *_ = timeline_lines.tokens_of(each.attempts)
        out.say(_row(label, str(len(each.attempts)), reads, writes, price(each.cost_usd)))
        data = json.dumps(each.data) if each.data else None
        parts = filter(None, (each.result, each.detail, data, *(file.name for file in each.files)))
        out.say("    ", styled(each.status), *(f"  {part}" for part in parts), hang=4)


def _row(label: str, calls: str, reads: str, writes: str, cost: str) -> str:
    return f"  {label:<24}{calls:>7}{reads:>14}{writes:>15}{cost:>17}"


def _print_timeline(out: Screen, shown: Details) -> None:
    timeline_lines.print_head(out)
    # The children's tool calls would crowd out the figures.
    steps = [each for each in shown.timeline if each.attempt or not (each.actor or "tool." in each.event)]
    timeline_lines.print_steps(out, steps, shown.scheduled_for)
    out.block(shown.result or "", indent=timeline_lines.HANG)
