"""What each model's endpoint is known to lack, and what has been found to fail on it."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from warmcron.budget.registry import Feature
from warmcron.runs import findings
from warmcron.runs.definition import Catalog
from warmcron.runs.findings import CONSEQUENCES, Target
from warmcron.store.states import Assumption
from warmcron.store.transaction import Tx

FEATURE_WORDS = {
    Feature.MARKERS: "cache markers",
    Feature.ONE_HOUR: "the one-hour cache",
    Feature.PINGS: "pings",
    Feature.DIAGNOSTICS: "cache diagnostics",
    Feature.COUNTING: "token counting",
    Feature.BATCHES: "batches",
    Feature.WEB_SEARCH: "web search",
    Feature.WEB_FETCH: "web fetch",
    Feature.TOOL_SEARCH: "tool search",
}
_NEED_A_WAIT = (Assumption.HOUR_LASTS, Assumption.PING_RENEWS)


@dataclass(frozen=True)
class FailureView:
    assumption: Assumption
    failed_at: datetime
    detail: str
    consequence: str
    lapses_at: datetime | None  # when the planner tries again by itself
    retest: str  # the command that clears it if it passes


@dataclass(frozen=True)
class EndpointView:
    model: str
    address: str
    lacks: list[Feature]  # by its platform or its API
    failures: list[FailureView]


def endpoints(tx: Tx | None, catalog: Catalog, names: Iterable[str] = ()) -> dict[str, EndpointView]:
    """The endpoint of each named model, and of each that has a failure against it."""
    views, failed = {}, findings.standing(tx, catalog) if tx else []
    for name in sorted({*names, *(each.model for each in failed)}):
        failures = [
            FailureView(
                each.assumption,
                each.failed_at,
                catalog.mask(each.detail),
                CONSEQUENCES[each.assumption].words,
                each.lapses_at,
                "warmcron check --live" + " --wait" * (each.assumption in _NEED_A_WAIT),
            )
            for each in failed
            if each.model == name and each.failed_at
        ]
        lacks = [each for each in Feature if not catalog.registry.models[name].has(each)]
        views[name] = EndpointView(name, catalog.mask(Target.of(catalog, name).endpoint), lacks, failures)
    return views
