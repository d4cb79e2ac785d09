"""A reader of the guide, who copies a page's files and types its commands."""

import re
import subprocess
from contextlib import redirect_stdout
from datetime import UTC, datetime
from io import StringIO
from pathlib import Path

from tests.support.command import PATIENCE, until
from warmcron.cli.app import app

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"(?ms)(?:\b([Ss]ave as|[Aa]dd to) `([^`]+)`:\n\n)?^```(\w*)\n(.*?)^```$")
MAIL_URL = "mailtos://USER:PASSWORD@smtp.example.com?from=warmcron@example.com&to=you@example.com"


def files_of(page):
    """Each block that follows "Save as `PATH`:" or "Add to `PATH`:", as its verb, path and text."""
    return [(verb.lower(), path, text) for verb, path, _, text in BLOCK.findall(page.read_text()) if verb]


class Reader:
    """`theirs` maps what the page has, such as a host, to what stands in for it on loopback."""

    def __init__(self, warmcron, page, theirs=None):
        self.warmcron, self.root, self.sim = warmcron, warmcron.root, warmcron.sim
        text = (ROOT / "docs" / page).read_text()
        for old, new in (theirs or {}).items():
            assert old in text
            text = text.replace(old, new)
        self._blocks = BLOCK.findall(text)
        with redirect_stdout(StringIO()):  # in this process, which spares each test a second
            app(["init", str(self.root)], standalone_mode=False)
        (self.root / "schedules/hello.toml").unlink()
        warmcron.environ["WARMCRON_WEB__LISTEN"] = "127.0.0.1:0"
        for verb, path, _, block in self._blocks:
            if verb.lower() == "save as":
                (self.root / path).unlink(missing_ok=True)
            if verb:
                self.add(path, block)

    def add(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        with (self.root / path).open("a") as file:
            file.write(text)

    def block(self, words, language):
        """The one block in that language that has these words, and is no file."""
        (found,) = (
            text for verb, _, kind, text in self._blocks if not verb and kind == language and words in text
        )
        return found

    def daemon(self, *idle):
        """Start the daemon, with these schedules due each hour, and next in half an hour."""
        cron = f"{(datetime.now(UTC).minute + 30) % 60} * * * *"
        self.warmcron.environ |= {f"WARMCRON_SCHEDULES__{name.upper()}__CRON": cron for name in idle}
        return self.warmcron.daemon()

    def types(self, words, **environ):
        """Run the shell block that has these words, and return all that it printed."""
        done = subprocess.run(
            ["sh", "-ec", self.block(words, "sh")],
            cwd=self.root,
            env=self.warmcron.environ | environ,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        assert done.returncode == 0, done.stdout
        return done.stdout

    def sees(self, words, printed):
        """Assert that each line of the output block with these words was printed, but for figures and ids."""
        for line in self.block(words, "text").splitlines():
            assert line.strip() == "..." or _shape(line) in _shape(printed), f"{line}\nis not in\n{printed}"

    def reports(self, pattern="*.md", count=1):
        """The texts of the delivered files, once there are that many."""
        until(lambda: len(list(self.root.glob(f"reports/{pattern}"))) >= count)
        return [each.read_text() for each in sorted(self.root.glob(f"reports/{pattern}"))]


def _shape(text):
    return " ".join(re.sub(r"\b[0-9a-f]{8,}\b|\d[\d.,]*", "N", text).split())
