"""Keeps track of the files that a mistake keeps from running, tells of them, and takes them up once mended.

A mark, "broken NAME", says since when.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import datetime

import sqlalchemy as sa

from warmcron.config.loader import Config
from warmcron.config.problems import listed
from warmcron.delivery.outbox import FINE, Audience, named, raise_alert
from warmcron.runs import snapshots
from warmcron.runs.lifecycle import backlog
from warmcron.store.fleets import covers
from warmcron.store.records import Mark, Occurrence, Session
from warmcron.store.schema import marks, occurrences, sessions
from warmcron.store.states import Status
from warmcron.store.transaction import Tx

_PREFIX = "broken "


def since(tx: Tx) -> dict[str, datetime]:
    """When the daemon first found each of the files that it cannot run."""
    found = tx.where(Mark, marks.c.id.startswith(_PREFIX))
    return {each.id.removeprefix(_PREFIX): each.at for each in found}


def account_for(tx: Tx, config: Config) -> dict[str, datetime]:
    """Tell of the files that have broken or been mended. Returns since when each mended one was broken."""
    known = since(tx)
    fresh = sorted(config.stopped - known.keys())
    mended = {name: known[name] for name in sorted(known.keys() - config.stopped)}
    tx.add_all(Mark(id=_PREFIX + name, at=tx.now) for name in fresh)
    tx.delete(*tx.get_many(Mark, [_PREFIX + name for name in mended]))
    for name in fresh:
        tx.log("schedule.broken", name, "error", error=listed(config.broken[name]))
    for audience, names in _by_audience(tx, config, fresh):
        mistakes = listed(each for name in names for each in config.broken[name])
        text = f"A mistake keeps {named(names)} from running. The other schedules go on.\n{mistakes}"
        raise_alert(tx, audience, "broken", "broken", text, schedules=names)
    for audience, names in _by_audience(tx, config, [name for name in mended if name in config.written]):
        raise_alert(tx, audience, "broken", FINE, f"Mended: {named(names)}.", schedules=names)
    for name, began in mended.items():
        _queue_missed_starts(tx, config, name, began)
    return mended


def _by_audience(tx: Tx, config: Config, names: Collection[str]) -> Iterator[tuple[Audience, list[str]]]:
    groups = defaultdict(list)
    for name in names:
        groups[alert_targets(tx, config, name)].append(name)
    for targets, theirs in groups.items():
        yield Audience(targets, theirs[0] if len(theirs) == 1 else None), theirs


def alert_targets(tx: Tx, config: Config, name: str) -> tuple[str, ...]:
    """`runtime.notify`, or else a file's own `deliver`: that of its newest run, if it cannot be read."""
    if config.settings.runtime.notify:
        return config.settings.runtime.notify
    if name in config.schedules:
        return config.schedules[name].deliver
    theirs = covers(sessions.c.schedule_id, name)
    newest = tx.where(Session, theirs, order=[sessions.c.created_at.desc()], limit=1)
    return snapshots.recipients(tx, newest[0].definition).schedule.deliver if newest else ()


def _queue_missed_starts(tx: Tx, config: Config, name: str, began: datetime) -> None:
    """Queue a mended follower for each success of its predecessors while it was broken."""
    if name not in config.written or not config.written[name].after:
        return
    taken = occurrences.alias()
    for follower in config.named(name):
        for predecessor in config.pipelines.predecessors(follower) if follower.enabled else ():
            missed = tx.where(
                Occurrence,
                occurrences.c.schedule_id == predecessor.id,
                occurrences.c.status == Status.SUCCEEDED,
                occurrences.c.ended_at >= began,
                ~occurrences.c.trial & ~occurrences.c.pruned,
                ~sa.exists().where(taken.c.follows == occurrences.c.id, taken.c.schedule_id == follower.id),
                order=[occurrences.c.ended_at],
            )
            inherits = {follower.id: config.pipelines.followers(predecessor.id)[follower.id]}
            for ended in missed:
                backlog.add_followers(tx, ended, inherits, Audience(config.settings.runtime.notify))
