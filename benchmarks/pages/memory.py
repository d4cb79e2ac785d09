"""The memory that one turn of many large fetches takes. It reads /proc, so it needs Linux."""

import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from subprocess import Popen

from tests.support.command import command_in
from warmcron.simulator.script import Say, finish, tool_use

_LINE = b"The tide was high at seven, and the harbour stayed open to all boats. " * 14
_BODIES = {"text": ("text/plain", _LINE + b"\n"), "html": ("text/html", b"<p>" + _LINE + b"</p>\n")}
_BODY_BYTES = 9_000_000


@dataclass(frozen=True)
class Memory:
    served: int
    seconds: float
    runtime_mb: int
    workers_mb: int  # the sum of the peaks of every process that the runtime started
    status: int


def measure(root: Path, fetches: int, kind: str) -> Memory:
    media_type, line = _BODIES[kind]
    body = line * (_BODY_BYTES // len(line))
    served = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.send_header("Content-Type", media_type)
            self.end_headers()
            self.wfile.write(f"{self.path}\n".encode())  # so that no two results are the same
            self.wfile.write(body)
            served.append(self.path)

        def log_message(self, *_: object) -> None:
            pass

    ThreadingHTTPServer.request_queue_size = fetches
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, command_in(root) as warmcron:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        calls = [tool_use("fetch", url=f"http://127.0.0.1:{server.server_port}/{n}") for n in range(fetches)]
        warmcron.configure()
        warmcron.schedule('tools = ["fetch"]\noptions.fetch_hosts = ["127.0.0.1"]')
        warmcron.script(Say(*calls), Say(finish("Done.")))
        started = time.monotonic()
        process = warmcron.start("run", "job").process
        runtime_mb, workers_mb = watch(process)
        server.shutdown()
    return Memory(len(served), time.monotonic() - started, runtime_mb, workers_mb, process.returncode)


def watch(process: Popen[bytes]) -> tuple[int, int]:
    """Wait for a process. Returns its peak megabytes, and the sum of the peaks of all that it started."""
    peaks: dict[int, int] = {}
    while process.poll() is None:
        _note_peaks(process.pid, peaks)
        time.sleep(0.1)
    return peaks.pop(process.pid), sum(peaks.values())


def _note_peaks(pid: int, peaks: dict[int, int]) -> None:
    with suppress(OSError):  # it has just ended
        if found := re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text()):
            peaks[pid] = int(found[1]) // 1024
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            _note_peaks(int(child), peaks)
