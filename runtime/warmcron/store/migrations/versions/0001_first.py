"""The first schema."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

NUMBER = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def _table(name: str, key: Any, required: dict[Any, str], optional: dict[Any, str]) -> None:
    columns = [
        sa.Column(column, kind, nullable=group is optional)
        for group in (required, optional)
        for kind, names in group.items()
        for column in names.split()
    ]
    op.create_table(name, sa.Column("id", key, primary_key=True), *columns)


def _index(table: str, columns: str, unique: bool = False) -> None:
    op.create_index("_".join([table, *columns.split()]), table, columns.split(), unique=unique)


def upgrade() -> None:
    _table(
        "schedules",
        sa.Text,
        required={sa.Text: "timetable memory", NUMBER: "accounted_until failures"},
        optional={sa.Text: "paused gate_digest"},
    )
    _table(
        "occurrences",
        sa.Text,
        required={
            sa.Text: "schedule_id status",
            NUMBER: "scheduled_for model_calls tool_calls cost_usd",
            sa.Boolean: "manual pruned",
        },
        optional={sa.Text: "session_id reason detail result", NUMBER: "started_at ended_at"},
    )
    _index("occurrences", "pruned ended_at")
    _index("occurrences", "schedule_id scheduled_for", unique=True)
    _index("occurrences", "schedule_id status scheduled_for")
    _index("occurrences", "scheduled_for")
    _index("occurrences", "status scheduled_for")
    _table(
        "sessions",
        sa.Text,
        required={
            sa.Text: "schedule_id occurrence_id source lineage definition registry status held_on",
            NUMBER: "created_at cap_usd fence crashes epoch model_calls tool_calls counted_messages "
            "counted_tokens empty_replies cut_off_replies repeats retries held_usd "
            "cached_tokens",
            sa.Boolean: "asked_for_count compacting",
        },
        optional={
            sa.Text: "parent_id call_id tools plan allowed skill owner last_turn stuck wrap_up outcome"
            " memory gate_digest pause",
            NUMBER: "wake_at started_at deadline ends_at ended_at failing_since last_attempt "
            "warm_until pause_ends_by ping_at",
        },
    )
    _index("sessions", "ended_at")
    _index("sessions", "occurrence_id")
    _index("sessions", "parent_id")
    _index("sessions", "pause wake_at")
    _index("sessions", "ping_at")
    _index("sessions", "status schedule_id")
    _index("sessions", "wake_at")
    _table("blobs", sa.Text, required={sa.LargeBinary: "body"}, optional={})
    _table(
        "messages",
        NUMBER,
        required={sa.Text: "session_id role", NUMBER: "epoch position", sa.LargeBinary: "body"},
        optional={},
    )
    _index("messages", "session_id epoch position", unique=True)
    _table(
        "attempts",
        NUMBER,
        required={
            sa.Text: "schedule_id owner source model registry plan state accounts",
            NUMBER: "epoch messages max_tokens started_at reserved_usd cost_usd input_tokens "
            "output_tokens cache_read_tokens cache_write_5m_tokens cache_write_1h_tokens "
            "miss_usd",
            sa.Boolean: "estimated",
        },
        optional={
            sa.Text: "occurrence_id session_id follows message_id pause",
            NUMBER: "ended_at",
            sa.Double: "gap_seconds",
        },
    )
    _index("attempts", "schedule_id started_at")
    _index("attempts", "session_id")
    _index("attempts", "state")
    _table(
        "prefixes",
        sa.Text,
        required={NUMBER: "tokens pings", sa.Text: "ttl uses"},
        optional={NUMBER: "reviewed_at warm_until ping_at leader_until", sa.Text: "entry_ttl leader"},
    )
    _index("prefixes", "ping_at")
    _table(
        "prefix_users",
        sa.Text,
        required={sa.Text: "schedule_id prefix_id chain plan definition registry"},
        optional={},
    )
    _index("prefix_users", "prefix_id id")
    _index("prefix_users", "schedule_id")
    _table(
        "calls",
        sa.Text,
        required={
            sa.Text: "session_id tool_use_id name input state result",
            NUMBER: "position",
            sa.Boolean: "is_error",
        },
        optional={sa.Text: "wait_id"},
    )
    _index("calls", "session_id")
    _table("outputs", sa.Text, required={sa.Text: "session_id text"}, optional={})
    _index("outputs", "session_id")
    _table(
        "waits",
        sa.Text,
        required={
            sa.Text: "schedule_id occurrence_id session_id call_id kind tool input state answer",
            NUMBER: "opened_at expires_at",
        },
        optional={},
    )
    _index("waits", "session_id")
    _index("waits", "state")
    _table("accounts", sa.Text, required={NUMBER: "spent reserved held"}, optional={})
    _table(
        "deliveries",
        sa.Text,
        required={sa.Text: "kind target title body facts state", NUMBER: "created_at tries"},
        optional={sa.Text: "schedule_id occurrence_id error", NUMBER: "due_at"},
    )
    _index("deliveries", "due_at")
    _index("deliveries", "occurrence_id")
    _index("deliveries", "state")
    _table(
        "nodes",
        sa.Text,
        required={
            NUMBER: "worker_id configured_at started_at",
            sa.Text: "name config",
            sa.Boolean: "is_daemon",
        },
        optional={},
    )
    _table("alerts", sa.Text, required={sa.Text: "state"}, optional={})
    _table("marks", sa.Text, required={NUMBER: "at"}, optional={})
    _table(
        "events",
        NUMBER,
        required={NUMBER: "timestamp", sa.Text: "level event fields", sa.Boolean: "from_daemon"},
        optional={sa.Text: "schedule_id occurrence_id session_id"},
    )
    _index("events", "event id")
    _index("events", "level id")
    _index("events", "occurrence_id id")
    _index("events", "timestamp")
