"""The keys of a source: something that the daemon reads for a schedule before the model is called."""

import hashlib
import json
import shlex
from pathlib import Path
from textwrap import shorten
from typing import Annotated, Any, Literal, Self, get_args
from urllib.parse import unquote

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from pydantic_core import to_jsonable_python

from warmcron.config.values import (
    Command,
    Phrase,
    Section,
    Switch,
    Template,
    VariableNames,
    matching,
    one_of,
)

# Each costs a row of the journal, and perhaps a paragraph of the first message.
MAX_SOURCES = 500
_NAME_CHARS = 200

Show = Literal["new", "all"]
Url = Annotated[
    Template,
    matching(
        r"(?i)(https?://|file://|\$?\{).+",
        'must be a URL, such as "https://example.org/feed.xml" or, for a file, "file://logs/app.log". '
        'A command is written { command = ["git", "log"] }.',
    ),
]


class Source(Section):
    """A feed, a page, a file, a command or a call to a read-only tool."""

    url: Url | None = Field(None, description="A feed or a page, or a file as file://PATH.")
    command: Command = Field((), description="A command whose output is read.")
    tool: Phrase | None = Field(None, description="A read-only tool to call.")
    # A stored definition is JSON, which has no dates.
    input: Annotated[dict[str, Any], AfterValidator(to_jsonable_python)] = Field(
        default_factory=dict, description="The tool's input."
    )
    secrets: VariableNames = Field((), description="Environment variables that the command receives.")
    show: Annotated[Show, one_of(get_args(Show))] = Field(
        "new", description="Whether the model is shown only what is new, or all of it."
    )
    match: str | None = Field(
        None, description="A regular expression. Only the lines, or a feed's entries, that match it count."
    )
    log: Switch | None = Field(None, description="Whether the file is a log. Unset, its name decides.")

    @model_validator(mode="after")
    def _keys_fit(self) -> Self:
        if sum(map(bool, (self.url, self.command, self.tool))) != 1:
            raise ValueError("needs exactly one of url, command or tool.")
        for key, fits, owner in (
            ("input", self.tool or not self.input, "a tool"),
            ("secrets", self.command or not self.secrets, "a command"),
            ("log", self.path or self.log is None, "a file"),
        ):
            if not fits:
                raise ValueError(f"takes {key} only if it is {owner}.")
        return self

    @property
    def path(self) -> Path | None:
        """The file that it names, as written."""
        scheme, _, rest = (self.url or "").partition("://")
        return Path(unquote(rest)) if scheme.lower() == "file" else None

    @property
    def name(self) -> str:
        """What the model and the operator know it by."""
        call = f"{self.tool} {json.dumps(self.input, ensure_ascii=False)}" if self.input else self.tool
        return self.url or shorten(call or shlex.join(self.command), _NAME_CHARS, placeholder=" ...")

    @property
    def key(self) -> str:
        """Its identity in the journal. Any edit gives another, so an edited source starts afresh."""
        keys = json.dumps(self.model_dump(exclude_defaults=True), sort_keys=True)
        return hashlib.sha256(keys.encode()).hexdigest()[:16]


def from_url(value: object) -> object:
    return {"url": value} if isinstance(value, str) else value


def listed(value: object) -> object:
    return [value] if isinstance(value, str | dict) else value


def _few(sources: object) -> object:
    if isinstance(sources, list | tuple) and len(sources) > MAX_SOURCES:
        raise ValueError(f"lists {len(sources):,} sources, and the limit is {MAX_SOURCES}.")
    return sources


def _distinct(sources: tuple[Source, ...]) -> tuple[Source, ...]:
    first: dict[str, int] = {}
    for at, source in enumerate(sources):
        if (earlier := first.setdefault(source.key, at)) != at:
            raise ValueError(f"sources[{at}] repeats sources[{earlier}]. Keep one.")
    return sources


Sources = Annotated[
    tuple[Annotated[Source, BeforeValidator(from_url)], ...],
    BeforeValidator(listed),
    BeforeValidator(_few),
    AfterValidator(_distinct),
]
