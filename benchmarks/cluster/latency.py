"""A loopback proxy, in a process of its own, that adds latency to each round trip to the database."""

import multiprocessing
import socket
import statistics
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from select import select  # epoll would round each delay up to a whole millisecond
from urllib.parse import urlsplit

import psycopg

_SAMPLES = 500


@contextmanager
def delayed(url: str, seconds: float) -> Iterator[str]:
    """Yield a URL of the same database, through which every answer arrives `seconds` late."""
    port = urlsplit(url).port
    with socket.create_server(("127.0.0.1", 0)) as listener:
        proxy = multiprocessing.get_context("spawn").Process(target=_relay, args=(listener, port, seconds))
        proxy.start()
        try:
            yield url.replace(f":{port}/", f":{listener.getsockname()[1]}/")
        finally:
            proxy.kill()
            proxy.join()


def round_trip_ms(url: str) -> float:
    """Measure the median time of an empty statement."""
    times = []
    with psycopg.connect(url, autocommit=True) as connection:
        for _ in range(_SAMPLES):
            start = time.perf_counter()
            connection.execute("")
            times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def _relay(listener: socket.socket, port: int, seconds: float) -> None:
    """Pass requests on at once, and each packet of an answer `seconds` after its own arrival."""
    peers: dict[socket.socket, tuple[socket.socket, bool]] = {}  # with whether packets to it are delayed
    in_transit: deque[tuple[float, socket.socket, bytes]] = deque()
    while True:
        wait = max(0, in_transit[0][0] - time.monotonic()) if in_transit else None
        for source in select([listener, *peers], [], [], wait)[0]:
            if source is listener:
                client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                peers |= {client: (server, False), server: (client, True)}
                continue
            packet, (target, is_delayed) = b"", peers[source]
            with suppress(ConnectionError):
                packet = source.recv(65536)
            if is_delayed:
                in_transit.append((time.monotonic() + seconds, target, packet))
            else:
                _send(target, packet)
            if not packet:
                del peers[source]
        while in_transit and in_transit[0][0] <= time.monotonic():
            _send(*in_transit.popleft()[1:])


def _send(target: socket.socket, packet: bytes) -> None:
    """Send a packet, or for an empty one the end of the stream."""
    with suppress(OSError):
        if packet:
            target.sendall(packet)
        else:
            target.shutdown(socket.SHUT_WR)
