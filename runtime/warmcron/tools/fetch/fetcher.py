"""Runs calls to `fetch`."""

from base64 import b64encode
from datetime import timedelta
from functools import partial
from typing import Any

from warmcron.clock import Clock
from warmcron.tools.kit import Kit
from warmcron.tools.python import Function, PythonWorkers
from warmcron.tools.slots import Slots
from warmcron.tools.timeouts import within
from warmcron.tools.tool import Output

_PAGE_TEXT = Function("warmcron.tools.fetch.readable:page_text")
_FEED_TEXT = Function("warmcron.tools.fetch.readable:feed_text")
# Each worker that parses pages holds a large library; a turn of many fetches shares these.
_MAX_PARSERS = 2


class Fetcher:
    def __init__(self, workers: PythonWorkers, clock: Clock) -> None:
        self._workers = workers
        self._clock = clock
        self._parsing = Slots(_MAX_PARSERS)

    async def fetch(self, kit: Kit, arguments: dict[str, Any], timeout: timedelta) -> Output:  # noqa: ASYNC109
        """The download and the conversion each have `timeout`. Waiting for a turn counts toward neither."""
        from warmcron.tools.fetch.download import download

        page = await within(self._clock, timeout, partial(download, arguments["url"], kit.fetch_policy))
        if not page.media_type.endswith(("html", "xml")):
            return Output(page.body.decode(page.charset or "utf-8", errors="replace"))
        document = {"url": page.url, "body_base64": b64encode(page.body).decode(), "charset": page.charset}
        convert = partial(
            self._workers.call, _PAGE_TEXT if "html" in page.media_type else _FEED_TEXT, document
        )
        async with self._parsing.take(kit.schedule_id):
            return await within(self._clock, timeout, convert)
