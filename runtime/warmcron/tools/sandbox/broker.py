"""Answers the system calls that the filter sends on: for sockets, for files' modes and for other processes.

Where a call has a pointer, the broker copies what it points to, judges the copy and makes the call itself.
The caller therefore gains nothing by changing it meanwhile.
"""

import errno
import os
import re
import select
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from pathlib import Path

from warmcron.tools.sandbox import descendants
from warmcron.tools.sandbox.boundary import is_within
from warmcron.tools.sandbox.loopback import Loopback
from warmcron.tools.sandbox.syscalls import SIGNALLING, TUNING, Call, checked, libc

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW = -100, 0x100
_PATH_MAX = 4096
_SOCKADDR_MAX = 128
_PROC_SELF = re.compile(rb"^/proc/(thread-)?self/")
_SOCKET_FLAGS = socket.SOCK_NONBLOCK | socket.SOCK_CLOEXEC
# What the first argument of each is when the second names a process.
_ONE_PROCESS = {"setpriority": os.PRIO_PROCESS, "ioprio_set": 1}


class Broker:
    def __init__(
        self, listener: int, writable: tuple[Path, ...], temporary: Path, loopback: Loopback
    ) -> None:
        self.is_ending = False
        self._listener = listener
        self._writable = writable
        self._temporary = temporary
        self._loopback = loopback

    def serve(self) -> None:
        """Answer calls until the sandbox ends. After that, none can leave its group to dodge a kill."""
        events = select.poll()
        events.register(self._listener, select.POLLIN)
        while events.poll()[0][1] != select.POLLHUP and not self.is_ending:
            with suppress(OSError):  # the caller was interrupted or killed
                call = Call.receive(self._listener)
                try:
                    self._answer(call)
                except OSError as error:
                    call.answer(error.errno or errno.ETIMEDOUT)
                except ValueError, OverflowError, struct.error:
                    call.answer(errno.EINVAL)

    def _answer(self, call: Call) -> None:
        if call.name == "socket":
            self._socket(call)
        elif call.name == "connect":
            self._connect(call)
        elif call.name in ("setsid", "setpgid"):
            call.proceed()
        elif call.name in (*SIGNALLING, *TUNING, *_ONE_PROCESS):
            _require_own_process(call)
            call.proceed()
        else:
            self._change_file(call)
            call.answer()

    def _socket(self, call: Call) -> None:
        family, flags, protocol = call.integer(0), call.integer(1), call.integer(2)
        kind = flags & ~_SOCKET_FLAGS
        if family == socket.AF_UNIX and kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):
            call.proceed()
        elif family in (socket.AF_INET, socket.AF_INET6) and kind == socket.SOCK_STREAM:
            if protocol not in (0, socket.IPPROTO_TCP):
                raise OSError(errno.EPROTONOSUPPORT, "only TCP")
            with self._loopback.new_socket(family) as made:
                made.setblocking(not flags & socket.SOCK_NONBLOCK)
                call.answer_with(made.fileno(), flags)
        else:
            raise OSError(errno.EACCES, "only streams")

    def _connect(self, call: Call) -> None:
        """Connect a socket of our own, and put it in the place of the caller's."""
        theirs, address = call.integer(0), call.memory(1, min(call.arguments[2], _SOCKADDR_MAX))
        facts = Path(f"/proc/{call.thread}/fdinfo/{theirs}").read_text().split()
        flags = int(facts[facts.index("flags:") + 1], 8)
        with self._connected(call, address) as made:
            made.setblocking(not flags & os.O_NONBLOCK)
            call.replace(theirs, made.fileno(), flags)
        call.answer()

    def _connected(self, call: Call, address: bytes) -> socket.socket:
        family, port = int.from_bytes(address[:2], sys.byteorder), int.from_bytes(address[2:4])
        if family == socket.AF_INET:
            return self._loopback.connect(ip_address(address[4:8]), port)
        if family == socket.AF_INET6:
            return self._loopback.connect(ip_address(address[8:24]), port)
        if family != socket.AF_UNIX or not (path := address[2:].partition(b"\0")[0]):
            raise OSError(errno.EACCES, "an abstract socket could be anyone's")
        # In any other folder, the socket could be that of a server outside.
        with _file_in((self._temporary,), call, _AT_FDCWD, path) as target:
            return self._loopback.connect_unix(target)

    def _change_file(self, call: Call) -> None:
        """Change a file's mode, owner or times, which Landlock would allow on any file of the user's."""
        name = call.name
        if name in ("fchmod", "fchown"):
            start, path, at = call.integer(0), b"", 1
        elif name in ("chmod", "chown", "lchown"):
            start, path, at = _AT_FDCWD, _text(call, 0), 1
        else:
            start, path, at = call.integer(0), _text(call, 1), 2
        flags = {"lchown": _AT_SYMLINK_NOFOLLOW, "fchownat": call.integer(4), "utimensat": call.integer(3)}
        follow = not flags.get(name, 0) & _AT_SYMLINK_NOFOLLOW
        with _file_in(self._writable, call, start, path, follow=follow) as target:
            if "chmod" in name:
                Path(target).chmod(call.integer(at) & 0o7777)
            elif "chown" in name:
                os.chown(target, call.integer(at), call.integer(at + 1))
            else:
                size = struct.calcsize("4l")
                times = call.memory(at, size).ljust(size, b"\0") if call.arguments[at] else None
                checked(libc.utimensat(_AT_FDCWD, target.encode(), times, 0))


@contextmanager
def _file_in(
    folders: tuple[Path, ...], call: Call, start: int, path: bytes, *, follow: bool = True
) -> Iterator[str]:
    """A name that stays with the file that the caller means. Raises unless it is in one of the folders."""
    process = b"/proc/%d/" % call.thread
    if not path.startswith(b"/"):
        base = process + (b"cwd" if start == _AT_FDCWD else b"fd/%d" % start)
        path, follow = (base + b"/" + path, follow) if path else (base, True)
    path = _PROC_SELF.sub(process, path)
    descriptor = os.open(path, os.O_PATH | (0 if follow else os.O_NOFOLLOW))
    try:
        if not is_within(os.readlink(name := f"/proc/self/fd/{descriptor}"), folders):  # noqa: PTH115
            raise OSError(errno.EACCES, "outside the sandbox")
        yield name
    finally:
        os.close(descriptor)


def _text(call: Call, index: int) -> bytes:
    return call.memory(index, _PATH_MAX).partition(b"\0")[0] if call.arguments[index] else b""


def _require_own_process(call: Call) -> None:
    """Raise unless the call is aimed at the caller, or at a process or a group inside the sandbox."""
    if call.name in _ONE_PROCESS:
        target = call.integer(1) if call.integer(0) == _ONE_PROCESS[call.name] else -1
    else:
        target = call.integer(0)
    if target < -1 and call.name == "kill":
        if -target not in descendants.groups():
            raise OSError(errno.ESRCH, "no such group here")
    elif target < 0 or (target and not descendants.includes(target)):
        raise OSError(errno.EPERM, "outside the sandbox")
