"""The tables, derived from the records, and their indexes. A change here needs a migration."""

from dataclasses import fields
from types import NoneType, UnionType
from typing import Any, get_args

import sqlalchemy as sa

from warmcron.store import records
from warmcron.store.columns import column_type

REVISION = "0014"  # the newest migration; a store at this revision opens without loading Alembic

metadata = sa.MetaData()
TABLES: dict[type, sa.Table] = {}


def _column(name: str, annotation: Any) -> sa.Column[Any]:
    options = get_args(annotation) if isinstance(annotation, UnionType) else (annotation,)
    is_key = name == "id"
    return sa.Column(
        name, column_type(options[0]), primary_key=is_key, nullable=NoneType in options and not is_key
    )


def _table(name: str, record: type, *indexes: str, unique: str | None = None) -> sa.Table:
    table = sa.Table(name, metadata, *(_column(field.name, field.type) for field in fields(record)))
    for index in filter(None, (*indexes, unique)):
        columns = index.split()
        sa.Index("_".join([name, *columns]), *(table.c[each] for each in columns), unique=index == unique)
    TABLES[record] = table
    return table


schedules = _table("schedules", records.ScheduleState)
sources = _table("sources", records.SourceState, "schedule_id")
occurrences = _table(
    "occurrences",
    records.Occurrence,
    "scheduled_for",
    "status scheduled_for",
    "schedule_id status scheduled_for",
    "pruned ended_at",
    unique="schedule_id scheduled_for key",
)
for _rare in (occurrences.c.payload, occurrences.c.follows):  # most rows have neither, and take no room here
    _is_set = _rare.is_not(None)
    sa.Index(f"occurrences_{_rare.name}", _rare, sqlite_where=_is_set, postgresql_where=_is_set)
file_chunks = _table("file_chunks", records.FileChunk, "occurrence_id")
sessions = _table(
    "sessions",
    records.Session,
    "wake_at",
    "waits_for wake_at",
    "status schedule_id",
    "occurrence_id",
    "parent_id",
    "ended_at",
    "leader",
    "definition",
    "registry",
    "tools",
    "plan",
)
keep_alives = _table("keep_alives", records.KeepAlive, "ping_at")
blobs = _table("blobs", records.Blob)
media_uses = _table("media_uses", records.MediaUse, "occurrence_id", "blob")
messages = _table("messages", records.StoredMessage, unique="session_id epoch position")
attempts = _table(
    "attempts", records.Attempt, "session_id", "state", "schedule_id started_at", "registry", "plan"
)
batches = _table("batches", records.Batch, "poll_at")
batch_stats = _table("batch_stats", records.BatchStats)
findings = _table("findings", records.Finding)
prefixes = _table("prefixes", records.Prefix, "ping_at")
prefix_users = _table(
    "prefix_users", records.PrefixUser, "schedule_id", "prefix_id id", "definition", "registry", "plan"
)
calls = _table("calls", records.Call, "session_id")
outputs = _table("outputs", records.KeptOutput, "session_id")
links = _table("links", records.Links, "occurrence_id")
waits = _table("waits", records.Wait, "state", "session_id")
accounts = _table("accounts", records.Account)
deliveries = _table("deliveries", records.Delivery, "due_at", "occurrence_id", "state")
nodes = _table("nodes", records.Node)
alerts = _table("alerts", records.Alert)
marks = _table("marks", records.Mark)
events = _table("events", records.Event, "occurrence_id id", "level id", "event id", "timestamp")
