"""Versioned changes to the schema."""

import sys
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext

from warmcron.store.schema import REVISION


def upgrade(connection: sa.Connection) -> None:
    if MigrationContext.configure(connection).get_current_revision() not in (None, REVISION):
        print("Bringing the journal up to date. A large one can take a minute.", file=sys.stderr)
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(config, "head")
