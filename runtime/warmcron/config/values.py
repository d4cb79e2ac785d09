"""Field types that accept values as people type them.

An error here never quotes a value that could be a secret.
"""

import re
from collections.abc import Iterable
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    ValidationInfo,
)

from warmcron.config.durations import LONGEST, format_duration, parse_duration
from warmcron.config.files import absolute
from warmcron.config.location import as_path
from warmcron.config.problems import quoted, suggest
from warmcron.config.variables import REFERENCE, VARIABLE
from warmcron.config.zones import zone_name

# Keeps sums of amounts within the store's integers.
MAX_DOLLARS = 1_000_000
MAX_DECIMAL_PLACES = 12
# About a quarter of the largest context window, and paid for on every call.
MAX_TEXT_CHARACTERS = 1_000_000

_AMOUNT = re.compile(r"(?:us\$|usd|\$)? ?(-?[\d_,]*\.?\d+(?:e[+-]?\d{1,3})?) ?(?:usd|\$|dollars?)?")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")


class Section(BaseModel):
    """A table of a config file. Unknown keys are errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


class Conflict(ValueError):
    """Keys of one table that do not fit together.

    Such rules sit in the validator of the last field that they read, and not in a model validator,
    which pydantic skips when any field is wrong. `key` is the one to blame; empty means the table.
    """

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(cause)
        self.key = key


def exactly_one(keys: tuple[str, ...], last: object, info: ValidationInfo, example: str) -> None:
    """Require exactly one of the keys, from the last one's validator. An invalid key counts as given."""
    values = {**info.data, keys[-1]: last}
    given = [key for key in keys if values.get(key, True)]
    choices = f"{', '.join(keys[:-1])} or {keys[-1]}"
    if not given:
        raise Conflict("", f"needs one of {choices}, as in {example}.")
    if len(given) > 1:
        raise Conflict(given[-1], f"cannot be set together with {given[0]}. Keep only one of {choices}.")


def off_means(meaning: object) -> BeforeValidator:
    def convert(value: object) -> object:
        is_off = value is False or (isinstance(value, str) and value.strip().lower() in ("off", "false"))
        return meaning if is_off else value

    return BeforeValidator(convert)


def choice(value: object, choices: Iterable[str], otherwise: str = "") -> str:
    """The choice that a word spells, in any letter case and with any separator."""
    words = list(choices)
    word = re.sub(r"[\s-]+", "_", str(value).strip().lower())
    if word not in words:
        raise ValueError(f"must be one of {', '.join(map(quoted, words))}{otherwise}.{suggest(word, words)}")
    return word


def one_of(choices: Iterable[str]) -> BeforeValidator:
    return BeforeValidator(lambda value: value if value is None else choice(value, choices))


def between(shortest: timedelta, longest: timedelta = LONGEST) -> AfterValidator:
    def check(duration: timedelta) -> timedelta:
        if duration < shortest:
            raise ValueError(f"must be at least {format_duration(shortest)}.")
        if duration > longest:
            raise ValueError(f"must be at most {format_duration(longest)}.")
        return duration

    return AfterValidator(check)


def matching(pattern: str, cause: str) -> AfterValidator:
    compiled = re.compile(pattern)

    def check(text: str) -> str:
        if not compiled.fullmatch(text):
            raise ValueError(cause)
        return text

    return AfterValidator(check)


def _trimmed(value: object) -> object:
    return value.strip() if isinstance(value, str) else value


def _count(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a whole number.")
    if isinstance(value, str) and _THOUSANDS.fullmatch(value.strip()):
        return value.replace(",", "")
    return value


def _dollars(value: object) -> Decimal:
    # A float's text is the shortest that names it, which is the number as it was typed.
    text = " ".join(str(value).lower().split())
    match = _AMOUNT.fullmatch(text) if len(text) < 100 else None
    if not match:
        raise ValueError('must be an amount of US dollars, such as 5, 0.25 or "$5".')
    digits = match[1]
    if "," in digits and not (_THOUSANDS.fullmatch(digits) and ("." in digits or text.startswith("$"))):
        raise ValueError("has a comma that could mark decimals or thousands. Write it like 1500 or 1.50.")
    amount = Decimal(digits.replace(",", "").replace("_", ""))
    if not 0 <= amount <= MAX_DOLLARS:
        raise ValueError(f"must be between 0 and {MAX_DOLLARS:,} dollars.")
    if amount != round(amount, MAX_DECIMAL_PLACES):
        raise ValueError(f"has more than {MAX_DECIMAL_PLACES} decimal places.")
    return amount


def _from_root(path: Path, info: ValidationInfo) -> Path:
    """Resolve a path against the config's folder, which the loader passes as the validation context."""
    return absolute(path, info.context) if isinstance(info.context, Path) else path


def _listed(value: object) -> object:
    if isinstance(value, str):
        return [value] if value.strip() else []
    return value


def _argv(value: object) -> object:
    if isinstance(value, str):
        raise ValueError(
            'must be a list, since no shell splits it: ["du", "-sh", "my folder"]. '
            'For a pipeline, write ["sh", "-c", "..."].'
        )
    return value


def _runnable(argv: tuple[str, ...]) -> tuple[str, ...]:
    if argv and not argv[0].strip():
        raise ValueError("must start with the program to run.")
    if any("\0" in argument for argument in argv):
        raise ValueError("holds a NUL character, which no program can be given.")
    return argv


def _whole_references(text: str) -> str:
    if "${" in REFERENCE.sub("", text):
        raise ValueError(
            "has a broken reference. Write ${NAME}, with only letters, digits and _ in the name."
        )
    return text


def _text(text: str) -> str:
    if len(text) > MAX_TEXT_CHARACTERS:
        raise ValueError(f"is longer than the limit of {MAX_TEXT_CHARACTERS:,} characters.")
    if "\0" in text:
        raise ValueError("holds NUL characters. Save it as UTF-8 text.")
    return text


Trimmed = BeforeValidator(_trimmed)
OneOrMany = BeforeValidator(_listed)

Duration = Annotated[
    timedelta,
    BeforeValidator(parse_duration),
    between(timedelta(0)),
    PlainSerializer(format_duration, when_used="json"),
]
Timeout = Annotated[Duration, between(timedelta(milliseconds=1))]
Dollars = Annotated[Decimal, BeforeValidator(_dollars)]
Count = Annotated[int, BeforeValidator(_count)]
Switch = Annotated[bool, Trimmed]
Text = Annotated[str, AfterValidator(_text)]
Zone = Annotated[str, AfterValidator(zone_name)]
Location = Annotated[Path, BeforeValidator(lambda value: str(as_path(value))), AfterValidator(_from_root)]
Locations = Annotated[tuple[Location, ...], OneOrMany]
Command = Annotated[tuple[str, ...], BeforeValidator(_argv), AfterValidator(_runnable)]
Phrase = Annotated[str, Trimmed, matching(r".+", "must be one line of text, not blank.")]
Phrases = Annotated[tuple[Phrase, ...], OneOrMany]
ModelName = Annotated[str, Trimmed, matching(r"\S{1,256}", "must be a model's id, with no spaces.")]
# ${NAME} stays unexpanded, so that no secret is stored.
Template = Annotated[Phrase, AfterValidator(_whole_references)]
Targets = Annotated[tuple[Template, ...], OneOrMany, off_means(())]
VariableName = Annotated[
    str,
    Trimmed,
    matching(VARIABLE, "must be the bare name of an environment variable, such as GITHUB_TOKEN."),
]
VariableNames = Annotated[tuple[VariableName, ...], OneOrMany]
