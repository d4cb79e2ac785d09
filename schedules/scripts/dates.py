"""A Python tool. Its schema comes from the signature, and its description from the docstring."""

from datetime import date


def days_between(start: date, end: date) -> str:
    """Count the days and the working days from one date to another.

    Args:
        start: The first date, which is not counted.
        end: The last date.
    """
    if end < start:
        return f"{end} was {(start - end).days} days before {start}."
    weeks, rest = divmod((end - start).days, 7)
    working = 5 * weeks + sum((start.weekday() + step) % 7 < 5 for step in range(1, rest + 1))
    return f"{(end - start).days} days, of which {working} are Monday to Friday."
