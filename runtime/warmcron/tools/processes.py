"""Starts every process of a schedule from its spec, and makes sure that it ends."""

import os
import signal
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

import anyio
from anyio.abc import ByteReceiveStream, Process

from warmcron import proxies
from warmcron.config.secrets import MODEL_KEYS
from warmcron.config.variables import not_set
from warmcron.errors import WarmcronError
from warmcron.tools import watchdog
from warmcron.tools.sandbox import kernel
from warmcron.tools.sandbox.boundary import Boundary, Report, Request
from warmcron.tools.sandbox.client import ForkServer, SandboxedProcess

_USUAL = ("HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "TMPDIR", "TZ", "USER")
# A proxy that opens TLS signs with an authority of its own, which each of these names to some programs.
_AUTHORITIES = (
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
)
_INHERITED = (*_USUAL, *_AUTHORITIES, "NODE_USE_ENV_PROXY")
_OWN_IN_A_SANDBOX = ("HOME", "TMPDIR", *proxies.VARIABLES, "NODE_USE_ENV_PROXY")
# Lets a program remove its lock files after SIGTERM, yet keeps a timeout close to its stated length.
_GRACE_SECONDS = 0.5
_POLL_SECONDS = 0.005

Reader = Callable[[ByteReceiveStream], Coroutine[Any, Any, None]]


@dataclass(frozen=True)
class ProcessSpec:
    """A process to start: its command line, and the policy that says what it is given."""

    argv: tuple[str, ...]
    folder: Path
    env: Mapping[str, str] = field(default_factory=dict, hash=False)  # variables with plain values
    secrets: frozenset[str] = frozenset()  # the names of the daemon's variables that it receives
    boundary: Boundary | None = None  # of its sandbox
    stdin: bytes = field(default=b"", repr=False)  # for a process that `run` starts outside a sandbox


class Launcher:
    """Starts each process in a group of its own, which ends with the call or else with the daemon."""

    def __init__(self, environment: Callable[[], Mapping[str, str]]) -> None:
        self._environment = environment
        self._watchdog: Process | None = None
        self._telling = anyio.Lock()
        self._fork_server = ForkServer()

    def possible_secrets(self) -> list[str]:
        """Every value of the daemon's environment, since only the config knows which are secret."""
        return list(self._environment().values())

    def environment_of(self, spec: ProcessSpec) -> dict[str, str]:
        """The whole environment that a process would get now. Raises WarmcronError for a missing secret."""
        environment = self._environment()
        replaced = _OWN_IN_A_SANDBOX if spec.boundary else ()
        variables = {name: value for name, value in self._inherited().items() if name not in replaced}
        variables |= spec.env
        for name in sorted(spec.secrets.difference(MODEL_KEYS)):  # even if it asks for them
            if not environment.get(name):
                raise WarmcronError(f"A secret is missing: {not_set(name)}")
            variables[name] = environment[name]
        return variables

    async def run(self, spec: ProcessSpec, stdout: Reader, stderr: Reader) -> Report:
        """Run a process to its end while the readers take its output."""
        try:
            async with (
                self.start(spec, stdin=PIPE if spec.stdin else DEVNULL) as process,
                anyio.create_task_group() as readers,
            ):
                if spec.stdin:
                    readers.start_soon(_feed, process, spec.stdin)
                assert process.stdout
                assert process.stderr
                readers.start_soon(stdout, process.stdout)
                readers.start_soon(stderr, process.stderr)
                status = await wait_for_group(process)
                # A process that has left the group could hold the pipes open for good.
                readers.cancel_scope.deadline = anyio.current_time() + 2 * _GRACE_SECONDS
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        return (process.report if isinstance(process, SandboxedProcess) else None) or Report(status)

    def start(
        self, spec: ProcessSpec, *, stdin: int = DEVNULL, stderr: int = PIPE
    ) -> AbstractAsyncContextManager[Process]:
        """Start a process, and end all of it on leaving. This is the one place that applies a policy."""
        env = self.environment_of(spec)
        if spec.boundary is None:
            return self._start_in_group(spec, env, stdin, stderr)
        if obstacle := kernel.obstacle():
            raise WarmcronError(f"This machine cannot enforce a sandbox: {obstacle}.")
        trusted = [Path(path).resolve() for name in _AUTHORITIES if (path := self._environment().get(name))]
        boundary = replace(spec.boundary, programs=(*spec.boundary.programs, *trusted))
        request = Request(spec.argv, spec.folder, env, boundary, kernel.abi(), dict(proxies.configured()))
        return self._fork_server.start(request, with_stdin=stdin == PIPE)

    @asynccontextmanager
    async def _start_in_group(
        self, spec: ProcessSpec, env: Mapping[str, str], stdin: int, stderr: int
    ) -> AsyncIterator[Process]:
        await self._start_watchdog()
        with anyio.CancelScope(shield=True):
            try:
                process = await anyio.open_process(
                    spec.argv, cwd=spec.folder, env=env, stdin=stdin, stderr=stderr, start_new_session=True
                )
            except (OSError, ValueError) as error:
                raise WarmcronError(f"Cannot start {spec.argv[0]}: {error}.") from error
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
        await self._fork_server.aclose()
        if self._watchdog:
            with anyio.CancelScope(shield=True):
                await self._watchdog.aclose()

    def _inherited(self) -> dict[str, str]:
        environment = self._environment()
        inherited = {name: environment[name] for name in _INHERITED if name in environment}
        return inherited | proxies.in_both_cases(environment)

    async def _start_watchdog(self) -> None:
        async with self._telling:
            if self._watchdog is None:
                self._watchdog = await anyio.open_process(
                    [sys.executable, "-I", "-S", watchdog.__file__],
                    env=self._inherited(),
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


async def _feed(process: Process, data: bytes) -> None:
    assert process.stdin
    with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, OSError):  # it need not read it all
        await process.stdin.send(data)
        await process.stdin.aclose()


def ending(status: int) -> str:
    """How a process ended, worded to follow its name."""
    return f"was killed by signal {-status}" if status < 0 else f"ended with exit status {status}"


async def wait_for_group(process: Process) -> int:
    """Wait for a process, then end what it left in the background, which would hold its pipes open."""
    status = await process.wait()
    if not isinstance(process, SandboxedProcess):  # whose supervisor has done so
        await _end_group(process.pid)
    return status


async def _end_group(group: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        for number in (signal.SIGTERM, signal.SIGKILL):
            os.killpg(group, number)
            with anyio.move_on_after(_GRACE_SECONDS):
                await anyio.sleep(_POLL_SECONDS)
                while _is_running(group):  # noqa: ASYNC110
                    await anyio.sleep(_POLL_SECONDS)


def _is_running(group: int) -> bool:
    """Whether a process group has a live member. Raises ProcessLookupError if it has none at all.

    A dead process stays in its group until it is collected, which a container's init may do late or never.
    Only Linux's /proc tells it from a live one.
    """
    os.killpg(group, 0)
    states = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it has just ended
            if os.getpgid(int(folder.name)) == group:
                states.append((folder / "stat").read_bytes().rpartition(b")")[2].split()[0])
    return set(states) != {b"Z"}
