"""An event loop whose time jumps to the next timer whenever nothing real is left to wait for."""

import asyncio
import math
import selectors
import socket
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta, tzinfo
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import anyio
import anyio.to_thread

from warmcron.clock import Clock
from warmcron.simulator.loopback import Address, Loopback

_Ready = list[tuple[selectors.SelectorKey, int]]

# Every poll costs a turn of the loop, and nothing outside the loop can need noticing sooner.
_POLL_SECONDS = 30.0
# Real work wakes the selector when it ends. This only bounds the wait for an end that does not.
_LOOK_AGAIN_SECONDS = 0.05
# asyncio's own nanosecond is lost in a float after some months, and a due timer would then never fire.
_TIMER_RESOLUTION_SECONDS = 1e-7


class _Selector(selectors.DefaultSelector):
    def __init__(self, idle: Callable[[float], _Ready]) -> None:
        super().__init__()
        self._idle = idle

    def select(self, timeout: float | None = None) -> _Ready:
        if timeout is None or timeout <= 0:
            return self.wait(timeout)
        return self.wait(0) or self._idle(timeout)

    def wait(self, real_seconds: float | None) -> _Ready:
        return super().select(real_seconds)


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._seconds = 0.0
        self._holds = 0
        self._children: list[asyncio.SubprocessTransport] = []
        self._servers: dict[Address, asyncio.Server] = {}
        self._loopback = Loopback()
        self._waiter = _Selector(self._idle)
        super().__init__(self._waiter)
        self._clock_resolution = _TIMER_RESOLUTION_SECONDS

    def time(self) -> float:
        return self._seconds

    def _idle(self, until_timer: float) -> _Ready:
        self._children = [child for child in self._children if child.get_returncode() is None]
        if self._children:
            # Time passes at its real pace, so that a child can both finish and be timed out.
            began = time.monotonic()
            ready = self._waiter.wait(until_timer)
            self._seconds += min(time.monotonic() - began, until_timer)
            return ready
        if self._holds or self._is_sending():
            return self._waiter.wait(_LOOK_AGAIN_SECONDS)
        self._seconds = max(self._seconds + until_timer, math.nextafter(self._seconds, math.inf))
        return []

    def _is_sending(self) -> bool:
        listening = {address for address, server in self._servers.items() if server.is_serving()}
        return self._loopback.is_busy(self._waiter.get_map(), listening)

    def _hold_until[T](self, work: asyncio.Future[T]) -> asyncio.Future[T]:
        def release(_: object) -> None:
            self._holds -= 1

        self._holds += 1
        work.add_done_callback(release)
        return work

    @contextmanager
    def holding(self) -> Iterator[None]:
        done = self._hold_until(self.create_future())
        try:
            yield
        finally:
            done.set_result(None)

    def run_in_executor(self, *args: Any, **kwargs: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        return self._hold_until(super().run_in_executor(*args, **kwargs))

    async def shutdown_default_executor(self, *args: Any, **kwargs: Any) -> None:
        with self.holding():
            await super().shutdown_default_executor(*args, **kwargs)

    async def sock_connect(self, sock: socket.socket, address: Any) -> None:
        with self.holding():
            await super().sock_connect(sock, address)

    async def create_server(self, *args: Any, **kwargs: Any) -> asyncio.Server:
        server: asyncio.Server = await super().create_server(*args, **kwargs)
        self._servers |= {sock.getsockname(): server for sock in server.sockets}
        return server

    # These two are where asyncio makes every transport, whichever public call asked for it.

    def _make_socket_transport(self, sock: socket.socket, *args: Any, **kwargs: Any) -> Any:
        return super()._make_socket_transport(self._loopback.count(sock), *args, **kwargs)  # type: ignore[misc]

    async def _make_subprocess_transport(self, *args: Any, **kwargs: Any) -> Any:
        with self.holding():
            child = await super()._make_subprocess_transport(*args, **kwargs)  # type: ignore[misc]
        self._children.append(child)
        return child


class VirtualTime:
    def __init__(self, monotonic: Callable[[], float], start: datetime) -> None:
        self._monotonic = monotonic
        self._start = start.astimezone(UTC)
        self.clock = Clock(now=self._now, poll_seconds=_POLL_SECONDS)

    def step(self, delta: timedelta) -> None:
        """Move the wall clock and leave the timers, as a suspend or a clock change does."""
        self._start += delta

    def _now(self) -> datetime:
        return self._start + timedelta(seconds=self._monotonic())


def run_in_virtual_time[T](main: Callable[[VirtualTime], Awaitable[T]], *, start: datetime) -> T:
    if start.utcoffset() is None:
        raise ValueError(f"Virtual time cannot start at {start}, which has no time zone. Give it one.")
    loop = _Loop()
    virtual = VirtualTime(loop.time, start)
    in_thread = anyio.to_thread.run_sync

    async def in_thread_holding(*args: Any, **kwargs: Any) -> Any:
        with loop.holding():
            return await in_thread(*args, **kwargs)

    with (
        libraries_following(virtual.clock),
        patch("anyio.to_thread.run_sync", in_thread_holding),
        # On real time, aiohttp would look at its idle connections all through each simulated night.
        patch("aiohttp.connector.monotonic", loop.time),
        # On real time, the SDKs would reuse a connection that has been idle for simulated hours.
        patch("httpcore2._async.http11.time", SimpleNamespace(monotonic=loop.time)),
    ):
        return anyio.run(main, virtual, backend_options={"loop_factory": lambda: loop})


@contextmanager
def libraries_following(clock: Clock) -> Iterator[None]:
    """APScheduler takes no clock, and asks `datetime` itself."""

    class VirtualDatetime(datetime):
        @classmethod
        def now(cls, tz: tzinfo | None = None) -> datetime:  # type: ignore[override]
            return clock.now().astimezone(tz)

    with (
        patch("apscheduler.schedulers.base.datetime", VirtualDatetime),
        patch("apscheduler.executors.base.datetime", VirtualDatetime),
    ):
        yield
