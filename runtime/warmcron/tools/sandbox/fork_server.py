"""The process that forks a supervisor for each sandboxed command, which spares each one Python's start.

Its standard input is a socket, on which the daemon sends four descriptors for a command: a channel, and the
three standard streams. On the channel a `Request` comes in. Back go the cause of a failure to start, or
None, and then a `Report`. All are pickled, as no sandboxed process ever holds a channel.
"""

import codecs
import os
import pickle
import signal
import socket
import time
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from pathlib import Path

import landlockpy

from warmcron.tools.sandbox import files, syscalls
from warmcron.tools.sandbox.boundary import framed
from warmcron.tools.sandbox.supervisor import Supervisor

# Looking through /etc takes longer than starting a command, and a new file is rare there.
_PRIVATE_FILES_SECONDS = 10


def main() -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that the kernel collects the supervisors
    # What is done here once, no supervisor has to do.
    codecs.lookup("idna")
    for with_signals in (False, True):
        syscalls.compiled(with_signals=with_signals)
    landlockpy.abi_version()  # the binding looks for libc on its first call
    daemon, looked_at = socket.socket(fileno=0), None
    while descriptors := socket.recv_fds(daemon, 1, 4)[1]:
        if looked_at is None or time.monotonic() - looked_at > _PRIVATE_FILES_SECONDS:
            private, looked_at = list(files.private_in("/etc")), time.monotonic()
        with suppress(OSError):  # the machine is out of processes, and the channel closes unanswered
            if os.fork() == 0:
                try:
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    daemon.close()
                    _supervise(socket.socket(fileno=descriptors[0]), descriptors[1:], private)
                finally:
                    os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)


def _supervise(channel: socket.socket, streams: Sequence[int], private: Collection[Path]) -> None:
    request = pickle.load(channel.makefile("rb"))
    try:
        with closing(Supervisor(request, private)) as supervisor:
            supervisor.start(streams)
            for descriptor in streams:
                os.close(descriptor)
            channel.sendall(framed(None))
            report = supervisor.watch(channel)
    except Exception as error:
        channel.sendall(framed(str(error)))
    else:
        channel.sendall(framed(report))


if __name__ == "__main__":
    main()
