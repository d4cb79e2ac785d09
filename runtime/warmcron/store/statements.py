"""The SQL for a transaction's writes, which is the same on every database but for how rows are passed."""

from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

import sqlalchemy as sa

from warmcron.store.schema import blobs


class Verb(Enum):
    INSERT = auto()
    UPDATE = auto()
    DELETE = auto()
    ADD = auto()  # to an account's amounts, opening the account if it is new


class Write(NamedTuple):
    """One kind of change to one table, which one statement can make to any number of rows."""

    verb: Verb
    table: sa.Table
    columns: tuple[str, ...]

    @property
    def is_conditional(self) -> bool:
        """Whether it applies only to rows that nobody has changed since they were read."""
        return self.verb is Verb.UPDATE and "version" in self.columns


Writes = dict[Write, list[tuple[Any, ...]]]  # each with its rows' values


def statement_for(
    write: Write, values: Mapping[str, sa.ColumnElement[Any]], insert: Callable[[sa.Table], Any]
) -> sa.Insert | sa.Update | sa.Delete:
    """Build a write's statement from an expression for each column, and the dialect's own `insert`."""
    table = write.table
    if write.verb is Verb.DELETE:
        return table.delete().where(table.c.id == values["id"])
    if write.verb is Verb.UPDATE:
        unchanged = [table.c.version == values["version"] - 1] if write.is_conditional else []
        changes = {name: value for name, value in values.items() if name != "id"}
        return table.update().where(table.c.id == values["id"], *unchanged).values(changes)
    new = insert(table).from_select(list(values), sa.select(*values.values()))
    if write.verb is Verb.ADD:
        sums = {name: table.c[name] + new.excluded[name] for name in ("spent", "reserved", "held")}
        ends_at = sa.func.coalesce(new.excluded.ends_at, table.c.ends_at)
        changes = {**sums, "ceiling": new.excluded.ceiling, "ends_at": ends_at}
        new = new.on_conflict_do_update(index_elements=["id"], set_=changes)
    elif table is blobs:
        new = new.on_conflict_do_nothing()
    statement: sa.Insert = new
    return statement
