"""What has been found not to hold on a model's endpoint, and the registry that is left without it."""

import os
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from warmcron.budget.registry import Feature, Model, Registry
from warmcron.budget.usage import Tokens
from warmcron.providers.addresses import endpoint_name
from warmcron.runs.definition import Catalog
from warmcron.store.records import Attempt, Finding
from warmcron.store.states import Assumption
from warmcron.store.transaction import Tx, digest

BAD_REQUEST = (400, 422)  # a refusal of what was sent, and not of the key or the address
# Traffic is judged by a cumulative sum, so that chance misses among hits add up to nothing.
_MISSES_TO_FAIL = 6  # in a row, on an endpoint without a record
_HIT_WEIGHT = 3  # in misses
_MOST_CREDIT = 6  # misses that a good record excuses
_MISSES_TO_FAIL_AGAIN = 2
_LAPSES_AFTER = timedelta(days=3)  # nothing but trying again can show that traffic has misled
_PROOF_LAPSES_AFTER = timedelta(days=1)  # trying again takes only one request


@dataclass(frozen=True)
class Consequence:
    """What an assumption's failure takes from a model, and the same in words."""

    lacks: tuple[Feature, ...]
    words: str


_NO_PINGS = Consequence(
    (Feature.PINGS,),
    "A ping would keep nothing warm, so warmcron sends none, and chooses TTLs without them.",
)
_NO_HOUR = Consequence(
    (Feature.ONE_HOUR,), "warmcron cannot count on an hour, so it asks only for the five-minute cache."
)
CONSEQUENCES = {
    Assumption.KEY: Consequence((), "Runs on this model fail until the endpoint accepts its credentials."),
    Assumption.MODEL: Consequence((), "Runs on this model fail in the same way until that is put right."),
    Assumption.USAGE: Consequence(
        (), "warmcron charges each such request its worst case, so the caps hold, but are reached early."
    ),
    Assumption.TOOLS: Consequence(
        (), "Runs on this model may answer without their tools, or fail. warmcron cannot make up for that."
    ),
    Assumption.CACHE_WRITE: Consequence(
        (Feature.ONE_HOUR, Feature.PINGS),
        "There is no entry to plan for, so warmcron buys neither pings nor the one-hour cache.",
    ),
    Assumption.CACHE_READ: Consequence(
        (Feature.MARKERS, Feature.ONE_HOUR, Feature.PINGS),
        "Marking for the cache would gain nothing, so warmcron marks nothing and pays plain input.",
    ),
    Assumption.HOUR_WRITE: _NO_HOUR,
    Assumption.HOUR_LASTS: _NO_HOUR,
    Assumption.PING: _NO_PINGS,
    Assumption.PING_RENEWS: _NO_PINGS,
    Assumption.COUNTING: Consequence(
        (Feature.COUNTING,),
        "warmcron bounds new text by its bytes, so the caps hold, but a call near one gets less room.",
    ),
    Assumption.BATCHES: Consequence(
        (Feature.BATCHES,), "Schedules with ready_within make live calls, at the full price."
    ),
}
_SEEN_IN_TRAFFIC = {
    Assumption.HOUR_WRITE: "Run after run asked for an hour, and was given five minutes.",
    Assumption.HOUR_LASTS: "One-hour entries were gone within the hour, time after time.",
    Assumption.PING: "Pings were refused, or missed their entries, time after time.",
    Assumption.PING_RENEWS: "Entries were gone although they had been pinged, time after time.",
}


@dataclass(frozen=True)
class Target:
    """A model on the endpoint that now serves it, which is what a finding is about."""

    model: str
    endpoint: str
    route: str  # its API, its platform and its id there, which can change under one address

    @classmethod
    def of(cls, catalog: Catalog, name: str, frozen: Model | None = None) -> Target:
        """`frozen` is a run's own copy of the model, in case the config has lost it since."""
        model = catalog.registry.models.get(name, frozen)
        assert model
        route = f"{model.provider} {model.platform} {model.remote_id or name}"
        return cls(name, endpoint_name(model, catalog.config.environment), route)

    def key(self, assumption: Assumption) -> str:
        # A digest, since a gateway's path can hold a token.
        place = digest(os.fsencode(f"{self.model} {self.endpoint} {self.route}"))
        return f"finding/{place}/{assumption}"


def standing(tx: Tx, catalog: Catalog) -> list[Finding]:
    """The failures that stand against the configured models, on the endpoints that they have now."""
    return [
        each
        for each in tx.find_by(Finding, failed=True)
        if each.model in catalog.registry.models
        and _stands(each, tx.now)
        and each.id == Target.of(catalog, each.model).key(each.assumption)
    ]


def registry(tx: Tx, catalog: Catalog) -> Registry:
    """The catalog's registry, in which each model lacks what has failed on its endpoint."""
    return _less(catalog.registry, standing(tx, catalog))


def applied(tx: Tx, catalog: Catalog) -> Catalog:
    """A copy of the catalog with that registry, for views of what the planner would do."""
    left = copy(catalog)
    left.registry = registry(tx, catalog)
    return left


def _less(whole: Registry, failures: Iterable[Finding]) -> Registry:
    for each in failures:
        model = whole.models[each.model].without(*CONSEQUENCES[each.assumption].lacks)
        whole = replace(whole, models=whole.models | {each.model: model})
    return whole


def excess_output(ping: Tokens) -> str | None:
    """What is wrong with a ping that was billed for more than the one token that it reserves."""
    return f"Asked for no output, it billed {ping.output:,} tokens of it." if ping.output > 1 else None


def note_test(tx: Tx, target: Target, assumption: Assumption, failure: str | None) -> None:
    """Record what a test has shown. A failure stands until a test passes."""
    row = _row(tx, target, assumption)
    if failure:
        _fail(tx, row, failure, lapses_at=None)
        return
    if row.failed:
        tx.log("endpoint.recovered", model=row.model, assumption=assumption)
    row.failed, row.detail, row.lapses_at, row.doubt = False, "", None, min(row.doubt, 0)


def note_proof(tx: Tx, target: Target, assumption: Assumption, failure: str) -> None:
    """Record a failure that one case from ordinary traffic is enough to show."""
    if not _stands(row := _row(tx, target, assumption), tx.now):
        _fail(tx, row, failure, lapses_at=tx.now + _PROOF_LAPSES_AFTER)


def observe(
    tx: Tx, target: Target, assumption: Assumption, attempt: Attempt, *, held: bool, since: datetime
) -> None:
    """Count one case from ordinary traffic, which began at `since`, as when its entry was written.

    A miss counts only if its case began after the last miss that did. So whatever empties the cache at one
    stroke, such as a new key or the provider's restart, counts once, however many entries it takes.
    """
    row = _row(tx, target, assumption)
    if _stands(row, tx.now):
        return
    row.failed = False
    if held:
        row.doubt = max(row.doubt - _HIT_WEIGHT, -_MOST_CREDIT)
    elif row.missed_at is None or not since < row.missed_at <= tx.now:
        # The call that misses writes the entry anew, so its own start is where the next case begins.
        row.doubt, row.missed_at = row.doubt + 1, attempt.started_at
        if row.doubt >= _MISSES_TO_FAIL:
            row.doubt = _MISSES_TO_FAIL - _MISSES_TO_FAIL_AGAIN
            _fail(tx, row, _SEEN_IN_TRAFFIC[assumption], lapses_at=tx.now + _LAPSES_AFTER)


def _row(tx: Tx, target: Target, assumption: Assumption) -> Finding:
    key = target.key(assumption)
    return tx.find(Finding, key) or tx.add(Finding(id=key, model=target.model, assumption=assumption))


def _stands(row: Finding, now: datetime) -> bool:
    # A lapse that is too far ahead comes of a wrong clock.
    return row.failed and (row.lapses_at is None or timedelta(0) < row.lapses_at - now <= 2 * _LAPSES_AFTER)


def _fail(tx: Tx, row: Finding, detail: str, lapses_at: datetime | None) -> None:
    row.failed, row.failed_at, row.detail, row.lapses_at = True, tx.now, tx.mask(detail), lapses_at
    facts = {"model": row.model, "assumption": row.assumption}
    tx.log(
        "endpoint.failed", None, "warning", **facts, detail=f"{detail} {CONSEQUENCES[row.assumption].words}"
    )
