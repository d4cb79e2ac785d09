"""The OpenAI adapter against llama.cpp's /v1/chat/completions."""

import pytest

from tests.real import locker, test_llama
from tests.support.command import KEY, Command

pytestmark = test_llama.pytestmark
base_url = test_llama.base_url

SCHEDULE = 'every = "1h"\nmodel = "smol"\n'


@pytest.fixture
def warmcron(tmp_path, base_url):
    command = Command(tmp_path, None, base_url)
    del command.environ["ANTHROPIC_API_KEY"]
    command.environ["LLAMA_KEY"] = KEY
    yield command
    command.end_processes()


@pytest.fixture
def model(base_url):
    return f"""
[models.smol]
provider = "openai"
base_url = "{base_url}/v1"
api_key_env = "LLAMA_KEY"
input_per_mtok = 1
output_per_mtok = 5
cache_read_per_mtok = 0.1
context_window = 4096
max_output_tokens = 64
"""


def test_an_occurrence_uses_a_tool_and_pays_less_for_what_the_server_has_cached(warmcron, model):
    locker.set_up(warmcron, SCHEDULE, model)
    (occurrence,) = warmcron.json("run", "locker")
    asking, answering = locker.responses(warmcron, occurrence)
    assert (asking["stop_reason"], answering["stop_reason"]) == ("tool_use", "end_turn")
    assert asking["cache_read_input_tokens"] == 0
    assert answering["cache_read_input_tokens"] >= locker.prompt_tokens(asking) > 0
    assert float(answering["cost_usd"]) < float(asking["cost_usd"])


def test_the_server_keeps_to_the_output_limit(warmcron, model):
    warmcron.configure(model)
    warmcron.schedule('model = "smol"\nmax_tokens = 2\nlimits.model_calls = 1')
    (occurrence,) = warmcron.json("run", "job", status=None)
    events = warmcron.json("logs", occurrence["occurrence_id"])
    (response,) = (each for each in events if each["event"] == "model.response.completed")
    assert (response["stop_reason"], response["output_tokens"]) == ("max_tokens", 2)


def test_a_live_check_tests_what_the_api_has(warmcron, model):
    warmcron.configure(model)
    results = warmcron.json("check", "--live")
    held = {each["assumption"] for each in results if each["verdict"] == "held"}
    assert held == {"key", "model", "usage", "tool_round_trip"}, results
