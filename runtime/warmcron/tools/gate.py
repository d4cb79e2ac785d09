"""Runs a gate or a source's command, whose output can be far larger than a tool's."""

from dataclasses import dataclass
from typing import IO

import anyio
from anyio.abc import ByteReceiveStream

from warmcron.errors import WarmcronError
from warmcron.tools.capture import Capture
from warmcron.tools.processes import Launcher, ProcessSpec, ending

# Protects the temporary folder from a command that prints without end.
MAX_BYTES = 100_000_000


@dataclass(frozen=True)
class GateResult:
    exit_status: int | None  # None if it did not start, timed out or was killed
    error: str  # its standard error, or why it did not finish


async def run_into(launcher: Launcher, spec: ProcessSpec, output: IO[bytes]) -> GateResult:
    """Run a command, and write its standard output to `output`."""
    stderr = Capture()

    async def save(stream: ByteReceiveStream) -> None:
        async for chunk in stream:
            await anyio.to_thread.run_sync(output.write, chunk)
            if output.tell() > MAX_BYTES:
                raise WarmcronError(f"It printed over {MAX_BYTES:,} bytes. Have it print only what matters.")

    status = (await launcher.run(spec, save, stderr.read)).status
    said = stderr.text(beside=Capture())
    if status < 0:
        return GateResult(None, f"It {ending(status)}.\n{said}")
    return GateResult(status, said)
