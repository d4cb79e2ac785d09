"""Reads a schedule's sources side by side, through the code of the tools, and finds what is new in each."""

import re
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO

import anyio
from msgspec import structs

from warmcron.config.files import absolute
from warmcron.config.sources import Source
from warmcron.errors import WarmcronError
from warmcron.sources import backlog, diff, feeds, files, logs
from warmcron.sources.news import Form, Found, News
from warmcron.sources.seen import Seen
from warmcron.sources.text_filter import TextFilter, compiled
from warmcron.tools.checks import input_problem
from warmcron.tools.files.text_file import shown
from warmcron.tools.output import is_capped
from warmcron.tools.tool import Kind, Tool
from warmcron.tools.toolbox import NO_OUTPUT, Toolbox, explained
from warmcron.tools.toolset import Toolset

# For one run. They protect the machine's processes and open files, and the daemon's share of a processor.
_AT_ONCE = 32
_THREADS = 2
_ERROR_CHARS = 500
# These exit with 1 to say that they found nothing.
_SEARCHERS = re.compile(r"[efpz]?grep|rg")


@dataclass(frozen=True)
class Reading:
    """One source as it was read for one run."""

    key: str
    name: str
    news: News
    # Each is an encoded `Seen`, or None where that is no different from the one before.
    now: bytes | None
    once_reported: bytes | None
    shows_all: bool = False
    failure: str = ""
    was_failing: bool = False  # when a run last reported

    @property
    def is_new(self) -> bool:
        """Whether the model has anything to hear, which includes that the source broke or works again."""
        return self.news.is_new or bool(self.failure) != self.was_failing


def reading_of(key: str, name: str, earlier: Seen, found: Found, failure: str = "") -> Reading:
    """Work out what must be stored. A source with nothing to report moves on at once."""
    after = structs.replace(found.seen, failing=bool(failure))
    reading = Reading(key, name, found.news, None, None, failure=failure, was_failing=earlier.failing)
    now = (
        structs.replace(found.until_reported or earlier, failing=earlier.failing) if reading.is_new else after
    )
    return replace(
        reading,
        now=None if now == earlier else now.encoded(),
        once_reported=None if after == now else after.encoded(),
    )


class Reader:
    """Reads the sources of one occurrence. It stores nothing."""

    def __init__(
        self, toolbox: Toolbox, toolset: Toolset, mask: Callable[[str], str], variables: Mapping[str, str]
    ) -> None:
        own_mask = toolbox.masker(toolset)
        self.mask: Callable[[str], str] = lambda text: mask(own_mask(text))
        self._toolbox, self._toolset, self._variables = toolbox, toolset, variables
        self._slots, self._threads = anyio.Semaphore(_AT_ONCE), anyio.CapacityLimiter(_THREADS)

    async def read_all(self, stored: Mapping[str, bytes]) -> list[Reading]:
        """Read every source, and compare it with its stored state. A failure comes back as a reading."""
        readings: dict[str, Reading] = {}

        async def read(source: Source) -> None:
            async with self._slots:
                readings[source.key] = await self._read(source, stored.get(source.key))

        async with anyio.create_task_group() as group:
            for source in self._toolset.sources:
                group.start_soon(read, source)
        return [readings[source.key] for source in self._toolset.sources]

    async def _read(self, source: Source, stored: bytes | None) -> Reading:
        earlier, failure = await self._in_thread(Seen.decoded, stored), ""
        try:
            with NamedTemporaryFile(prefix="warmcron-source-") as file:
                found = await self._news(source, earlier, file)
        except Exception as error:
            found = backlog.unreported(earlier)
            cause = (
                f"{error.strerror}." if isinstance(error, OSError) and error.strerror else explained(error)
            )
            failure = _shortened(shown(self.mask(cause)).strip())  # a status line need not be UTF-8
        reading = await self._in_thread(
            reading_of, source.key, self.mask(source.name), earlier, found, failure
        )
        return replace(reading, shows_all=source.show == "all" and not failure)

    async def _news(self, source: Source, earlier: Seen, file: IO[bytes]) -> Found:
        """Find a source's news, with `file` to hold its content."""
        text_filter, shows_all = TextFilter(self.mask, compiled(source.match)), source.show == "all"
        in_text = partial(diff.new_text, file, earlier, text_filter, shows_all)
        if source.path:
            path, opener = absolute(source.path, self._toolset.root), partial(files.opened, self._toolset)
            if await self._in_thread(files.is_log, source, path, earlier):
                return await self._stream(
                    partial(logs.new_lines, path, opener), earlier, text_filter, shows_all
                )
            await self._in_thread(files.copy, path, opener, file)
            return await self._in_thread(in_text)
        if not source.url:
            remark = await (self._call(source, file) if source.tool else self._run(source, file))
            return _with_note(await self._in_thread(in_text), remark)

        # All of a document can be shown only if it is sent again.
        known = None if shows_all else earlier.validators
        document = await self._toolbox.fetch_source(self._toolset, source.url, known, Path(file.name))
        if document is None:
            return backlog.unreported(earlier)
        if document.kind == "feed":
            found = await self._stream(partial(feeds.new_entries, file), earlier, text_filter, shows_all)
        elif earlier.entries is not None:
            raise WarmcronError("It was a feed, and now answers with something else, such as an error page.")
        else:
            found = await self._in_thread(in_text, Form.PAGE if document.kind == "page" else Form.TEXT)
        with_validators = partial(structs.replace, validators=document.validators)
        until_reported = found.until_reported and with_validators(found.until_reported)
        return _with_note(Found(found.news, with_validators(found.seen), until_reported), document.doubt)

    async def _stream(
        self, read: Callable[..., Found], earlier: Seen, text_filter: TextFilter, shows_all: bool
    ) -> Found:
        """Read a feed or a log. All of it is what a first reading finds, and any news that has left it."""
        found = await self._in_thread(read, earlier, text_filter)
        if not shows_all:
            return found
        whole = (await self._in_thread(read, Seen(), text_filter, "")).news
        listed = set(whole.items)
        if gone := tuple(item for item in found.news.items if item not in listed):
            summary = f"{whole.summary}, and {len(gone):,} that it no longer has"
            whole = replace(whole, items=gone + whole.items, summary=summary)
        notes = tuple(dict.fromkeys(found.news.notes + whole.notes))
        return replace(found, news=replace(whole, is_new=found.news.is_new, notes=notes))

    async def _run(self, source: Source, output: IO[bytes]) -> str:
        """Run a command into `output`, and return a note on what else it said."""
        done = await self._toolbox.run_source(self._toolset, source, self._variables, output)
        said = self.mask(done.error).strip()
        if done.exit_status is None:
            raise WarmcronError(f"The command did not finish. {said}")
        found_nothing = (
            done.exit_status == 1 and not said and _SEARCHERS.fullmatch(Path(source.command[0]).name)
        )
        if done.exit_status and not found_nothing:
            raise WarmcronError(f"The command exited with {done.exit_status}. {said}")
        return said and f"It also wrote to standard error: {_shortened(said)}"

    async def _call(self, source: Source, output: IO[bytes]) -> str:
        assert source.tool
        toolset = self._toolset.for_source(source.tool)
        (tool,) = await self._toolbox.describe(toolset)
        if problem := tool_problem(tool) or input_problem(tool, source.input):
            raise WarmcronError(problem.removesuffix(" Correct it and call again."))
        result = await self._toolbox.call(toolset, tool, source.input)
        await result.held().aclose()
        if result.is_error:
            raise WarmcronError(result.text)
        if any(isinstance(each.source, Path) for each in result.attachments):
            raise WarmcronError("It gives an image or a PDF, and a source can compare only text.")
        if is_capped(result.text):
            raise WarmcronError("Its result is over a megabyte, so a change in it could go unnoticed.")
        text = "" if result.text == NO_OUTPUT else result.text
        for each in result.attachments:
            if isinstance(each.source, bytes):  # so that a new picture is news
                text += f"\n[{each.name} has the checksum {zlib.crc32(each.source):08x}.]"
        await self._in_thread(output.write, text.encode())
        return "Its images and PDFs are left out: a source compares only text." if result.attachments else ""

    async def _in_thread[T](self, work: Callable[..., T], *arguments: object) -> T:
        return await anyio.to_thread.run_sync(work, *arguments, limiter=self._threads, abandon_on_cancel=True)


def tool_problem(tool: Tool) -> str | None:
    """Why a source may not call this tool. Nobody is asked first, and a crash has the call made again."""
    if tool.left_out:
        return f"The tool {tool.name} is left out: {tool.left_out}."
    if tool.kind is not Kind.LOCAL or tool.approval:
        return f"The tool {tool.name} waits for a person or runs at the provider, so no source can call it."
    if not tool.read_only:
        return f"The tool {tool.name} is not marked read-only, so no source can call it."
    return None


def _with_note(found: Found, note: str) -> Found:
    return replace(found, news=replace(found.news, notes=(*found.news.notes, note))) if note else found


def _shortened(text: str) -> str:
    """Both ends of a masked error, since a program gives its cause first and a traceback last."""
    half = _ERROR_CHARS // 2
    return text if len(text) <= _ERROR_CHARS else f"{text[:half]} ... {text[-half:]}"
