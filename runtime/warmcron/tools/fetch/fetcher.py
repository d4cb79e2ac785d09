"""Runs calls to `fetch`. A body goes from the network to a file to a worker, so the daemon never holds it."""

from contextlib import AsyncExitStack
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from http import HTTPStatus
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import anyio

from warmcron.clock import Clock
from warmcron.errors import WarmcronError
from warmcron.tools.definitions import READ_TIMEOUT
from warmcron.tools.fetch.validators import Validators
from warmcron.tools.hosts import FetchPolicy
from warmcron.tools.limits import Slots, within
from warmcron.tools.media.job import Wanted
from warmcron.tools.python import PythonWorkers
from warmcron.tools.tool import Attachment, Output
from warmcron.tools.toolset import Toolset
lazy from warmcron.tools.fetch.download import download

_READ, _CONVERT = "warmcron.tools.fetch.document:read", "warmcron.tools.fetch.document:convert"
# Protects the temporary folder, where each download can take 50 MB until it has been read.
_MAX_DOWNLOADS = 32
# Protects memory and processors. One schedule can keep only some of the workers busy.
_SHARED_READERS = 2
_MAX_READERS = 4
# Several times what the largest sound document takes.
_READ_TIME = timedelta(seconds=30)


@dataclass(frozen=True)
class Document:
    """What a file holds after `Fetcher.save`."""

    kind: str  # "page", "text", or "feed" for its entries as JSON
    doubt: str
    validators: Validators | None


class Fetcher:
    def __init__(self, workers: PythonWorkers, clock: Clock) -> None:
        self._workers = workers
        self._clock = clock
        self._downloads = Slots(_MAX_DOWNLOADS)
        self._reader_slots = Slots(_SHARED_READERS)
        # Slots admit every schedule at once, and hundreds of schedules must not mean hundreds of workers.
        self._readers = anyio.Semaphore(_MAX_READERS)

    async def fetch(self, toolset: Toolset, arguments: dict[str, Any], timeout: timedelta) -> Output:  # noqa: ASYNC109
        """Download a URL within `timeout`, and convert it. Waiting for a turn is not timed."""
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(self._downloads.take(toolset.schedule_id))
            temporary = stack.enter_context(NamedTemporaryFile(prefix="warmcron-fetch-"))  # noqa: SIM115
            file = Path(temporary.name)
            save = partial(download, arguments["url"], toolset.fetch_policy, file)
            response = await within(self._clock, timeout, save)
            lines = [f"[Redirected to {response.url} ]"] if response.redirected else []
            if response.is_media and response.status < 300:
                attachment = Attachment(response.url, file, Wanted.of(arguments), stack.pop_all())
                return Output("".join(lines), attachments=(attachment,))
            request = {
                "file": str(file),
                "url": response.url,
                "content_type": response.content_type,
                "raw": arguments.get("raw", False),
                "find": arguments.get("find", ""),
            }
            body = await self._read(toolset, request)
        failed = response.status >= 300
        if failed or not body.text:
            status = f"{response.status} {response.reason}".strip()
            lines.append(f"{response.url} answered {status}{'' if body.text else ', with an empty body'}.")
        if failed and response.retry_after:
            lines.append(f"Retry-After: {response.retry_after}")
        return Output("\n".join(filter(None, [*lines, body.text])), failed or body.is_error)

    async def save(self, toolset: Toolset, url: str, known: Validators | None, file: Path) -> Document | None:
        """Write a source's converted document to `file`, or return None if it is not modified.

        Raises WarmcronError for an error status too.
        """
        async with self._downloads.take(toolset.schedule_id):
            save = partial(download, url, FetchPolicy(toolset.options.fetch_hosts), file, known)
            response = await within(self._clock, READ_TIMEOUT, save)
            if known and response.status == HTTPStatus.NOT_MODIFIED:
                return None
            if response.status >= 300:
                raise WarmcronError(f"It answered {f'{response.status} {response.reason}'.strip()}.")
            request = {"file": str(file), "url": response.url, "content_type": response.content_type}
            output = await self._in_worker(toolset, _CONVERT, request)
        if output.is_error:
            raise WarmcronError(f"It is too complex to convert. {output.text}")
        kind, _, remark = output.text.partition("\n")
        if kind == "refused":
            raise WarmcronError(remark)
        return Document(kind, remark, response.validators)

    async def _in_worker(self, toolset: Toolset, function: str, request: dict[str, Any]) -> Output:
        async with self._reader_slots.take(toolset.schedule_id), self._readers:
            return await self._workers.convert(function, request, _READ_TIME)

    async def _read(self, toolset: Toolset, request: dict[str, Any]) -> Output:
        output = await self._in_worker(toolset, _READ, request)
        if not output.is_error:
            outcome, _, text = output.text.partition("\n")
            return Output(text, is_error=outcome == "refused")
        advice = "" if request["raw"] else " raw=true gives its source, which find can search."
        return Output(f"{request['url']} is too complex to convert.{advice} {output.text}", is_error=True)
