"""Checks a cron expression and normalises it for cronsim."""

import re
from datetime import datetime
from functools import lru_cache

from cronsim import CronSim, CronSimError

from warmcron.config.problems import quoted, suggest

# Above a list of every value of every field.
MAX_LENGTH = 500

_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FIELDS = {
    "minute": "0-59",
    "hour": "0-23",
    "day of the month": "1-31",
    "month": "1-12 or jan-dec",
    "day of the week": "0-7 or sun-sat",
}
_NAMES = (
    *("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"),
    *("january", "february", "march", "april", "may", "june", "july", "august"),
    *("september", "october", "november", "december"),
)
_RANGE_TO_SUNDAY = re.compile(r"\b(mon|tue|wed|thu|fri|sat|[1-7])-(?:sun|0)\b")
_ANY_TIME = datetime(2000, 1, 1)  # noqa: DTZ001 (cronsim is given wall time throughout)


@lru_cache(maxsize=16_384)  # more than there can be schedules, or each load would push out the last
def normal_cron(text: str) -> str:
    """The expression as five lower-case fields. Raises if it is invalid or never due."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"is longer than {MAX_LENGTH} characters.")
    text = re.sub(r" ?([,-]) ?", r"\1", " ".join(text.lower().replace("\u2013", "-").split()))
    if text.startswith("@"):
        if text not in _MACROS:
            raise ValueError(f"{quoted(text)} is not one of {', '.join(_MACROS)}.{suggest(text, _MACROS)}")
        return _MACROS[text]
    fields = re.sub("[a-z]{4,}", _short_name, text).split()
    if len(fields) != len(_FIELDS):
        advice = ' For seconds, use every = "30s".' if len(fields) > len(_FIELDS) else ""
        raise ValueError(f"needs five fields ({', '.join(_FIELDS)}) and has {len(fields)}.{advice}")
    fields[-1] = _RANGE_TO_SUNDAY.sub(r"\1-7", fields[-1])
    expression = " ".join(fields)
    if not _ever_fires(expression):
        raise ValueError(_explain_invalid(fields))
    return expression


def _short_name(word: re.Match[str]) -> str:
    return word[0][:3] if any(name.startswith(word[0]) for name in _NAMES) else word[0]


def _ever_fires(expression: str) -> bool:
    try:
        return next(CronSim(expression, _ANY_TIME), None) is not None
    except CronSimError:
        return False


def _explain_invalid(fields: list[str]) -> str:
    for index, (name, values) in enumerate(_FIELDS.items()):
        alone = ["*"] * len(_FIELDS)
        alone[index] = fields[index]
        if not _ever_fires(" ".join(alone)):
            return (
                f"{quoted(fields[index])} is not a valid {name}. "
                f"Use {values}, with *, lists (1,3), rising ranges (1-5) or steps (*/2)."
            )
    return f"never comes due: no date has day {fields[2]} in month {fields[3]}."
