"""A tool as a session freezes it, and what a call to one returns."""

from base64 import b64decode
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from datetime import timedelta
from enum import StrEnum
from pathlib import Path
from typing import Any

from warmcron.tools.media.job import Wanted


class Kind(StrEnum):
    LOCAL = "local"  # the toolbox runs it
    DEVICE = "device"  # answered from outside
    SERVER = "server"  # the provider runs it
    RUNTIME = "runtime"  # the agent loop answers it from the journal


@dataclass(frozen=True)
class Tool:
    name: str
    definition: dict[str, Any]  # its entry in the request's tools array
    kind: Kind = Kind.LOCAL
    approval: bool = False
    idempotent: bool = False
    read_only: bool = False
    timeout: timedelta = timedelta(minutes=5)
    own_keys: dict[str, str] = field(default_factory=dict)  # its own name for each input that was renamed
    instructions: str = ""  # of its MCP server; only the first of the server's tools carries them
    left_out: str = ""  # why it is not offered to the model, if it is not

    def masked(self, mask: Callable[[str], str]) -> Tool:
        """Mask the words that a server has put in this tool for the system text."""
        return replace(self, instructions=mask(self.instructions), left_out=mask(self.left_out))


@dataclass(frozen=True)
class Attachment:
    """An image or a PDF as a tool returns it, before it is converted for a model."""

    name: str
    source: Path | bytes = field(repr=False)
    wanted: Wanted | None = None  # None if the tool has no way to ask for other pages
    resources: AsyncExitStack = field(default_factory=AsyncExitStack, compare=False)  # that keep its file
    identity: tuple[int, int] | None = None  # of a file that could be swapped after its path was checked


def numbered(files: Iterable[str]) -> tuple[Attachment, ...]:
    """The attachments for files in Base64, named as a result's text refers to them."""
    return tuple(Attachment(f"File {number}", b64decode(each)) for number, each in enumerate(files, 1))


@dataclass(frozen=True)
class Output:
    text: str
    is_error: bool = False
    attachments: tuple[Attachment, ...] = ()

    def held(self) -> AsyncExitStack:
        """The context in which the attachments can be read. Whoever gets any must enter it, to free them."""
        stack = AsyncExitStack()
        for each in self.attachments:
            stack.push_async_exit(each.resources)
        return stack
