"""The daemon's log on standard output. Whoever reads it, or fails to, cannot hold up a run."""

import os
import queue
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

import structlog

from warmcron.cli.event_lines import event_line
from warmcron.cli.screen import Screen
from warmcron.store.records import Event
from warmcron.views.events import record

_BACKLOG = 20_000  # lines kept for a stalled reader; the journal has the rest
_DRAIN_SECONDS = 2  # how long such a reader can delay the daemon's exit


@contextmanager
def event_log(as_json: bool) -> Iterator[Callable[[Event], None]]:
    """Yield the function that prints an event: as readable text on a terminal, and otherwise as JSON."""
    if sys.stdout is None:  # it was closed before the program started
        yield lambda event: None
        return
    screen = Screen()

    def readable(_logger: object, _level: str, fields: Mapping[str, Any]) -> str:
        return screen.rendered(*event_line(fields))

    sink = _ThreadedLogger()
    renderer = structlog.processors.JSONRenderer() if as_json or not sys.stdout.isatty() else readable
    logger = structlog.wrap_logger(sink, [renderer], wrapper_class=structlog.BoundLogger)

    def announce(event: Event) -> None:
        if lines := sink.take_dropped():
            note = Event(
                timestamp=datetime.now(UTC), level="warning", event="log.dropped", fields={"lines": lines}
            )
            logger.bind(**record(note)).msg()
        logger.bind(**record(event)).msg()

    try:
        yield announce
    finally:
        sink.close()


class _ThreadedLogger:
    """A structlog logger that leaves the writing to a thread."""

    def __init__(self) -> None:
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._dropped = 0
        self._thread = threading.Thread(target=self._write, daemon=True)
        self._thread.start()

    def msg(self, line: str) -> None:
        if self._lines.qsize() < _BACKLOG:
            self._lines.put(line)
        else:
            self._dropped += 1

    def take_dropped(self) -> int:
        """How many lines were lost, once there is room to say so."""
        if self._lines.qsize() > _BACKLOG // 2:
            return 0
        dropped, self._dropped = self._dropped, 0
        return dropped

    def close(self) -> None:
        self._lines.put(None)
        self._thread.join(_DRAIN_SECONDS)

    def _write(self) -> None:
        # Not through sys.stdout, whose lock a stalled write would still hold when the interpreter exits.
        for line in iter(self._lines.get, None):
            data = f"{line}\n".encode(sys.stdout.encoding, "backslashreplace")
            with suppress(OSError):
                while data:
                    data = data[os.write(sys.stdout.fileno(), data) :]
