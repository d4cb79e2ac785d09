"""`warmcron demo`."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import anyio
import typer

from warmcron.cli import timeline_lines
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

    def show(scene: Scene, shown: Details) -> None:
        played.append(shown)
        if cli.json:
            cli.emit(vars(shown) | {"simulated": True})
        else:
            _print_scene(cli.out, scene, shown)

    if not cli.json:
        cli.out.say("The real daemon and real tools, against a ", ("simulated", "bold"), " provider.")
        cli.out.say("Every token count and price below is simulated. Nothing is spent.")
    with TemporaryDirectory(prefix="warmcron-demo-") as folder:
        anyio.run(until_signalled, lambda: perform(Path(folder), show), "The demo was stopped.")
    if not cli.json:
        _print_totals(cli.out, played)
    if any(each.status is Status.FAILED for each in played):
        raise typer.Exit(1)


def _print_scene(out: Screen, scene: Scene, shown: Details) -> None:
    out.say()
    out.say((scene.schedule_id, "bold"), f": {scene.caption}")
    if shown.attempts:
        timeline_lines.print_head(out)
        # The children's tool calls would crowd out the figures.
        steps = [each for each in shown.timeline if not (each.actor and each.event.startswith("tool."))]
        timeline_lines.print_steps(out, steps, shown.scheduled_for)
    else:
        out.say("  ", timeline_lines.outcome(shown), f": {shown.detail}", hang=2)
    if shown.result:
        out.block(shown.result, indent=timeline_lines.HANG)


def _print_totals(out: Screen, played: list[Details]) -> None:
    rows = [
        (
            each.schedule_id,
            styled(each.status),
            str(len(each.attempts)),
            *timeline_lines.tokens_of(each.attempts)[:2],
            price(each.cost_usd),
        )
        for each in played
    ]
    out.say()
    heads = ("schedule", "status", "calls", "cache reads", "cache writes", "simulated cost")
    out.table(heads, rows, right={2, 3, 4, 5})
    out.say()
    out.say("To look around a simulated week in a browser: warmcron demo --serve")
    out.say("To write a schedule of your own: warmcron init my-schedules")
