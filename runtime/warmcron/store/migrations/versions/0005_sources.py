"""Adds what each schedule has seen of its sources, and moves what gates last printed there."""

import json
import zlib

import msgspec
import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    sources = op.create_table(
        "sources",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("schedule_id", sa.Text, nullable=False),
        sa.Column("seen", sa.LargeBinary, nullable=False),
        sa.Column("shown", sa.LargeBinary),
        sa.Column("shown_to", sa.Text),
    )
    op.create_index("sources_schedule_id", "sources", ["schedule_id"])
    connection = op.get_bind()
    live = sa.text("SELECT schedule_id, id, progress, gate_lines FROM sessions WHERE ended_at IS NULL")
    shown = {
        name: {"shown": _seen(digest, lines), "shown_to": session}
        for name, session, progress, lines in connection.execute(live).all()
        if (digest := json.loads(progress).get("gate_digest"))
    }
    for name, digest, lines in connection.execute(
        sa.text("SELECT id, gate_digest, gate_lines FROM schedules")
    ).all():
        if digest or name in shown:
            row = {"id": f"{name}/gate", "schedule_id": name, "seen": _seen(digest, lines)}
            connection.execute(sources.insert().values(row | shown.get(name, {})))
    for table in ("schedules", "sessions"):
        op.drop_index(f"{table}_gate_lines")
        op.drop_column(table, "gate_lines")
    op.drop_column("schedules", "gate_digest")


def _seen(digest: str | None, lines: str | None) -> bytes:
    """Encode a gate's output, from its digest and the key of the blob with the hashes of its lines."""
    hashes = op.get_bind().scalar(sa.text("SELECT body FROM blobs WHERE id = :key"), {"key": lines or ""})
    return zlib.compress(msgspec.msgpack.encode({"digest": digest or "", "hashes": hashes}))
