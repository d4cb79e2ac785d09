"""The daemon against llama.cpp, a server that shares no code with the simulator."""

import os
import re
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.real import locker
from tests.support.command import KEY, Command, until

FOLDER = os.environ.get("WARMCRON_TEST_LLAMA")
TEMPLATE = Path(__file__).parent / "llama" / "chat.jinja"
MODEL = """
[models.smol]
input_per_mtok = 1
output_per_mtok = 5
cache_read_per_mtok = 0.1
cache_write_per_mtok = 1.25
cache_write_1h_per_mtok = 2
context_window = 4096
max_output_tokens = 64
"""

pytestmark = pytest.mark.skipif(
    not FOLDER, reason="set WARMCRON_TEST_LLAMA to a folder that tests/real/llama/prepare.sh has filled"
)


@pytest.fixture
def base_url(tmp_path):
    program = Path(FOLDER, "server/bin/llama-server")
    if not program.exists():
        pytest.fail(f"{program} is missing. Run: tests/real/llama/prepare.sh {FOLDER}", pytrace=False)
    arguments = [
        *("--model", Path(FOLDER, "model.gguf"), "--chat-template-file", TEMPLATE),
        *("--host", "127.0.0.1", "--port", "0", "--api-key", KEY, "--offline", "--no-ui"),
        *("--threads", "1", "--threads-batch", "1", "--device", "none"),
        *("--parallel", "1", "--ctx-size", "4096", "--temp", "0"),
    ]
    log = tmp_path / "llama.log"

    def address():
        assert server.poll() is None, log.read_text()
        return re.search(r"listening on (http://\S+)\n", log.read_text())

    with (
        log.open("wb") as output,
        subprocess.Popen([program, *arguments], env={}, stdout=output, stderr=output) as server,
    ):
        try:
            yield until(address)[1]
        finally:
            server.kill()


@pytest.fixture
def warmcron(tmp_path, base_url):
    command = Command(tmp_path, None, base_url)
    yield command
    command.end_processes()


def test_a_scheduled_occurrence_uses_a_tool_and_reads_the_servers_cache(warmcron):
    due = (datetime.now(UTC) + timedelta(seconds=5)).replace(microsecond=0)
    locker.set_up(warmcron, f'at = {due.isoformat()}\ncatch_up = "1h"\nmodel = "smol"', MODEL)

    daemon = warmcron.daemon()
    until(lambda: daemon.events("occurrence.finished"))
    assert daemon.stop().status == 0

    (occurrence,) = warmcron.json("history")
    assert datetime.fromisoformat(occurrence["scheduled_for"]) == due
    asking, answering = locker.responses(warmcron, occurrence)
    assert (asking["stop_reason"], answering["stop_reason"]) == ("tool_use", "end_turn")
    assert asking["cache_read_input_tokens"] == 0
    assert answering["cache_read_input_tokens"] >= locker.prompt_tokens(asking) > 0
    assert daemon.events("model.response.completed") == [asking, answering]


def test_a_live_check_finds_a_cache_that_takes_no_markers(warmcron):
    warmcron.configure(f"{MODEL}min_cacheable_tokens = 1")
    results = warmcron.json("check", "--live", status=1)
    held, failed = (
        {each["assumption"] for each in results if each["verdict"] == verdict}
        for verdict in ("held", "failed")
    )
    assert held == {"key", "model", "usage", "tool_round_trip", "token_counting", "cache_read"}, results
    assert failed == {"cache_write"}
