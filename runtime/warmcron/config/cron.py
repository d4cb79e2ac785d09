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
_ZONE = re.compile(r"""\s*((?:CRON_)?TZ)\s*=\s*["']?([^\s"']*)""", re.IGNORECASE)
_ZONE_NAME = re.compile(r"utc|gmt|(africa|america|asia|atlantic|australia|etc|europe|indian|pacific|us)/\S+")
_FIELD = re.compile(rf"(?!#)([\d*?/,#lw-]|{'|'.join(name[:3] for name in _NAMES)})+")
_MOST_EXTRA_FIELDS = 2  # other crons have one for seconds, and one for the year
_ANY_TIME = datetime(2000, 1, 1)  # noqa: DTZ001 (cronsim is given wall time throughout)


@lru_cache(maxsize=16_384)  # more than there can be schedules, or each load would push out the last
def normal_cron(text: str) -> str:
    """The expression as five lower-case fields. Raises if it is invalid or never due."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"is longer than {MAX_LENGTH} characters.")
    if zone := _ZONE.match(text):
        raise ValueError(f"starts with {zone[1]}=. Remove that, and write timezone = {quoted(zone[2])}.")
    text = re.sub(r" ?([,-]) ?", r"\1", " ".join(text.lower().replace("\u2013", "-").split()))
    if text.startswith("@"):
        macro, _, rest = text.partition(" ")
        if macro in _MACROS and rest:
            raise ValueError(_more_than_a_time(rest))
        if text not in _MACROS:
            raise ValueError(f"{quoted(text)} is not one of {', '.join(_MACROS)}.{suggest(text, _MACROS)}")
        return _MACROS[text]
    fields = re.sub("[a-z]{4,}", _short_name, text).split()
    if len(fields) != len(_FIELDS):
        raise ValueError(_explain_count(fields))
    fields[-1] = _RANGE_TO_SUNDAY.sub(r"\1-7", fields[-1])
    expression = " ".join(fields)
    if not _ever_fires(expression):
        raise ValueError(_explain_invalid(fields))
    return expression


def _explain_count(fields: list[str]) -> str:
    extra = fields[len(_FIELDS) :]
    if extra and not _FIELD.fullmatch(fields[0]):
        return 'starts with something other than a minute. Write only the five fields, as in "0 7 * * *".'
    if len(extra) > _MOST_EXTRA_FIELDS or not all(map(_FIELD.fullmatch, extra)):
        return _more_than_a_time(" ".join(extra))
    advice = ' For seconds, use every = "30s".' if extra else ""
    if extra and re.fullmatch(r"\d{4}", extra[-1]):
        advice = " There is no field for the year. For one time only, use at."
    return f"needs five fields ({', '.join(_FIELDS)}) and has {len(fields)}.{advice}"


def _more_than_a_time(rest: str) -> str:
    """Name what follows the time. It is not quoted, since a pasted command may hold a secret."""
    if rest.startswith("#"):
        return "has a comment after its time. Move that outside the quotes."
    if _ZONE_NAME.fullmatch(rest):
        return "has a time zone after its time. Set that with the timezone key."
    return "has a command after its time, as in a crontab. Keep only the time; the task goes in prompt."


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
