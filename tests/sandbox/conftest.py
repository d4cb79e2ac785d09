import os
import sys
import tempfile
from pathlib import Path

import pytest

from tests.sandbox.support import Box
from warmcron.tools.sandbox import client, kernel

NOBODY = 65534
# It imports first, since the test's own Python may lie where that user cannot read.
AS_NOBODY = f"""
import array, encodings.idna, os
from warmcron.tools.sandbox import fork_server, syscalls
os.setgroups([]), os.setgid({NOBODY}), os.setuid({NOBODY})
syscalls.libc.prctl(4, 1, 0, 0, 0)  # PR_SET_DUMPABLE, as a process has it that was started as that user
fork_server.main()
"""


@pytest.fixture(autouse=True)
def enforceable():
    if obstacle := kernel.obstacle():
        pytest.skip(f"this machine cannot enforce a sandbox: {obstacle}")


@pytest.fixture
def folder():
    """A box whose toolbox is not open. Unlike `tmp_path`, its folder can be reached by any user."""
    with tempfile.TemporaryDirectory() as name:
        top = Path(name).resolve()
        top.chmod(0o755)
        yield Box(top)


@pytest.fixture
async def box(folder):
    async with folder.toolbox:
        yield folder


@pytest.fixture(params=["this kernel", "ABI 4", "unprivileged", "unprivileged on ABI 5"])
async def any_box(request, box, monkeypatch):
    """A box with the rights of this kernel or an older one, as the test's user or one without privileges."""
    if "ABI" in request.param:
        forced = min(int(request.param[-1]), kernel.abi())
        monkeypatch.setattr(kernel, "abi", lambda: forced)
    if "unprivileged" in request.param and os.geteuid() == 0:
        monkeypatch.setattr(client, "FORK_SERVER", (sys.executable, "-c", AS_NOBODY))
        box.user = NOBODY
        box.environment["PATH"] = "/usr/local/bin:/usr/bin:/bin"
    return box
