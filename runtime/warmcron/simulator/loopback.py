"""Knows whether anything is on its way between two sockets of one event loop.

The kernel may hand loopback bytes over later than it took them, above all on a busy machine. Then a quiet
selector proves nothing, so both ends count what they send and receive.
"""

import selectors
import socket
from collections.abc import Iterable, Mapping
from typing import Any

Address = tuple[Any, ...]


class CountedSocket:
    """Stands between a transport and its socket."""

    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock
        self.descriptor: int | None = sock.fileno()
        self.peer: CountedSocket | None = None
        self.sent = 0
        self.received = 0
        self.has_hung_up = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._socket, name)

    def send(self, data: bytes) -> int:
        self.sent += (count := self._socket.send(data))
        return count

    def sendmsg(self, buffers: Iterable[bytes]) -> int:
        self.sent += (count := self._socket.sendmsg(buffers))
        return count

    def recv(self, size: int) -> bytes:
        self.received += len(data := self._socket.recv(size))
        return data

    def recv_into(self, buffer: memoryview) -> int:
        self.received += (count := self._socket.recv_into(buffer))
        return count

    def shutdown(self, how: int) -> None:
        self.has_hung_up = True
        self._socket.shutdown(how)

    def close(self) -> None:
        self.has_hung_up = True
        self.descriptor = None
        self._socket.close()


class Loopback:
    def __init__(self) -> None:
        self._open: dict[tuple[Address, Address], CountedSocket] = {}

    def count(self, sock: socket.socket) -> CountedSocket | socket.socket:
        try:
            here, there = sock.getsockname(), sock.getpeername()
        except OSError:
            return sock  # Already reset, so nothing more will pass through it.
        if sock.family not in (socket.AF_INET, socket.AF_INET6):
            return sock
        end = self._open[here, there] = CountedSocket(sock)
        if (peer := self._open.get((there, here))) and peer.peer is None:
            end.peer, peer.peer = peer, end
        return end

    def is_busy(self, watched: Mapping[Any, selectors.SelectorKey], listening: set[Address]) -> bool:
        def waits_to(event: int, end: CountedSocket) -> bool:
            key = None if end.descriptor is None else watched.get(end.descriptor)
            return key is not None and bool(key.events & event)

        self._open = {route: end for route, end in self._open.items() if end.descriptor is not None}
        for (_, there), end in self._open.items():
            if end.peer is None:
                if there in listening:
                    return True  # Connected, but not yet accepted.
            # An end that has stopped reading is waiting for something else, perhaps for time to pass.
            elif waits_to(selectors.EVENT_READ, end) and (
                end.peer.sent > end.received
                or end.peer.has_hung_up
                or waits_to(selectors.EVENT_WRITE, end.peer)
            ):
                return True
        return False
