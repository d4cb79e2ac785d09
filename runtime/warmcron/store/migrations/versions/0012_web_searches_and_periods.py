"""Adds an attempt's web searches with their price, and the end of an account's day or month."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"

_NUMBER = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    for column in ("web_searches", "web_search_usd"):
        op.add_column("attempts", sa.Column(column, _NUMBER, nullable=False, server_default="0"))
    op.add_column("accounts", sa.Column("ends_at", _NUMBER))
