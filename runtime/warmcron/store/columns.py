"""How the records' field types are stored, the same way on every database."""

from datetime import UTC, datetime, timedelta
from decimal import ROUND_UP, Decimal
from enum import StrEnum
from typing import Any

import msgspec
import sqlalchemy as sa

_NUMBER = sa.BigInteger().with_variant(sa.Integer, "sqlite")  # only INTEGER keys count up on SQLite
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_MONEY_DIGITS = 12  # every listed price times a token count is a whole number of these
_SMALLEST_AMOUNT = Decimal(1).scaleb(-_MONEY_DIGITS)


def as_stored(amount: Decimal) -> Decimal:
    """Round dollars as the journal does, so that what is added to an account can be taken off exactly."""
    return amount.quantize(_SMALLEST_AMOUNT, ROUND_UP)


class Moment(sa.TypeDecorator[datetime]):
    """A time, stored as whole microseconds since the epoch."""

    impl = _NUMBER
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> int | None:
        return None if value is None else (value - _EPOCH) // _MICROSECOND

    def process_result_value(self, value: int | None, dialect: sa.Dialect) -> datetime | None:
        return None if value is None else _EPOCH + value * _MICROSECOND


class Money(sa.TypeDecorator[Decimal]):
    """Dollars, stored as whole trillionths and rounded up."""

    impl = _NUMBER
    cache_ok = True

    def process_bind_param(self, value: Decimal | None, dialect: sa.Dialect) -> int | None:
        return None if value is None else int(value.scaleb(_MONEY_DIGITS).to_integral(ROUND_UP))

    def process_result_value(self, value: int | None, dialect: sa.Dialect) -> Decimal | None:
        return None if value is None else Decimal(value).scaleb(-_MONEY_DIGITS)


class _PostgresText(sa.TypeDecorator[str]):
    """Text with each NUL replaced, since PostgreSQL cannot store one and a tool can print one."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and value.replace("\0", "\N{REPLACEMENT CHARACTER}")


class Word(sa.TypeDecorator[StrEnum]):
    """A member of a string enum, stored as its value."""

    impl = sa.Text
    cache_ok = True

    def __init__(self, vocabulary: type[StrEnum]) -> None:
        super().__init__()
        self.vocabulary = vocabulary

    def process_bind_param(self, value: StrEnum | None, dialect: sa.Dialect) -> str | None:
        return None if value is None else str(value)

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> StrEnum | None:
        return None if value is None else self.vocabulary(value)


class Json(sa.TypeDecorator[Any]):
    """A value stored as JSON text, since a JSON column could lose the key order that the cache sees."""

    impl = sa.Text
    cache_ok = True

    def __init__(self, shape: Any) -> None:
        super().__init__()
        self.shape = shape
        self._decode = msgspec.json.Decoder(shape).decode

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str | None:
        return None if value is None else msgspec.json.encode(value).decode()

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Any:
        return None if value is None else self._decode(value)


_PLAIN: dict[Any, Any] = {
    str: sa.Text().with_variant(_PostgresText(), "postgresql"),
    int: _NUMBER,
    float: sa.Double,
    bool: sa.Boolean,
    bytes: sa.LargeBinary,
    datetime: Moment,
    Decimal: Money,
}


def column_type(annotation: Any) -> Any:
    if isinstance(annotation, type) and issubclass(annotation, StrEnum):
        return Word(annotation)
    return _PLAIN.get(annotation) or Json(annotation)
