"""`warmcron check --live`."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from decimal import ROUND_UP, Decimal
from itertools import groupby

import anyio
import typer

from warmcron.cli.invocation import Invocation
from warmcron.cli.screen import Screen
from warmcron.cli.signals import stop_on_signal
from warmcron.daemon import live_check
from warmcron.daemon.live_check import Report, Result
from warmcron.daemon.wiring import Dependencies, open_store
from warmcron.money import dollars
from warmcron.runs.check.probes import BATCH_WAIT, WAIT, Scope, Verdict
from warmcron.runs.definition import Catalog
from warmcron.store.records import ZERO
from warmcron.store.states import Assumption

_FAILED, _INCONCLUSIVE = 1, 3  # exit statuses
_STYLES = {Verdict.HELD: "green", Verdict.FAILED: "red", Verdict.NOT_TESTED: "yellow"}
_NAME_WIDTH = 2 + max(map(len, Assumption))
_VERDICT_WIDTH = 2 + max(map(len, Verdict))


def check_live(cli: Invocation, catalog: Catalog, *, waits: bool) -> None:
    wanted, words = live_check.scopes(catalog, waits=waits), cli.err if cli.json else cli.out
    _state_price(words, wanted)

    async def main() -> tuple[Report, bool]:
        dependencies = Dependencies()
        with closing(open_store(catalog, dependencies)) as store:
            async with stop_on_signal() as stop:
                return await live_check.run(store, catalog, dependencies, wanted, stop), stop.is_set()

    report, was_stopped = anyio.run(main)
    if cli.json:
        cli.emit(*report.results)
    else:
        _print(cli.out, report.results)
    counts = Counter(each.verdict for each in report.results)
    tally = ", ".join(f"{counts[each]} {_word(each)}" for each in Verdict)
    words.say(f"{tally}. It cost {dollars(report.cost_usd)}.")
    if counts[Verdict.FAILED]:
        words.say("What failed is recorded for its endpoint, until a later check passes it.")
        raise typer.Exit(_FAILED)
    models = (each for each in report.results if each.assumption is Assumption.MODEL)
    silent = [each.model for each in models if each.verdict is Verdict.NOT_TESTED]
    if was_stopped or silent:
        why = "the check was stopped" if was_stopped else f"no answer came from {', '.join(silent)}"
        words.say((f"Nothing failed, but {why}. Run it again.", "yellow"))
        raise typer.Exit(_INCONCLUSIVE)


def _state_price(out: Screen, wanted: Sequence[Scope]) -> None:
    likely = sum((each.likely_usd for each in wanted), ZERO)
    at_most = sum((each.at_most_usd for each in wanted), ZERO).quantize(Decimal("0.01"), ROUND_UP)
    names = ", ".join(each.samples.name for each in wanted)
    out.say(
        f"Testing {names} costs about {dollars(likely)}, and at most {dollars(at_most)}, under your caps."
    )
    if any(each.waits for each in wanted):
        out.say(f"It takes about {WAIT.seconds // 60} minutes, for cache entries to expire.")
    elif not all(each.left_out(Assumption.BATCHES) for each in wanted):
        out.say(f"It waits up to {BATCH_WAIT.seconds // 60} minutes for a batch.")


def _print(out: Screen, results: Sequence[Result]) -> None:
    for (model, endpoint), rows in groupby(results, key=lambda each: (each.model, each.endpoint)):
        out.say()
        out.say((model, "bold"), f" at {endpoint}", hang=2)
        for each in rows:
            verdict = (_word(each.verdict).ljust(_VERDICT_WIDTH), _STYLES[each.verdict])
            text = " ".join(filter(None, (each.detail, each.consequence)))
            out.say(
                "  ", each.assumption.ljust(_NAME_WIDTH), verdict, text, hang=2 + _NAME_WIDTH + _VERDICT_WIDTH
            )
    out.say()


def _word(verdict: Verdict) -> str:
    return verdict.replace("_", " ")
