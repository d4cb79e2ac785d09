"""Parses and formats durations: "15m", "1h 30m", "2 days"."""

import re
from datetime import timedelta
from decimal import Decimal

from warmcron.config.problems import quoted, suggest

# Keeps a time plus a duration inside the calendar.
LONGEST = timedelta(days=36_500)

_SPELLINGS = {
    timedelta(weeks=1): "w wk wks week weeks",
    timedelta(days=1): "d day days",
    timedelta(hours=1): "h hr hrs hour hours",
    timedelta(minutes=1): "m min mins minute minutes",
    timedelta(seconds=1): "s sec secs second seconds",
    timedelta(milliseconds=1): "ms millisecond milliseconds",
}
_UNITS = {name: unit for unit, names in _SPELLINGS.items() for name in names.split()}
_UNEVEN_UNITS = {"mo", "mon", "mos", "month", "months", "y", "yr", "yrs", "year", "years"}
_TICK = timedelta(microseconds=1)

_NUMBER = r"\d{1,15}(?:\.\d{1,9})?|\.\d{1,9}"
_TERM = re.compile(rf"({_NUMBER})\s*([A-Za-z]+)")
_TERMS = re.compile(rf"{_TERM.pattern}(?:,? ?(?:and )?{_TERM.pattern}){{0,5}}")


def parse_duration(value: object) -> timedelta:
    if isinstance(value, timedelta):
        return value
    text = " ".join(str(value).split())
    if re.fullmatch(_NUMBER, text):
        raise ValueError(f'{text} has no unit. Write "{text}s", "{text}m" or "{text}h".')
    if not _TERMS.fullmatch(text):
        raise ValueError('must be a length of time such as "90s", "15m", "1h 30m" or "2 days".')
    ticks = sum(Decimal(number) * (_unit(name) // _TICK) for number, name in _TERM.findall(text))
    if ticks > LONGEST // _TICK:
        raise ValueError(f"must be at most {format_duration(LONGEST)}.")
    return int(ticks) * _TICK


def format_duration(duration: timedelta) -> str:
    """The shortest exact spelling, which `parse_duration` reads back."""
    terms = []
    for name in "dhm":
        count, duration = divmod(duration, _UNITS[name])
        if count:
            terms.append(f"{count}{name}")
    if duration or not terms:
        terms.append(f"{Decimal(duration // _TICK).scaleb(-6).normalize():f}s")
    return " ".join(terms)


def _unit(name: str) -> timedelta:
    if name == "M":
        raise ValueError(
            '"M" could mean minutes or months. Write "m" for minutes; for months use days or cron.'
        )
    if name.lower() in _UNEVEN_UNITS:
        raise ValueError('months and years differ in length. Use days, as in "30d", or cron = "@monthly".')
    if name.lower() not in _UNITS:
        raise ValueError(f"{quoted(name)} is not a unit of time. Use s, m, h, d or w.{suggest(name, _UNITS)}")
    return _UNITS[name.lower()]
