"""warmcron behind a real LiteLLM gateway, with the simulator as the provider behind that."""

import json
import os
import subprocess
from decimal import Decimal

import pytest

from tests.check.support import model
from tests.support.command import KEY, Command, until
from tests.support.forward_proxy import ForwardProxy
from tests.support.sinks import closed_port
from tests.support.world import SONNET
from warmcron.simulator.script import Say, finish, tool_use, turns
from warmcron.simulator.server import Simulator
from warmcron.store.states import Assumption

PROGRAM = os.environ.get("WARMCRON_TEST_LITELLM")
MODEL = "claude-sonnet-5-5"
GATEWAY_KEY = "sk-dummy-gateway-key"

pytestmark = pytest.mark.skipif(not PROGRAM, reason="set WARMCRON_TEST_LITELLM to the litellm program")


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    """The simulator, and the gateway's address. A proxy refuses the gateway's other requests."""
    folder, sim = tmp_path_factory.mktemp("litellm"), Simulator(turns(), api_key=KEY)
    with closed_port() as address:
        host, port = address.split(":")
    with sim.serve_in_thread() as base_url, ForwardProxy() as proxy, (folder / "log").open("wb") as log:
        route = {"model": f"anthropic/{MODEL}", "api_base": base_url, "api_key": KEY}
        config = {"model_list": [{"model_name": MODEL, "litellm_params": route}]}
        (folder / "config.yaml").write_text(json.dumps(config))
        environment = proxy.variables | {
            "NO_PROXY": host,
            "HOME": str(folder),
            "LITELLM_MASTER_KEY": GATEWAY_KEY,
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "ANTHROPIC_API_BASE": base_url,
            "ANTHROPIC_API_KEY": KEY,
        }
        arguments = [PROGRAM, "--config", "config.yaml", "--host", host, "--port", port]
        with subprocess.Popen(arguments, cwd=folder, env=environment, stdout=log, stderr=log) as server:
            try:
                until(lambda: server.poll() is not None or "running on" in (folder / "log").read_text())
                assert server.poll() is None, (folder / "log").read_text()
                yield sim, f"http://{address}"
            finally:
                server.kill()


@pytest.mark.parametrize("route", ["", "/anthropic"], ids=["its Messages route", "its pass-through"])
def test_occurrences_use_a_tool_and_read_the_cache_through_the_gateway(gateway, tmp_path, route):
    sim, address = gateway
    warmcron, earlier = Command(tmp_path, sim, address + route), len(sim.exchanges)
    warmcron.environ["ANTHROPIC_API_KEY"] = GATEWAY_KEY
    warmcron.configure('[tools.code]\ndescription = "Gives the code."\ncommand = ["echo", "4711"]')
    warmcron.schedule(f'tools = ["code"]\nsystem = "{f"Mind the rules of {route}. " * 400}"')
    warmcron.script(Say(tool_use("code")), Say(finish("The code is 4711.")))

    results = [warmcron.json("run", "job")[-1] for _ in range(2)]

    exchanges = sim.exchanges[earlier:]
    replies = warmcron.json("logs", "--event", "model.response.completed")
    assert [each["result"] for each in results] == ["The code is 4711."] * 2
    assert exchanges[1].asked.results[0].text.strip() == "4711"
    assert [each["cache_read_input_tokens"] > 1000 for each in replies] == [False, True, True, True]
    assert sum(Decimal(str(each["cost_usd"])) for each in replies) == sum(
        each.billed.cost(SONNET) for each in exchanges
    )
    warmcron.check_prefixes()


@pytest.mark.parametrize(("route", "failed"), [("", ["batches"]), ("/anthropic", [])])
def test_a_live_check_holds_but_for_batches_at_the_root(gateway, tmp_path, route, failed):
    sim, address = gateway
    warmcron, before = Command(tmp_path, sim, address + route), sim.bill(SONNET)
    warmcron.environ["ANTHROPIC_API_KEY"] = GATEWAY_KEY
    warmcron.configure()
    warmcron.schedule('thinking = "adaptive"\neffort = "low"\nready_within = "6h"')
    sim.model, sim.batching.latency = model(), 1

    checked = warmcron("--json", "check", "--live", status=len(failed))

    verdicts = {each["assumption"]: each["verdict"] for each in checked.records}
    unheld = dict.fromkeys(("one_hour_lasts", "ping_renews"), "not_tested") | dict.fromkeys(failed, "failed")
    assert verdicts == dict.fromkeys(Assumption, "held") | unheld
    assert f"It cost ${sim.bill(SONNET) - before:.4f}." in checked.err
    ping = next(each for each in reversed(sim.exchanges) if each.is_ping)
    assert ping.asked.body["thinking"] == {"type": "adaptive"}
