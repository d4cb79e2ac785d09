"""Runs a schedule's gate, whose output can be far larger than a tool's."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import IO

import anyio
from anyio.abc import ByteReceiveStream

from warmcron.errors import WarmcronError
from warmcron.store.transaction import DIGEST_LENGTH
from warmcron.tools.capture import Capture
from warmcron.tools.processes import Launcher, ProcessSpec, ending
from warmcron.tools.toolset import Toolset

# Protects the temporary folder from a gate that prints without end.
MAX_BYTES = 100_000_000


@dataclass(frozen=True)
class GateResult:
    exit_status: int | None  # None if it did not start, timed out or was killed
    error: str  # its standard error, or why it did not finish
    digest: str = ""  # of all its standard output


async def run_gate(
    launcher: Launcher, toolset: Toolset, variables: Mapping[str, str], output: IO[bytes]
) -> GateResult:
    """Run a toolset's gate, and write its standard output to `output`."""
    stderr, hashed = Capture(), hashlib.sha256()

    async def save(stream: ByteReceiveStream) -> None:
        async for chunk in stream:
            hashed.update(chunk)
            await anyio.to_thread.run_sync(output.write, chunk)
            if output.tell() > MAX_BYTES:
                raise WarmcronError(f"It printed over {MAX_BYTES:,} bytes. Have it print only what matters.")

    env = {**toolset.variables, **variables}
    spec = ProcessSpec(toolset.gate, toolset.root, env, frozenset(toolset.gate_secrets))
    try:
        status = await launcher.run(spec, save, stderr.read)
    except ExceptionGroup as group:
        raise group.exceptions[0] from None
    said = stderr.text(beside=Capture())
    if status < 0:
        return GateResult(None, f"It {ending(status)}.\n{said}")
    return GateResult(status, said, hashed.hexdigest()[:DIGEST_LENGTH])
