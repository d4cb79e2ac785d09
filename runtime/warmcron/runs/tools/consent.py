"""What a call will do, as text that a person can consent to: nothing in it is hidden or out of order."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

lazy import regex

_RIGHT_TO_LEFT = r"[\p{bc=R}\p{bc=AL}\p{bc=AN}]"
_PIECES = (
    r"(?V1)(?P<hidden>[[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]--[ \t\n]]+)"
    rf"|(?P<reversed>{_RIGHT_TO_LEFT}[{_RIGHT_TO_LEFT}\p{{bc=NSM}}--\p{{Default_Ignorable_Code_Point}}]*)"
)


class Look(StrEnum):
    """How a piece of text would appear if it were shown as it is."""

    PLAIN = "plain"
    HIDDEN = "hidden"  # not at all, or as something else
    REVERSED = "reversed"  # from right to left, and so it can swap places with its neighbours


@dataclass(frozen=True)
class Part:
    """A call's command, or one value of its input."""

    label: str
    text: str
    is_code: bool  # the order of its words decides what it does

    @property
    def pieces(self) -> list[list[tuple[Look, str]]]:
        """Each of its lines in pieces, with the hidden characters written as escapes."""
        return [
            [(look, _escaped(text) if look is Look.HIDDEN else text) for look, text in _split(line)]
            for line in self.text.split("\n")
        ]

    @property
    def lines(self) -> list[str]:
        """Its lines as plain text. That cannot keep right-to-left words in place, so code has escapes."""
        return visible(self.text, keep_order=self.is_code).split("\n")


def parts_of(
    tool: str, given: Mapping[str, Any], defaults: Mapping[str, Any], command: Sequence[str]
) -> list[Part]:
    """The command that a call runs, if it has one, and each value that it passes. Mask these first."""
    line = shlex.join(command)
    parts = [Part("Command", line, is_code=True)] if command else []
    for values, note in ((given, ""), (defaults, " (the default)")):
        for name, value in values.items():
            label = f"{visible(name, keep_order=True)}{note}".replace("\n", r"\n")
            if not isinstance(value, str) or not value.strip():
                parts.append(Part(label, json.dumps(value, indent=2, ensure_ascii=False), is_code=True))
            elif "\n" not in value or value not in line:  # a script need not be read twice
                parts.append(Part(label, value, is_code=tool == "shell"))
    return parts


def visible(text: str, *, keep_order: bool = False) -> str:
    """The text with its hidden characters as escapes, and with `keep_order` its right-to-left ones too."""
    escapes = (Look.HIDDEN, Look.REVERSED) if keep_order else (Look.HIDDEN,)
    return "".join(_escaped(piece) if look in escapes else piece for look, piece in _split(text))


def _split(text: str) -> Iterator[tuple[Look, str]]:
    end = 0
    for found in regex.finditer(_PIECES, text):
        yield Look.PLAIN, text[end : found.start()]
        yield Look(str(found.lastgroup)), found[0]
        end = found.end()
    yield Look.PLAIN, text[end:]


def _escaped(text: str) -> str:
    return ascii(text)[1:-1]
