"""Peak memory and time of a daemon that hands over one file. Usage: python -m benchmarks.attachments"""

import random
import re
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support import postgres
from tests.support.command import command_in, until
from tests.support.results import report
from tests.support.sinks import SmtpSink, WebhookSink

SIZES = (1000, 20_000_000)


def measure(database_url: str, target: str) -> str:
    """Deliver a small file and then a large one, and say what the large one added."""
    with TemporaryDirectory() as root, command_in(root) as warmcron:
        warmcron.environ["WARMCRON_RUNTIME__DATABASE_URL"] = database_url
        warmcron.configure("[web]\nenabled = false")
        warmcron.schedule(f'deliver = ["{target}"]\nworkspace = "work"')
        warmcron.script(report(files=["file.bin"]))
        Path(root, "work").mkdir()
        daemon, peaks, seconds = warmcron.daemon(), [], []
        for count, size in enumerate(SIZES, 1):
            Path(root, "work/file.bin").write_bytes(random.Random(size).randbytes(size))
            began = time.monotonic()
            warmcron("run", "job")
            until(lambda count=count: len(daemon.events("delivery.succeeded")) == count)
            seconds.append(time.monotonic() - began)
            status = Path(f"/proc/{daemon.process.pid}/status").read_text()
            peaks.append(int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6)
        return f"{peaks[1] - peaks[0]:+.0f} MB, {seconds[1]:.1f} s in all"


with ExitStack() as stack:
    targets = {
        "folder": "file://reports",
        "webhook": stack.enter_context(WebhookSink()).url,
        "mail": stack.enter_context(SmtpSink()).url,
        "another service": f"json://{stack.enter_context(WebhookSink()).address}",
    }
    server = stack.enter_context(postgres.Server()) if postgres.PROGRAMS else None
    for name, target in targets.items():
        print(f"SQLite, {name}: {measure('', target)}", flush=True)
        if server:
            with server.database() as url:
                print(f"PostgreSQL, {name}: {measure(url, target)}", flush=True)
