"""Statements that SQLAlchemy compiles once and the driver then runs directly.

Executing through SQLAlchemy costs several times what SQLite takes, and a model call makes some twenty-five.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import sqlalchemy as sa
from sqlalchemy.engine.interfaces import DBAPICursor
from sqlalchemy.sql.compiler import SQLCompiler

Values = Mapping[str, Any]
_Converters = Sequence[tuple[str, Callable[[Any], Any]]]


class Prepared:
    """A statement compiled once for each dialect. An insert or update sets the columns its values name."""

    def __init__(self, statement: sa.ClauseElement) -> None:
        self._statement = statement
        self._compiled: WeakKeyDictionary[sa.Dialect, dict[tuple[str, ...], _Compiled]] = WeakKeyDictionary()

    def run(self, connection: sa.Connection, values: Values) -> list[dict[str, Any]]:
        return self.run_many(connection, [values])

    def run_many(self, connection: sa.Connection, values: Sequence[Values]) -> list[dict[str, Any]]:
        dialect, names = connection.dialect, tuple(values[0])
        try:
            compiled = self._compiled[dialect][names]
        except KeyError:
            compiled = _Compiled(self._statement, dialect, names)
            self._compiled.setdefault(dialect, {})[names] = compiled
        try:
            cursor = connection.connection.cursor()
            if len(values) == 1:
                cursor.execute(compiled.sql, compiled.arguments(values[0]))
            else:
                cursor.executemany(compiled.sql, [compiled.arguments(each) for each in values])
            return compiled.rows(cursor)
        except dialect.loaded_dbapi.Error as error:
            raise sa.exc.DBAPIError.instance(compiled.sql, None, error, dialect.loaded_dbapi.Error) from error


class _Compiled:
    def __init__(self, statement: sa.ClauseElement, dialect: sa.Dialect, names: tuple[str, ...]) -> None:
        compiled = statement.compile(dialect=dialect, column_keys=list(names))
        assert isinstance(compiled, SQLCompiler)
        binds = {name: bind for bind, name in compiled.bind_names.items()}
        self.sql = compiled.string
        self._dialect = dialect
        self._order = compiled.positiontup
        self._constants = {name: bind.value for name, bind in binds.items() if name not in names}
        self._to_store = [
            (name, convert)
            for name, bind in binds.items()
            if (convert := bind.type.dialect_impl(dialect).bind_processor(dialect))
        ]
        self._outputs = {str(each.name): each.type for each in getattr(statement, "exported_columns", ())}
        self._from_store: _Converters | None = None

    def arguments(self, values: Values) -> Any:
        converted = _convert({**self._constants, **values}, self._to_store)
        return converted if self._order is None else [converted[name] for name in self._order]

    def rows(self, cursor: DBAPICursor) -> list[dict[str, Any]]:
        if not self._outputs:
            return []
        if self._from_store is None:  # some depend on the types that the database reports
            self._from_store = [
                (name, convert)
                for (name, kind), described in zip(self._outputs.items(), cursor.description, strict=True)
                if (convert := kind.dialect_impl(self._dialect).result_processor(self._dialect, described[1]))
            ]
        return [
            _convert(dict(zip(self._outputs, row, strict=True)), self._from_store)
            for row in cursor.fetchall()
        ]


def _convert(values: dict[str, Any], converters: _Converters) -> dict[str, Any]:
    for name, convert in converters:
        if (value := values[name]) is not None:
            values[name] = convert(value)
    return values
