"""Groups a session's state, moves its keep-alive to a table, and lets the database keep caps and triggers."""

import json
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

NUMBER = sa.BigInteger().with_variant(sa.Integer, "sqlite")

_GROUPS = {
    "progress": "epoch model_calls tool_calls last_attempt max_tokens compacting stuck wrap_up skill memory "
    "gate_digest",
    "tokens": "counted_messages counted_tokens cached_tokens one_hour_tokens",
    "streaks": "crashes retries failing_since empty_replies cut_off_replies last_turn repeats",
}
_RENAMED = {
    "counted_messages": "messages",
    "counted_tokens": "total",
    "cached_tokens": "cached",
    "one_hour_tokens": "one_hour",
}
_DECODED: dict[str, Any] = {
    "compacting": bool,
    "stuck": json.loads,
    "wrap_up": json.loads,
    "failing_since": lambda at: (datetime.fromtimestamp(0, UTC) + timedelta(microseconds=at)).isoformat(),
}
_CONFLICT_UNLESS = """
    CREATE FUNCTION conflict_unless(holds boolean) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
        IF NOT holds THEN RAISE serialization_failure USING MESSAGE = 'the row has changed'; END IF;
        RETURN true;
    END $$
"""


def upgrade() -> None:
    _move_keep_alives()
    _group_sessions()
    op.execute("DELETE FROM calls WHERE state = 'started'")
    with op.batch_alter_table("attempts") as attempts:
        attempts.alter_column("owner", nullable=True)
        attempts.alter_column("pause", new_column_name="waited_for")
    op.add_column("accounts", sa.Column("ceiling", NUMBER, sa.CheckConstraint("spent + reserved <= ceiling")))
    op.add_column("messages", sa.Column("token_bound", NUMBER))
    _name_triggers()
    if op.get_bind().dialect.name == "postgresql":
        op.execute(_CONFLICT_UNLESS)


def _move_keep_alives() -> None:
    op.create_table(
        "keep_alives",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("schedule_id", sa.Text, nullable=False),
        sa.Column("warm_until", NUMBER),
        sa.Column("ping_at", NUMBER),
    )
    op.create_index("keep_alives_ping_at", "keep_alives", ["ping_at"])
    op.execute("INSERT INTO keep_alives SELECT id, schedule_id, warm_until, ping_at FROM sessions")
    op.drop_index("sessions_ping_at")


def _group_sessions() -> None:
    op.add_column("sessions", sa.Column("version", NUMBER, nullable=False, server_default="0"))
    for group in _GROUPS:
        op.add_column("sessions", sa.Column(group, sa.Text, nullable=False, server_default="{}"))
    page = sa.text("SELECT * FROM sessions WHERE id > :after ORDER BY id LIMIT 1000")
    store = sa.text(
        "UPDATE sessions SET progress = :progress, tokens = :tokens, streaks = :streaks WHERE id = :id"
    )
    connection, after = op.get_bind(), ""
    while rows := connection.execute(page, {"after": after}).mappings().all():
        connection.execute(store, [{"id": row["id"], **_grouped(row)} for row in rows])
        after = rows[-1]["id"]

    op.drop_index("sessions_pause_wake_at")
    with op.batch_alter_table("sessions") as sessions:
        for name in " ".join([*_GROUPS.values(), "warm_until ping_at"]).split():
            sessions.drop_column(name)
        sessions.alter_column("pause", new_column_name="waits_for")
        sessions.alter_column("pause_ends_by", new_column_name="wait_ends_by")
    op.create_index("sessions_waits_for_wake_at", "sessions", ["waits_for", "wake_at"])


def _grouped(row: sa.RowMapping) -> dict[str, str]:
    def field(name: str) -> Any:
        return _DECODED[name](row[name]) if name in _DECODED else row[name]

    return {
        group: json.dumps(
            {_RENAMED.get(name, name): field(name) for name in names.split() if row[name] is not None}
        )
        for group, names in _GROUPS.items()
    }


def _name_triggers() -> None:
    op.add_column("occurrences", sa.Column("trigger", sa.Text, nullable=False, server_default="time"))
    op.add_column("occurrences", sa.Column("key", sa.Text))
    op.execute("""UPDATE occurrences SET "trigger" = 'manual' WHERE manual""")
    op.execute("""UPDATE occurrences SET "key" = '' WHERE NOT manual""")
    op.drop_column("occurrences", "manual")
    op.drop_index("occurrences_schedule_id_scheduled_for")
    columns = ["schedule_id", "scheduled_for", "key"]
    op.create_index("occurrences_schedule_id_scheduled_for_key", "occurrences", columns, unique=True)
