"""What the store needs from a database, and how any of them is brought up to date."""

from abc import ABC, abstractmethod

import sqlalchemy as sa

from warmcron.errors import WarmcronError
from warmcron.store.schema import REVISION
from warmcron.store.transaction import Tx


class StoreUnavailable(WarmcronError):
    """The database is locked, full, damaged or out of reach."""


class StoreDamaged(StoreUnavailable):
    """The database file is corrupt.

    This error is not retried: it cannot pass, and the file must be closed before it is restored.
    """


class Database(ABC):
    engine: sa.Engine
    place: str  # names it in a message, without any password
    advice: str  # what to do when it cannot be used

    @abstractmethod
    def begin_write(self, connection: sa.Connection) -> None:
        """Take the one write lock, before reading anything."""

    @abstractmethod
    def begin_read(self, connection: sa.Connection) -> None:
        """Pin one snapshot for all the reads that follow."""

    @abstractmethod
    def bring_up_to_date(self) -> None:
        """Create or migrate the schema, safely when several processes start together."""

    def version(self) -> object:
        """A value that equals an earlier one only if nothing was committed since. This must not block."""
        return object()

    def close(self) -> None:
        self.engine.dispose()

    def commit(self, tx: Tx) -> None:
        """Commit a write transaction. If this raises, nothing was committed."""
        tx.connection.commit()

    def unavailable(self, error: BaseException) -> StoreUnavailable:
        """Turn a driver's error into one for the operator."""
        cause = " ".join(str(getattr(error, "orig", error)).split()).rstrip(".")
        return StoreUnavailable(f"The journal at {self.place} cannot be used: {cause}. {self.advice}")

    def revision(self) -> str | None:
        """The journal's migration revision, or None if it has none. Raises if it is from a newer release."""
        with self.engine.connect() as connection:
            if not sa.inspect(connection).has_table("alembic_version"):
                return None
            found: str | None = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
        if found and found > REVISION:
            raise WarmcronError(f"The journal at {self.place} was written by a newer warmcron. Upgrade.")
        return found
