"""The daemon's side of the sandbox: it has a process started, and holds that process's streams."""

import os
import pickle
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from io import FileIO
from subprocess import DEVNULL
from typing import Any, NoReturn

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream, Process, UNIXSocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from warmcron.errors import WarmcronError
from warmcron.tools.sandbox.boundary import Report, Request

FORK_SERVER = (sys.executable, "-P", "-m", "warmcron.tools.sandbox.fork_server")
# A supervisor goes on clearing up after this, but a cancelled run waits for it no longer.
_ENDING_SECONDS = 5


class _Pipe(ByteReceiveStream, ByteSendStream):
    """Our end of a pipe. A socket would not do, since a program cannot open one as /dev/stdout."""

    def __init__(self, file: FileIO) -> None:
        os.set_blocking(file.fileno(), False)
        self._file = file

    async def receive(self, max_bytes: int = 65536) -> bytes:
        await anyio.wait_readable(self._file)
        if chunk := self._file.read(max_bytes):
            return chunk
        raise anyio.EndOfStream

    async def send(self, item: bytes) -> None:
        rest = memoryview(item)
        while rest:
            await anyio.wait_writable(self._file)
            rest = rest[self._file.write(rest) or 0 :]

    async def aclose(self) -> None:
        self._file.close()


class SandboxedProcess(Process):
    """A process under a supervisor. Once it has been waited for, nothing that it started is left."""

    def __init__(self, channel: UNIXSocketStream, stdin: _Pipe | None, stdout: _Pipe, stderr: _Pipe) -> None:
        self.report: Report | None = None
        self._streams = stdin, stdout, stderr
        self._channel = channel
        self._messages = BufferedByteReceiveStream(channel)

    @property
    def stdin(self) -> _Pipe | None:
        return self._streams[0]

    @property
    def stdout(self) -> _Pipe:
        return self._streams[1]

    @property
    def stderr(self) -> _Pipe:
        return self._streams[2]

    @property
    def returncode(self) -> int | None:
        return self.report.status if self.report else None

    async def wait(self) -> int:
        if self.report is None:
            message = await self.receive()
            if not isinstance(message, Report):
                raise WarmcronError(f"It was stopped: {message}.")
            self.report = message
        return self.report.status

    def _only_by_closing(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError("Only its supervisor knows and signals a sandboxed process. Close it.")

    terminate = kill = send_signal = _only_by_closing
    pid = property(_only_by_closing)

    async def receive(self) -> Any:
        """The supervisor's next message."""
        try:
            size = int.from_bytes(await self._messages.receive_exactly(4))
            with anyio.CancelScope(shield=True):  # it was sent in one piece with its length
                return pickle.loads(await self._messages.receive_exactly(size))
        except anyio.IncompleteRead, anyio.BrokenResourceError:
            return "the sandbox's supervisor has gone"

    async def aclose(self) -> None:
        with anyio.move_on_after(_ENDING_SECONDS, shield=True), suppress(OSError):
            await self._channel.send_eof()
            while isinstance(await self.receive(), Report | None):  # until the supervisor hangs up
                pass


class ForkServer:
    """Starts the fork server when it is first needed, and again if it has died."""

    def __init__(self) -> None:
        self._process: Process | None = None
        self._socket: socket.socket | None = None
        self._turn = anyio.Lock(fast_acquire=True)

    @asynccontextmanager
    async def start(self, request: Request, *, with_stdin: bool) -> AsyncIterator[SandboxedProcess]:
        """Start a process in its sandbox, and end all that is in there on leaving."""
        with ExitStack() as ours:
            with ExitStack() as theirs:
                channel, far_end = socket.socketpair()
                ours.enter_context(channel)
                passed, pipes = [theirs.enter_context(far_end).fileno()], []
                for we_write in (True, False, False):
                    reader, writer = map(FileIO, os.pipe(), "rw", strict=True)
                    pipes.append(_Pipe(ours.enter_context(writer if we_write else reader)))
                    passed.append(theirs.enter_context(reader if we_write else writer).fileno())
                if not with_stdin:
                    await pipes[0].aclose()
                    passed[1] = theirs.enter_context(FileIO(os.devnull)).fileno()
                await self._hand_over(passed)
            async with await UNIXSocketStream.from_socket(channel) as stream:
                process = SandboxedProcess(stream, pipes[0] if with_stdin else None, *pipes[1:])
                try:
                    with suppress(anyio.BrokenResourceError):  # the answer says so
                        await stream.send(pickle.dumps(request))
                    if cause := await process.receive():
                        raise WarmcronError(f"Cannot start {request.argv[0]}: {cause}.")
                    yield process
                finally:
                    await process.aclose()

    async def aclose(self) -> None:
        if self._process and self._socket:
            self._socket.close()
            with anyio.CancelScope(shield=True):
                await self._process.aclose()

    async def _hand_over(self, descriptors: list[int]) -> None:
        async with self._turn:
            if self._process is None or self._process.returncode is not None:
                await self.aclose()
                self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
                with theirs, anyio.CancelScope(shield=True):
                    self._process = await anyio.open_process(
                        FORK_SERVER,
                        env={
                            name: os.environ[name] for name in ("PYTHONPATH", "TMPDIR") if name in os.environ
                        },
                        stdin=theirs.fileno(),
                        stdout=DEVNULL,
                        stderr=None,
                        start_new_session=True,
                    )
            assert self._socket
            await anyio.wait_writable(self._socket)
            socket.send_fds(self._socket, [b"."], descriptors)
