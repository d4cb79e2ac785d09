"""Runs a live check in this process, beside any daemon, and records what it finds."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any

import anyio

from warmcron.daemon.endpoints import check_models, models_of
from warmcron.daemon.wiring import Dependencies, services_on
from warmcron.errors import UsageError
from warmcron.runs import findings
from warmcron.runs.check.probes import Probes, Scope, Verdict
from warmcron.runs.check.samples import Samples
from warmcron.runs.check.sender import Sender
from warmcron.runs.definition import Catalog
from warmcron.runs.findings import CONSEQUENCES, Target
from warmcron.runs.start.opening import settings_of
from warmcron.store.records import ZERO
from warmcron.store.schema import sessions
from warmcron.store.states import Assumption
from warmcron.store.store import Store
from warmcron.store.transaction import Tx
from warmcron.workers.worker import working


@dataclass(frozen=True)
class Result:
    """The verdict on one assumption, with its secrets masked."""

    model: str
    endpoint: str
    assumption: Assumption
    verdict: Verdict
    detail: str
    consequence: str | None  # of a failure


@dataclass(frozen=True)
class Report:
    results: list[Result]
    cost_usd: Decimal


def configured_models(catalog: Catalog) -> list[str]:
    """The models of enabled schedules, and those that have a table. With neither, the default model."""
    config = catalog.config
    names = {name for each in config.schedules.values() if each.enabled for name in models_of(each)}
    return sorted(names | (config.settings.models.keys() & catalog.registry.models)) or [config.default_model]


def scopes(catalog: Catalog, *, waits: bool) -> list[Scope]:
    """What is to be tested of each configured model. Raises a UsageError if one cannot be called."""
    names = configured_models(catalog)
    if names[0] not in catalog.registry.models:
        raise UsageError(f'The default model, {names[0]}, has no prices. Add [models."{names[0]}"].')
    check_models(catalog, names)
    batching = {
        each.model for each in catalog.config.schedules.values() if each.enabled and each.ready_within
    }
    # The whole registry, so that what has failed before is tested again.
    return [
        Scope(Samples(catalog.registry, name, _settings(catalog, name)), name in batching, waits)
        for name in names
    ]


def _settings(catalog: Catalog, name: str) -> dict[str, Any]:
    """The thinking and effort of the model's enabled schedule that sets most of them.

    A budget for thinking is left out, since it rules out pings, and would make every request dear.
    """
    users = (each for each in catalog.config.schedules.values() if each.enabled and each.model == name)
    found = list(map(settings_of, users))
    for settings in found:
        if "budget_tokens" in settings.get("thinking", ()):
            del settings["thinking"]
    return max(found, key=len, default={})


async def run(
    store: Store, catalog: Catalog, dependencies: Dependencies, wanted: Sequence[Scope], stop: anyio.Event
) -> Report:
    """Test the models side by side. Once `stop` is set, what is left counts as not tested."""
    async with (
        services_on(store, catalog, dependencies) as services,
        # It takes no run. But without its heartbeats, another machine would take it for dead.
        working(services, [sessions.c.id.is_(None)], alone=dependencies.alone),
        anyio.create_task_group() as group,
    ):
        tests = [Probes(each, Sender(services, each.samples, each.at_most_usd)) for each in wanted]

        async def test_all() -> None:
            async with anyio.create_task_group() as models:
                for each in tests:
                    models.start_soon(each.run)
            group.cancel_scope.cancel()

        group.start_soon(test_all)
        await stop.wait()
        group.cancel_scope.cancel()
    results = [_result(catalog, each, assumption) for each in tests for assumption in Assumption]
    await store.write(partial(_record, catalog, results))
    return Report(results, sum((each.sender.spent_usd for each in tests), ZERO))


def _result(catalog: Catalog, probes: Probes, assumption: Assumption) -> Result:
    target, (verdict, detail) = Target.of(catalog, probes.samples.name), probes.verdict(assumption)
    consequence = CONSEQUENCES[assumption].words if verdict is Verdict.FAILED else None
    endpoint, detail = map(catalog.mask, (target.endpoint, detail))
    return Result(target.model, endpoint, assumption, verdict, detail, consequence)


def _record(catalog: Catalog, results: Sequence[Result], tx: Tx) -> None:
    for each in results:
        if each.verdict is Verdict.NOT_TESTED:
            continue
        failure = each.detail if each.verdict is Verdict.FAILED else None
        findings.note_test(tx, Target.of(catalog, each.model), each.assumption, failure)
