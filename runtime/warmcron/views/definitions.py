"""What differs between two stored definitions, by the keys of the config."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from itertools import batched

import sqlalchemy as sa

from warmcron.store.records import Occurrence
from warmcron.store.schema import occurrences, sessions
from warmcron.store.states import RAN, Status
from warmcron.store.transaction import Tx
lazy from warmcron.config.durations import format_duration
lazy from warmcron.delivery.targets import label
lazy from warmcron.runs import snapshots

_IDS_IN_A_QUERY = 500
_TARGETS = ("deliver", "deadman", "runtime.notify")  # an old one's secret is no longer known to the mask

_earlier, _run, _own, _theirs = occurrences.alias(), occurrences.alias(), sessions.alias(), sessions.alias()
# One look at the index for each status, however many skips lie between two runs.
_NEWEST_OF_EACH = [
    sa.select(_run.c.id)
    .where(
        _run.c.schedule_id == occurrences.c.schedule_id,
        _run.c.status == status,
        _run.c.scheduled_for < occurrences.c.scheduled_for,
        _run.c.repeats.is_(None),
        ~_run.c.trial,
    )
    .order_by(_run.c.scheduled_for.desc())
    .limit(1)
    .correlate(occurrences)
    .scalar_subquery()
    for status in RAN
]
_RUN_BEFORE = (
    sa.select(_earlier.c.session_id)
    .where(_earlier.c.id.in_(_NEWEST_OF_EACH))
    .order_by(_earlier.c.scheduled_for.desc())
    .limit(1)
)
_ORIGINAL = (
    sa.select(_earlier.c.session_id).where(_earlier.c.id == occurrences.c.repeats).correlate(occurrences)
)
_BASELINES = (
    sa.select(occurrences.c.id, _own.c.definition, _theirs.c.occurrence_id, _theirs.c.definition)
    .join_from(occurrences, _own, _own.c.id == occurrences.c.session_id)
    .join(
        _theirs,
        _theirs.c.id == sa.func.coalesce(_ORIGINAL.scalar_subquery(), _RUN_BEFORE.scalar_subquery()),
    )
    .where(occurrences.c.id.in_(sa.bindparam("ids")))
)


@dataclass(frozen=True)
class Difference:
    """One thing in which two occurrences differ, with each one's value as text. None is for unset."""

    key: str
    first: str | None
    second: str | None


@dataclass(frozen=True)
class Baseline:
    """The occurrence that another is measured against, and the keys that have changed since."""

    baseline: str | None = None
    changed: tuple[str, ...] = ()


def baselines(tx: Tx, found: Sequence[Occurrence]) -> dict[str, Baseline]:
    """Each occurrence's baseline: the one that it repeats, or else its schedule's real run before it.

    One that was skipped or is pruned has none.
    """

    @cache
    def changed(before: str, after: str) -> tuple[str, ...]:
        return tuple(each.key for each in between(tx, before, after) or ())

    ids = (each.id for each in found if each.status is not Status.SKIPPED and not each.pruned)
    return dict.fromkeys((each.id for each in found), Baseline()) | {
        key: Baseline(other, changed(theirs, own))
        for part in batched(ids, _IDS_IN_A_QUERY, strict=False)
        for key, own, other, theirs in tx.connection.execute(_BASELINES, {"ids": part}).all()
    }


def between(tx: Tx, first: str, second: str) -> list[Difference] | None:
    """The differences between the definitions with these digests, masked. None if either is unreadable."""
    if first == second:
        return []
    try:
        if _usual(tx, first) == _usual(tx, second):  # only the inputs that a run was given differ
            return []
        before, after = _settings(tx, first), _settings(tx, second)
    except snapshots.Unreadable:
        return None

    def shown(key: str, value: object) -> str | None:
        if value is not None and key in _TARGETS:
            value = ", ".join(map(label, value if isinstance(value, list) else [str(value)]))
        return None if value is None else tx.mask(value if isinstance(value, str) else as_json(value))

    return [
        Difference(key, shown(key, before.get(key)), shown(key, after.get(key)))
        for key in before | after
        if before.get(key) != after.get(key)
    ]


def _usual(tx: Tx, key: str) -> str:
    """The digest that a definition would have with its schedule's own inputs."""
    usual = snapshots.definition(tx, key).usual
    return usual.digest if usual else key


def _settings(tx: Tx, key: str) -> dict[str, object]:
    """What the operator set in a stored definition, by dotted key, without what is derived from that."""
    definition = snapshots.definition(tx, key)
    toolset, root = definition.toolset, f"{definition.toolset.root}/"
    shared = {
        "context": {"system": definition.shared_text},
        "tools": {
            name: each.model_dump() for name, each in (toolset.declared | toolset.source_tools).items()
        },
        "mcp": {name: each.model_dump() for name, each in (toolset.servers | toolset.source_servers).items()},
        "skills": {
            each.name: {"description": each.description, "body": each.body, "tools": each.allowed_tools}
            for each in toolset.skills
        },
        "delegation": definition.delegation.model_dump(),
        "runtime": {"notify": definition.notify},
    }
    own = definition.schedule.model_dump(exclude={"id"})
    return dict([*_flattened("", own, root), *_flattened("", shared, root)])


def _flattened(path: str, table: Mapping[str, object], root: str) -> Iterator[tuple[str, object]]:
    for name, value in table.items():
        if isinstance(value, Mapping):
            yield from _flattened(f"{path}{name}.", value, root)
        elif value not in (None, "", ()):
            # Paths are relative, as in the file, so that a folder which has moved is no change.
            yield f"{path}{name}", json.loads(as_json(value).replace(as_json(root)[1:-1], ""))


def as_json(value: object) -> str:
    def plainly(each: object) -> str:
        return format_duration(each) if isinstance(each, timedelta) else str(each)

    return json.dumps(value, ensure_ascii=False, default=plainly)
