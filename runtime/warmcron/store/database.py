"""What the store needs from a database, and how any of them is brought up to date."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from datetime import datetime

import sqlalchemy as sa

from warmcron.errors import WarmcronError
from warmcron.store.records import Session
from warmcron.store.schema import REVISION
from warmcron.store.statements import Writes


class StoreUnavailable(WarmcronError):
    """The database is locked, full, damaged or out of reach."""


class StoreDamaged(StoreUnavailable):
    """The database file is corrupt.

    This error is not retried: it cannot pass, and the file must be closed before it is restored.
    """


class Conflict(Exception):
    """A transaction went by something that another has changed, or could have. Its work is run again."""

    def __init__(self, cause: object = "other writers keep changing the same rows") -> None:
        super().__init__(cause)


class Database(ABC):
    is_shared: bool  # by machines, whose writers work side by side
    engine: sa.Engine
    place: str  # names it in a message, without any password
    advice: str  # what to do when it cannot be used

    @abstractmethod
    def begin_write(self, connection: sa.Connection) -> None:
        """Begin a transaction that may write."""

    @abstractmethod
    def begin_read(self, connection: sa.Connection) -> None:
        """Pin one snapshot for all the reads that follow."""

    @abstractmethod
    def lock(self, connection: sa.Connection, names: Collection[str]) -> None:
        """Wait for the named locks, and hold them until the transaction ends."""

    @abstractmethod
    def lock_blobs(self, connection: sa.Connection, *, shared: bool) -> None:
        """Wait for the lock that all who store a blob share, and that one who deletes blobs holds alone."""

    @abstractmethod
    def write(self, connection: sa.Connection, writes: Writes) -> None:
        """Make the writes. A conditional one that finds a row changed is a conflict."""

    @abstractmethod
    def finish(
        self, connection: sa.Connection, writes: Writes, woken: Collection[Session], now: datetime
    ) -> None:
        """Make a unit of work's last writes. A database that is shared commits with them."""

    @abstractmethod
    def bring_up_to_date(self) -> None:
        """Create or migrate the schema, safely when several processes start together."""

    def version(self) -> object:
        """A value that equals an earlier one only if nothing was committed since. This must not block."""
        return object()

    def close(self) -> None:
        self.engine.dispose()

    def is_conflict(self, error: BaseException) -> bool:
        """Whether a driver's error comes of another writer's work."""
        return False

    def unavailable(self, error: BaseException) -> StoreUnavailable:
        """Turn a driver's error into one for the operator."""
        cause = " ".join(str(getattr(error, "orig", error)).split()).rstrip(".")
        advice = "Another writer is in the way." if isinstance(error, Conflict) else self.advice
        return StoreUnavailable(f"The journal at {self.place} cannot be used: {cause}. {advice}")

    def revision(self) -> str | None:
        """The journal's migration revision, or None if it has none. Raises if it is from a newer release."""
        with self.engine.connect() as connection:
            if not sa.inspect(connection).has_table("alembic_version"):
                return None
            found: str | None = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
        if found and found > REVISION:
            raise WarmcronError(f"The journal at {self.place} was written by a newer warmcron. Upgrade.")
        return found
