"""`warmcron check --live` on the hosted API. The same test always runs on the simulator."""

import os

import pytest

from tests.check.support import model
from tests.support.command import Command, command_in
from warmcron.providers.addresses import DEFAULT_BASE_URL

LIVE_KEY = os.environ.get("WARMCRON_TEST_LIVE_KEY", "").strip()

needs_key = pytest.mark.skipif(
    not LIVE_KEY, reason="set WARMCRON_TEST_LIVE_KEY to an API key to spend a few cents on the hosted API"
)


@pytest.fixture
def simulated(tmp_path):
    with command_in(tmp_path) as command:
        command.sim.model = model()
        yield command


@pytest.fixture
def hosted(tmp_path):
    command = Command(tmp_path, None, DEFAULT_BASE_URL)
    command.environ["ANTHROPIC_API_KEY"] = LIVE_KEY
    yield command
    command.end_processes()


@pytest.mark.parametrize("endpoint", ["simulated", pytest.param("hosted", marks=needs_key)])
def test_every_assumption_that_needs_no_wait_holds(request, endpoint):
    warmcron = request.getfixturevalue(endpoint)
    warmcron.configure("[budget]\ndaily_usd = 0.10")
    results = warmcron.json("check", "--live")
    left = {each["assumption"] for each in results if each["verdict"] != "held"}
    assert left == {"one_hour_lasts", "ping_renews", "batches"}, results
