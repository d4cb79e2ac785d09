"""Indexes each use of a blob, and notes whose write of a prefix a session waits for."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_INDEXED = {
    "schedules": "gate_lines",
    "sessions": "leader definition registry tools plan gate_lines",
    "attempts": "registry plan",
    "prefix_users": "definition registry plan",
}


def upgrade() -> None:
    op.add_column("sessions", sa.Column("leader", sa.Text))
    for table, columns in _INDEXED.items():
        for column in columns.split():
            op.create_index(f"{table}_{column}", table, [column])
