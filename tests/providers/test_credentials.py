"""The key, the workspace and the headers that go with a request, and what an error says of the account."""

import pytest

from tests.support.chat_server import ChatServer, says
from tests.support.world import KEY
from warmcron.config.problems import ConfigError
from warmcron.daemon.endpoints import check_endpoints
from warmcron.errors import WarmcronError
from warmcron.providers.anthropic.client import AnthropicProvider
from warmcron.providers.endpoint import unset_key
from warmcron.simulator.script import Broken, Fail, Fault, Say, finish, tool_use
from warmcron.store.records import Event

MODEL = "claude-sonnet-5-5"
DONE = Say(finish("Done."))


@pytest.fixture(autouse=True)
def _job(world):
    world.configure()
    world.schedule()


@pytest.mark.parametrize("schedule", ["", 'ready_within = "12h"'])
async def test_a_key_that_is_tied_to_no_workspace_names_one_in_each_request(world, schedule):
    refusal = Fail(400, message="anthropic-workspace-id is required for this key.")
    world.expects_rejections = True
    world.sim.model = lambda asked: DONE if asked.headers.get("anthropic-workspace-id") == "w_1" else refusal
    assert "Set ANTHROPIC_WORKSPACE_ID." in (await world.run()).detail

    (world.root / ".env").write_text("ANTHROPIC_WORKSPACE_ID=w_1")
    world.schedule(schedule, when='at = "2027-01-04 00:05"')
    async with world.daemon():
        await world.sleep("1h")
    assert world.occurrences()[-1].status == "succeeded"
    assert world.calls[-1].is_batched == bool(schedule)


async def test_an_auth_token_stands_in_for_the_key(world):
    del world.environ["ANTHROPIC_API_KEY"]
    (world.root / ".env").write_text(f"ANTHROPIC_AUTH_TOKEN={KEY}")
    catalog = world.catalog()
    assert unset_key(catalog.registry.models[MODEL], catalog.config.environment) is None
    assert (await world.run()).status == "succeeded"


@pytest.mark.parametrize(
    "typed",
    [
        '"X-Team: billing\\nx-gate-key: sesame"',
        "'X-Team: billing\\nx-gate-key: sesame'",
        '"X-Team:billing\r\n\r\n x-gate-key : sesame \r\n"',
    ],
)
async def test_custom_headers_in_dotenv_are_sent_and_their_secrets_masked(world, typed):
    (world.root / ".env").write_text(f"ANTHROPIC_CUSTOM_HEADERS={typed}")
    world.script(Fail(403, message="No sesame for billing."))
    assert "No [secret] for billing." in (await world.run()).detail
    headers = world.calls[0].asked.headers
    assert (headers["x-team"], headers["x-gate-key"]) == ("billing", "sesame")


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
async def test_a_models_own_server_gets_the_headers_of_its_table(world, provider):
    world.prices = None
    world.environ |= {"GATE": "open-sesame", "ANTHROPIC_WORKSPACE_ID": "w_1"}
    headers = 'headers = { authorization = "Basic ${GATE}", X-Api-Key = "typed-in-here" }'
    async with ChatServer(says("Done.")).serve() as server:
        own = f'[models.{MODEL}]\nbase_url = "{server.origin}"\n{headers}'
        world.configure(server.table(headers) if provider == "openai" else own)
        world.schedule('model = "local"' if provider == "openai" else "")
        await world.run()
    sent = server.received[0].headers
    assert (sent["authorization"], sent["x-api-key"]) == ("Basic open-sesame", "typed-in-here")
    assert "anthropic-workspace-id" not in sent
    assert world.catalog().mask("open-sesame typed-in-here") == "[secret] [secret]"
    assert b"typed-in-here" not in world.catalog().registry.encoded  # which each run stores


@pytest.mark.parametrize(
    ("environ", "table", "words"),
    [
        ({"ANTHROPIC_CUSTOM_HEADERS": "A: b\nhunter2"}, "", "Header 2 of ANTHROPIC_CUSTOM_HEADERS is not"),
        ({"ANTHROPIC_CUSTOM_HEADERS": "A: \u201chunter2\u201d"}, "", "Header 1 of ANTHROPIC_CUSTOM_HEADERS"),
        ({}, 'headers = { A = "${GATE}" }', "headers.A: the environment variable GATE is not set"),
        ({"GATE": "hunter2\nB: c"}, 'headers = { A = "${GATE}" }', "headers.A: It holds a character"),
        ({}, 'base_url = "http://127.0.0.1"\nheaders = { A = "${ANTHROPIC_API_KEY}" }', "never sent"),
    ],
)
async def test_a_bad_header_is_named_before_any_run_and_not_shown(world, environ, table, words):
    world.environ |= environ
    world.configure(f"[models.{MODEL}]\n{table}")
    with pytest.raises(WarmcronError, match=words) as raised:
        check_endpoints(world.catalog())
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("model", "keys", "cause"),
    [
        ("claude-haiku-4-5", 'effort = "low"', "takes no effort"),
        ("claude-haiku-4-5-20251001", 'effort = "high"', "takes no effort"),
        ("claude-sonnet-4-6", 'effort = "xhigh"', "only: low, medium, high, max."),
        ("claude-opus-4-6", 'effort = "xhigh"', "only: low, medium, high, max."),
        ("claude-opus-4-5", 'effort = "max"', "only: low, medium, high."),
        ("claude-opus-5", 'effort = "max"\nthinking = "disabled"', "highest effort is high"),
        (MODEL, 'effort = "none"', "only: low,"),
    ],
)
async def test_an_effort_that_the_model_would_refuse_is_refused_by_check(world, model, keys, cause):
    world.schedule(f'model = "{model}"\n{keys}')
    with pytest.raises(ConfigError) as raised:
        world.catalog()
    (problem,) = raised.value.problems
    assert problem.key == "effort"
    assert cause in problem.cause


async def test_an_empty_credit_balance_is_a_spend_limit(world):
    world.expects_rejections = True
    world.script(Fail(400, message="Your credit balance is too low to access the Anthropic API."))
    occurrence = await world.run()
    assert (occurrence.reason, len(world.calls)) == ("spend_limit", 1)


async def test_an_error_names_its_request_before_a_stream_and_inside_one(world):
    replies = iter([Broken(DONE, Fault.ERROR_EVENT), Fail(403)])
    world.sim.model = lambda asked: next(replies)
    assert "(request-id: req_sim" in (await world.run()).detail
    logged = [str(each.fields) for each in world.all(Event)]
    assert [each for each in logged if "mid-stream" in each and "(request-id: req_sim" in each]


async def test_the_cut_of_a_long_error_leaves_no_part_of_the_key(world):
    world.script(Fail(403, message="x" * 485 + KEY))
    assert KEY[:8] not in (await world.run()).detail


async def test_the_client_of_a_replaced_key_is_closed_once_its_call_has_ended(world, monkeypatch):
    closed, aclose = [], AnthropicProvider.aclose
    monkeypatch.setattr(AnthropicProvider, "aclose", lambda each: closed.append(each) or aclose(each))
    world.tool()
    world.schedule('tools = ["work"]')
    world.schedule('tools = ["work"]\ncache.policy = "off"', name="other")
    world.script(Say(tool_use("work"), seconds=60), DONE)
    async with world.daemon() as daemon:
        await world.start()
        await world.sleep("10s")
        world.environ["ANTHROPIC_WORKSPACE_ID"] = "w_2"
        daemon.adopt(world.catalog())
        await world.start("other")
        await world.sleep("30s")
        assert not closed
        await world.sleep("2m")
        assert len(closed) == 1
    assert [each.status for each in world.occurrences()] == ["succeeded"] * 2
