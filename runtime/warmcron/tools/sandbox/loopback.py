"""The network as a sandbox has it: its proxy, and the servers that it runs itself."""

import errno
import os
import socket
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address
from itertools import islice, takewhile
from pathlib import Path

# A connection on loopback is made at once, unless its server has stopped accepting.
_CONNECT_SECONDS = 5
_LISTENING = "0A"
_MAX_REFUSALS = 10


class Loopback:
    """Makes every TCP socket of one sandbox, and so knows which of the machine's listeners are its own."""

    def __init__(self) -> None:
        self.refused: list[str] = []
        self._inodes: set[int] = set()
        self.proxy = self.new_socket(socket.AF_INET)
        self.proxy.bind(("127.0.0.1", 0))
        self.proxy.listen()
        self.proxy_port: int = self.proxy.getsockname()[1]

    def new_socket(self, family: int) -> socket.socket:
        """A TCP socket that no other machine can reach, even if it listens on every address."""
        made = socket.socket(family)
        made.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")  # only a capability can undo this
        self._inodes.add(os.fstat(made.fileno()).st_ino)
        return made

    def connect(self, address: IPv4Address | IPv6Address, port: int) -> socket.socket:
        """Connect to the proxy or to a server of the sandbox's own. Raises OSError for anything else."""
        is_proxy = port == self.proxy_port and str(address).removeprefix("::ffff:") == "127.0.0.1"
        if not is_proxy:
            is_local = address.is_loopback or address.is_unspecified
            if not (is_local and self.serves(port)):
                if is_local and not _listeners(port):
                    raise OSError(errno.ECONNREFUSED, "nothing listens there")
                self.refuse(f"a direct connection to {address} port {port}")
                raise OSError(errno.EACCES, "outside the sandbox")
        made = self.new_socket(socket.AF_INET if address.version == 4 else socket.AF_INET6)
        # The options of the socket that this one replaces are lost, and this is the one that clients set.
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return _connected(made, (str(address), port))

    def connect_unix(self, path: str) -> socket.socket:
        return _connected(socket.socket(socket.AF_UNIX), path)

    def serves(self, port: int) -> bool:
        """Whether the sandbox listens on a port, and nobody else does."""
        listeners = _listeners(port) if port != self.proxy_port else set()
        return bool(listeners) and listeners <= self._inodes

    def refuse(self, what: str) -> None:
        """Keep a refusal for the model, whose program may not have said what it tried."""
        if what not in self.refused and len(self.refused) < _MAX_REFUSALS:
            self.refused.append(what)


def _connected(made: socket.socket, address: str | tuple[str, int]) -> socket.socket:
    try:
        made.settimeout(_CONNECT_SECONDS)
        made.connect(address)
    except OSError:
        made.close()
        raise
    return made


def _listeners(port: int) -> set[int]:
    """The inodes of the machine's sockets that listen on a TCP port."""
    inodes: set[int] = set()
    for name in ("tcp", "tcp6"):
        with suppress(FileNotFoundError), Path("/proc/self/net", name).open() as table:
            # The kernel lists them ahead of the connections, of which there can be very many.
            rows = takewhile(lambda row: row[3] == _LISTENING, map(str.split, islice(table, 1, None)))
            inodes.update(int(row[9]) for row in rows if row[1].endswith(f":{port:04X}"))
    return inodes
