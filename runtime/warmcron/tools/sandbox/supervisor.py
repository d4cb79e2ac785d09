"""The process that starts one sandboxed command, serves it, holds it to its limits and clears up after it.

It stays outside the boundary, where the command can neither signal it nor read it.
"""

import os
import resource
import select
import signal
import socket
import struct
import subprocess
import tempfile
import threading
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from warmcron.tools.removal import remove_tree
from warmcron.tools.sandbox import descendants, files, syscalls
from warmcron.tools.sandbox.boundary import MAX_PROCESSES, Report, Request
from warmcron.tools.sandbox.broker import Broker
from warmcron.tools.sandbox.kernel import SIGNAL_SCOPE_ABI
from warmcron.tools.sandbox.loopback import Loopback
from warmcron.tools.sandbox.proxy import Proxy
from warmcron.tools.sandbox.syscalls import checked, libc

_CHECK_SECONDS = 0.05  # between two looks at the limits
# Lets a program remove its lock files after SIGTERM.
_GRACE_SECONDS = 0.5
_POLL_SECONDS = 0.002
# Bounds a burst between two looks. The kernel counts all of the user's threads, and does not hold root to it.
_MORE_THREADS = 8 * MAX_PROCESSES
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_CAPABILITY_VERSION = 0x20080522


class Supervisor:
    def __init__(self, request: Request, private: Collection[Path]) -> None:
        # Without capabilities, root is a user like any other. What the broker does is done as that user too.
        checked(libc.capset(struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24)))
        checked(libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
        self._request = request
        self._private = private
        self._loopback = Loopback()
        self._status: int | None = None
        self._temporary = Path(tempfile.mkdtemp(prefix="warmcron-")).resolve()
        self._boundary = replace(request.boundary, write=(*request.boundary.write, self._temporary))

    def start(self, streams: Sequence[int]) -> None:
        """Start the command on these standard streams. Raises OSError if it or its boundary cannot be had."""
        request = self._request
        proxy = Proxy(self._boundary.hosts, self._loopback, request.proxies)
        own = {"HOME": str(self._temporary), "TMPDIR": str(self._temporary), **proxy.variables}
        if os.geteuid() == 0:  # tar would take it that root can give files away, and fail
            own["TAR_OPTIONS"] = "--no-same-owner"
        ours, theirs = socket.socketpair()
        with ours, theirs:
            try:
                self._process = subprocess.Popen(
                    request.argv,
                    cwd=request.folder,
                    env=own | request.env,
                    stdin=streams[0],
                    stdout=streams[1],
                    stderr=streams[2],
                    start_new_session=True,
                    preexec_fn=lambda: self._confine(theirs),  # this process has no other thread yet
                )
            except subprocess.SubprocessError:
                raise OSError(f"the sandbox cannot be set up: {ours.recv(1000).decode()}") from None
            _, (listener,), *_ = socket.recv_fds(ours, 1, 1)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])  # in every thread, so that `watch` gets it
        self._broker = Broker(listener, self._boundary.write, self._temporary, self._loopback)
        for serve in (self._broker.serve, proxy.serve):
            threading.Thread(target=serve, daemon=True).start()

    def watch(self, daemon: socket.socket) -> Report:
        """Wait until the command ends, passes a limit, or the daemon hangs up. Then end all that is left."""
        exceeded = ""
        while self._is_running() and not exceeded and not select.select([daemon], [], [], 0)[0]:
            signal.sigtimedwait([signal.SIGCHLD], _CHECK_SECONDS)
            exceeded = self._exceeded() if self._is_running() else ""
        if not exceeded and self._reap():
            descendants.signal_all(signal.SIGTERM)
            until = time.monotonic() + _GRACE_SECONDS
            while self._reap() and time.monotonic() < until:
                time.sleep(_POLL_SECONDS)
        self._broker.is_ending = True
        self._kill()
        assert self._status is not None
        return Report(self._status, exceeded, tuple(self._loopback.refused))

    def close(self) -> None:
        self._kill()
        with suppress(OSError):
            remove_tree(self._temporary)

    def _confine(self, supervisor: socket.socket) -> None:
        """Runs in the command's process, just before its program does."""
        try:
            checked(libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0))
            Path("/proc/self/oom_score_adj").write_bytes(b"1000")  # the first to go if the machine runs short
            threads = int(Path("/proc/loadavg").read_bytes().split()[3].partition(b"/")[2])
            _lower(resource.RLIMIT_NPROC, threads + _MORE_THREADS)
            _lower(resource.RLIMIT_CORE, 0)
            program = syscalls.compiled(with_signals=self._request.abi < SIGNAL_SCOPE_ABI)
            files.restrict(self._boundary, self._private, self._request.abi)
            socket.send_fds(supervisor, [b"."], [syscalls.install(program)])
        except Exception as error:
            supervisor.send(str(error).encode(errors="replace"))
            raise

    def _is_running(self) -> bool:
        return self._reap() and self._status is None

    def _exceeded(self) -> str:
        found = descendants.pids()
        if len(found) > MAX_PROCESSES:
            return f"{MAX_PROCESSES} processes"
        megabytes = self._boundary.memory_mb
        return f"{megabytes:,} MB of memory" if descendants.use_more_than(found, megabytes) else ""

    def _kill(self) -> None:
        while self._reap():
            descendants.signal_all(signal.SIGKILL)
            time.sleep(_POLL_SECONDS)

    def _reap(self) -> bool:
        """Collect the processes that have ended, and return whether any is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._process.pid and self._status is None:
                    self._status = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True


def _lower(kind: int, limit: int) -> None:
    present = resource.getrlimit(kind)[0]
    if present != resource.RLIM_INFINITY:
        limit = min(limit, present)
    resource.setrlimit(kind, (limit, limit))
