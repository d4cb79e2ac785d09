"""Starting tool processes with a minimal environment, and making sure that they end."""

import os
import signal
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

import anyio
from anyio.abc import ByteReceiveStream, Process

from warmcron.config.secrets import ANTHROPIC_KEYS
from warmcron.config.variables import not_set
from warmcron.errors import WarmcronError
from warmcron.tools import watchdog
from warmcron.tools.capture import Capture
from warmcron.tools.output import GATHER_BYTES
from warmcron.tools.tool import Output

_INHERITED = ("HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "TMPDIR", "TZ", "USER")
# Lets a program remove its lock files after SIGTERM, yet keeps a timeout close to its stated length.
_GRACE_SECONDS = 0.5

Reader = Callable[[ByteReceiveStream | None], Coroutine[Any, Any, None]]


@dataclass(frozen=True)
class Exit:
    status: int  # negative for a signal
    stdout: str
    stderr: str

    def output(self) -> Output:
        if self.status == 0:
            return Output(f"{self.stdout}\n[stderr]\n{self.stderr}" if self.stderr else self.stdout)
        stdout = f"\n[stdout]\n{self.stdout}" if self.stdout else ""
        return Output(f"The command {ending(self.status)}.\n{self.stderr}{stdout}", is_error=True)


def ending(status: int) -> str:
    return f"was killed by signal {-status}" if status < 0 else f"ended with exit status {status}"


class Launcher:
    """Starts each process in a group of its own, which ends with the call or else with the daemon."""

    def __init__(self, environment: Callable[[], Mapping[str, str]]) -> None:
        self._environment = environment
        self._watchdog: Process | None = None
        self._telling = anyio.Lock()

    def possible_secrets(self) -> list[str]:
        """Every value of the daemon's environment, since only the config knows which are secret."""
        return list(self._environment().values())

    def variables(
        self, secrets: Iterable[str] = (), plain: Mapping[str, str] | None = None
    ) -> dict[str, str]:
        """The whole environment of a tool that is given these secrets and plain variables."""
        environment = self._environment()
        variables = {name: environment[name] for name in _INHERITED if name in environment}
        variables.update(plain or {})
        for name in sorted(set(secrets).difference(ANTHROPIC_KEYS)):  # even if it asks for them
            if not environment.get(name):
                raise WarmcronError(f"A secret is missing: {not_set(name)}")
            variables[name] = environment[name]
        return variables

    async def run(
        self,
        argv: Sequence[str],
        folder: Path,
        secrets: Iterable[str] = (),
        plain: Mapping[str, str] | None = None,
    ) -> Exit:
        stdout, stderr = Capture(), Capture()
        status = await self.wait_for(argv, folder, self.variables(secrets, plain), stdout.read, stderr.read)
        return Exit(status, stdout.text(beside=stderr), stderr.text(beside=stdout))

    async def wait_for(
        self, argv: Sequence[str], folder: Path, variables: Mapping[str, str], stdout: Reader, stderr: Reader
    ) -> int:
        """Run a process to its end while the readers take its output, and return its exit status."""
        async with self.start(argv, folder, variables) as process, anyio.create_task_group() as readers:
            readers.start_soon(stdout, process.stdout)
            readers.start_soon(stderr, process.stderr)
            status = await outlast(process)
            # A process that has left the group could hold the pipes open for good.
            readers.cancel_scope.deadline = anyio.current_time() + 2 * _GRACE_SECONDS
        return status

    @asynccontextmanager
    async def start(
        self,
        argv: Sequence[str],
        folder: Path,
        variables: Mapping[str, str],
        *,
        stdin: int = DEVNULL,
        stderr: int = PIPE,
    ) -> AsyncIterator[Process]:
        await self._start_watchdog()
        with anyio.CancelScope(shield=True):
            try:
                process = await anyio.open_process(
                    argv, cwd=folder, env=variables, stdin=stdin, stderr=stderr, start_new_session=True
                )
            except (OSError, ValueError) as error:
                raise WarmcronError(f"Cannot start {argv[0]}: {error}.") from error
            await self._tell_watchdog(process.pid)
        try:
            yield process
        finally:
            with anyio.CancelScope(shield=True):
                await _end_group(process.pid)
                await self._tell_watchdog(-process.pid)
                with anyio.move_on_after(_GRACE_SECONDS):
                    await process.wait()
                # Closing waits for the process, and one that has changed its user is beyond our signals.
                if process.returncode is not None:
                    await process.aclose()

    async def aclose(self) -> None:
        if self._watchdog:
            with anyio.CancelScope(shield=True):
                await self._watchdog.aclose()

    async def _start_watchdog(self) -> None:
        async with self._telling:
            if self._watchdog is None:
                self._watchdog = await anyio.open_process(
                    [sys.executable, "-I", "-S", watchdog.__file__],
                    env=self.variables(),
                    stdout=DEVNULL,
                    stderr=DEVNULL,
                    start_new_session=True,
                )

    async def _tell_watchdog(self, group: int) -> None:
        assert self._watchdog
        assert self._watchdog.stdin
        async with self._telling:
            # Tools still work, and still end with their calls, if someone has killed the watchdog.
            with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, OSError):
                await self._watchdog.stdin.send(b"%d\n" % group)


async def gather(stream: ByteReceiveStream | None, kept: bytearray) -> None:
    """Read to the end, so that the writer never blocks, and keep only the start."""
    assert stream
    async for chunk in stream:
        kept += chunk[: GATHER_BYTES - len(kept)]


async def outlast(process: Process) -> int:
    """Wait for a process, then end what it left in the background, which would hold its pipes open."""
    status = await process.wait()
    await _end_group(process.pid)
    return status


async def _end_group(group: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        for number in (signal.SIGTERM, signal.SIGKILL):
            os.killpg(group, number)
            # Bounded, because a dead process stays in its group until its parent collects it.
            with anyio.move_on_after(_GRACE_SECONDS):
                while True:
                    await anyio.sleep(0.005)
                    os.killpg(group, 0)
