"""The real `warmcron` process, in a folder of its own, against the simulator on real time."""

import json
import os
import pty
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tests.support.prefixes import check_prefixes
from warmcron.simulator.script import Say, finish, turns
from warmcron.simulator.server import Simulator
from warmcron.store.sqlite import DATABASE_FILE
from warmcron.store.store import Store

KEY = "dummy-key-for-tests"
PROGRAM = (sys.executable, "-m", "warmcron")
PATIENCE = 180  # seconds; only a hang takes this long


@dataclass(frozen=True)
class Result:
    status: int
    out: str
    err: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]


class Running:
    """A process in the background. Its output goes to files, so that it never stalls on a pipe."""

    def __init__(self, process, out, err):
        self.process, self._out, self._err = process, out, err

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        return self._err.read_text()

    def events(self, name=None):
        whole_lines = self.out.split("\n")[:-1]
        return [each for each in map(json.loads, whole_lines) if name in (None, each["event"])]

    def wait(self):
        return Result(self.process.wait(PATIENCE), self.out, self.err)

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.wait()


class Command:
    """Call it with a command's arguments. `environ` holds nothing of this machine's but its PATH."""

    def __init__(self, root, sim, base_url):
        self.root, self.sim = Path(root), sim
        self.environ = {
            "ANTHROPIC_API_KEY": KEY,
            "ANTHROPIC_BASE_URL": base_url,
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.defpath]),
            "HOME": str(root),
            "WARMCRON_SECRETS_DIR": "off",
            "TZ": "UTC",
            "LANG": "C.UTF-8",
        }
        self.prefix_unchecked_because = None  # a reason turns `check_prefixes` off
        self._started = []

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(textwrap.dedent(text))

    def configure(self, toml=""):
        self.write("config.toml", toml)

    def schedule(self, toml="", name="job", when='cron = "0 0 29 2 *"'):
        """By default it is due only on leap days, so that a daemon leaves it alone."""
        self.write(f"schedules/{name}.toml", f'{when}\nprompt = "Do the {name}."\n{textwrap.dedent(toml)}')

    def script(self, *replies):
        self.sim.model = turns(*replies)

    def __call__(self, *arguments, status=0, **environ):
        """Run it to its end. `status` is the exit status that it must have, or None for any."""
        process = self.popen(arguments, environ, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        out, err = process.communicate(timeout=PATIENCE)
        result = Result(process.returncode, out.decode(), err.decode())
        assert "Traceback" not in result.err, result.err
        assert status in (None, result.status), result
        return result

    def json(self, *arguments, **options):
        return self("--json", *arguments, **options).records

    def on_terminal(self, *arguments, **environ):
        """All that it writes to an 80-column terminal, escape sequences included."""
        ours, theirs = pty.openpty()
        process = self.popen(
            arguments, {"TERM": "xterm", "COLUMNS": "80", **environ}, stdout=theirs, stderr=theirs
        )
        os.close(theirs)
        shown = b""
        with os.fdopen(ours, "rb", buffering=0) as terminal, suppress(OSError):  # Linux ends it with EIO
            while chunk := terminal.read(65536):
                shown += chunk
        process.wait(PATIENCE)
        return shown.decode().replace("\r\n", "\n")

    def start(self, *arguments, **environ):
        out, err = (self.root / f"process-{len(self._started)}.{stream}" for stream in ("out", "err"))
        with out.open("wb") as stdout, err.open("wb") as stderr:
            return Running(self.popen(arguments, environ, stdout=stdout, stderr=stderr), out, err)

    def daemon(self, **environ):
        """Returns once it is up."""
        daemon = self.start("daemon", **environ)
        until(lambda: daemon.events("daemon.started") or daemon.process.poll() is not None)
        assert daemon.process.poll() is None, daemon.err
        return daemon

    def popen(self, arguments, environ=None, **streams):
        """A variable set to None is left out."""
        variables = {
            name: value for name, value in (self.environ | (environ or {})).items() if value is not None
        }
        process = subprocess.Popen(
            [*PROGRAM, *arguments], cwd=self.root, env=variables, stdin=subprocess.DEVNULL, **streams
        )
        self._started.append(process)
        return process

    def end_processes(self):
        for process in self._started:
            process.kill()
            process.wait()

    def check_prefixes(self):
        if self.prefix_unchecked_because or len(self.sim.exchanges) < 2:
            return
        url = self.environ.get("WARMCRON_RUNTIME__DATABASE_URL")
        for folder in [self.root] if url else [each.parent for each in self.root.rglob(DATABASE_FILE)]:
            with closing(Store(folder, url=url, moving=True)) as store:
                check_prefixes(self.sim.exchanges, store)


@contextmanager
def command_in(root, **simulator_options):
    """For a fixture: `with command_in(tmp_path) as warmcron: yield warmcron`."""
    sim = Simulator(turns(Say(finish("Done."))), api_key=KEY, **simulator_options)
    with sim.serve_in_thread() as base_url:
        command = Command(root, sim, base_url)
        try:
            yield command
        finally:
            command.end_processes()
    command.check_prefixes()


def until(look):
    """The first true thing that `look` returns."""
    deadline = time.monotonic() + PATIENCE
    while not (seen := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return seen
