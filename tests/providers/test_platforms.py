"""Bedrock, Vertex and Foundry, each with the simulator behind its wire format and with dummy credentials."""

import json
import socket
import sys
from contextlib import asynccontextmanager
from dataclasses import astuple
from decimal import Decimal
from types import SimpleNamespace

import anyio
import msgspec
import pytest
from anyio.from_thread import start_blocking_portal
from azure.core.credentials import AccessToken

from tests.support import clouds
from tests.support.clouds import Bedrock, Foundry, Vertex
from tests.support.command import command_in
from tests.support.world import SONNET
from warmcron.config.problems import ConfigError
from warmcron.context.plan import Plan
from warmcron.context.request import Request
from warmcron.context.transcript import Message, text_block
from warmcron.daemon.endpoints import check_endpoints, routed_provider
from warmcron.errors import UsageError, WarmcronError
from warmcron.providers.addresses import endpoint_name
from warmcron.providers.endpoint import endpoint_of
from warmcron.providers.platforms import bedrock, foundry, vertex
from warmcron.providers.provider import Progress
from warmcron.runs.validation import load_catalog
from warmcron.simulator.script import Broken, Fail, Fault, Say, finish, thinking, tool_use
from warmcron.simulator.server import Prices
from warmcron.store.records import Attempt

MODEL = "claude-sonnet-5-5"
REGIONAL = Prices(*(price * Decimal("1.1") for price in astuple(SONNET)[:5]))
DONE = Say(finish("Done."))
pytestmark = pytest.mark.filterwarnings("ignore:The load_credentials_from_dict method")
on_each = pytest.mark.parametrize("kind", [Bedrock, Vertex, Foundry])


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path):
    clouds.isolate(monkeypatch, tmp_path)


@asynccontextmanager
async def on(kind, world, config="", schedule=""):
    async with kind(world).serve() as front:
        world.configure(f'[runtime]\nprovider = "{kind.provider}"\n{config}', system_tokens=20_000)
        world.tool(timeout='"12h"')
        world.schedule(f'tools = ["work"]\n{schedule}')
        yield front


def stored(world):
    return b"".join(path.read_bytes() for path in world.root.glob(".warmcron/*") if path.is_file())


def without_aws_keys(world):
    del world.environ["AWS_ACCESS_KEY_ID"], world.environ["AWS_SECRET_ACCESS_KEY"]


def catalog(root, config="", schedule="", **environ):
    (root / "config.toml").write_text(f'{config}\n[schedules.job]\nevery = "1d"\nprompt = "Go."\n{schedule}')
    return load_catalog(root / "config.toml", environ)


# Whole runs


@on_each
async def test_each_call_reads_all_that_the_last_one_sent_from_the_cache(world, kind):
    """The world also compares each request's bytes with the last one's, and the ledger with the bill."""
    world.script(Say(thinking("Hm."), tool_use("work", seconds=1, n=2)), Say(tool_use("work", n=3)), DONE)
    async with on(kind, world) as front:
        occurrence = await world.run()
    assert occurrence.status == "succeeded"
    first, second, third = (each.billed for each in world.calls)
    assert second.cache_read >= 20_000
    assert third.cache_read > second.cache_read > first.cache_read == 0
    assert len(front.received) == 3 + world.sim.counts  # so nothing was refused
    assert b'"input":{"seconds":1,"n":2}' in front.received[-1].raw


@on_each
async def test_a_run_that_could_wait_for_a_batch_goes_live_without_asking_for_one(world, kind):
    async with on(kind, world) as front:
        world.schedule('ready_within = "12h"', when='at = "2027-01-04 00:05"')
        async with world.daemon():
            await world.sleep("10m")
    assert [each.status for each in world.occurrences()] == ["succeeded"]
    assert [each.fields["route"] for each in world.events("batch.planned")] == ["not_offered"]
    assert len(front.received) == 1 + world.sim.counts


@on_each
async def test_a_number_that_a_double_would_round_goes_back_as_it_was_written(world, kind):
    written = b"0.12345678901234567890123"
    world.script(Say(tool_use("work", n=msgspec.Raw(written))), DONE)
    async with on(kind, world) as front:
        await world.run()
    assert b'"input":{"n":%b}' % written in front.received[-1].raw


@on_each
@pytest.mark.parametrize("takes_pings", [True, False])
async def test_a_long_tool_is_bridged_by_pings_and_a_refused_ping_is_free(world, kind, takes_pings):
    world.script(Say(tool_use("work", seconds=5000)), DONE)
    async with on(kind, world) as front, world.daemon():
        front.takes_pings = takes_pings
        await world.start()
        await world.sleep("90m")
    assert [each.status for each in world.occurrences()] == ["succeeded"]
    assert (world.calls[-1].billed.cache_read >= 20_000) == takes_pings
    assert any(b'"max_tokens":0' in each.raw for each in front.received)
    assert bool(world.pings) == takes_pings
    assert not any(each.estimated for each in world.all(Attempt))


@pytest.mark.parametrize(
    ("kind", "config", "environ", "path"),
    [
        (Bedrock, 'region = "EU"', {}, f"/model/eu.anthropic.{MODEL}/invoke-with-response-stream"),
        (Vertex, "", {"CLOUD_ML_REGION": "eu"}, "/v1/projects/dummy-project/locations/eu/publishers"),
        (Foundry, 'region = "us"', {}, "/anthropic/v1/messages"),
    ],
)
async def test_a_region_costs_a_tenth_more(world, kind, config, environ, path):
    world.prices = REGIONAL
    world.environ |= environ
    async with on(kind, world, config) as front:
        assert (await world.run()).cost_usd == world.sim.bill(REGIONAL) > 0
    assert front.received[-1].path.startswith(path)


async def test_one_model_can_name_its_own_platform_and_gets_none_of_anthropics_credentials(world):
    world.prices, direct = None, dict(world.environ)
    async with Bedrock(world).serve() as front:
        world.environ |= direct | {"ANTHROPIC_CUSTOM_HEADERS": "X-Gate: open", "ANTHROPIC_WORKSPACE_ID": "w"}
        world.configure('[models.claude-haiku-4-5]\nprovider = "bedrock"')
        world.schedule()
        world.schedule('model = "claude-haiku-4-5"', name="cheap")
        assert [(await world.run(name)).status for name in ("job", "cheap")] == ["succeeded"] * 2
    assert [each.model for each in world.calls] == [MODEL, "global.anthropic.claude-haiku-4-5-20251001-v1:0"]
    assert not {"x-gate", "anthropic-workspace-id"} & {name.lower() for name in front.received[-1].headers}


@pytest.mark.parametrize(
    ("kind", "own_id"),
    [(Foundry, "nightly"), (Bedrock, "arn:aws:bedrock:eu-west-1:1:application-inference-profile/abc")],
)
async def test_a_model_can_have_an_id_of_its_own(world, kind, own_id):
    table = f'[models.{MODEL}]\nprovider = "{kind.provider}"\nmodel_id = "{own_id}"\nregion = "global"'
    async with on(kind, world, table):
        assert (await world.run()).status == "succeeded"
    assert [each.model for each in world.calls] == [own_id]


async def test_a_run_in_flight_stays_in_the_region_whose_prices_it_has(world):
    world.script(Say(tool_use("work", seconds=60)), DONE)
    async with on(Bedrock, world), world.daemon() as daemon:
        await world.start()
        await world.sleep("30s")
        world.environ["WARMCRON_RUNTIME__REGION"] = "eu"
        daemon.adopt(world.catalog())
        await world.sleep("2m")
    assert [each.model for each in world.calls] == [f"global.anthropic.{MODEL}"] * 2


@pytest.mark.parametrize(
    ("kind", "host"), [(Bedrock, bedrock.Bedrock), (Vertex, vertex.Vertex), (Foundry, foundry.Foundry)]
)
async def test_requests_have_the_paths_and_fields_that_the_sdks_own_methods_give(world, kind, host):
    world.prices, world.prefix_unchecked_because = None, "no run makes these requests"
    message = {"role": "user", "content": [text_block("Hello.")]}
    request = Request(Plan(MODEL), (Message.of("user", message["content"]),), max_tokens=9)
    async with on(kind, world) as front, routed_provider(world.catalog) as provider:
        model = (loaded := world.catalog()).registry.models[MODEL]
        await provider.send(request, model, Progress())
        assert await provider.count(request, model) > 0
        platform = host(endpoint_of(loaded.config, MODEL, model))
        async with platform.open() as client:
            client.project_id = "dummy-project"
            if not platform.endpoint.key:
                await anyio.to_thread.run_sync(platform.find_credentials(client))
            asked = {"model": model.remote_id, "messages": [message]}
            async with await client.messages.create(**asked, tools=[], max_tokens=9, stream=True):
                pass
            await client.messages.count_tokens(**asked | {"model": model.remote_id.removeprefix("global.")})
    ours, our_count, theirs, their_count = front.received
    assert (ours.path, json.loads(ours.raw)) == (theirs.path, json.loads(theirs.raw))
    assert (our_count.path, set(json.loads(our_count.raw))) == (
        their_count.path,
        set(json.loads(their_count.raw)),
    )


@on_each
def test_a_real_process_runs_with_its_platforms_variables_in_dotenv(tmp_path, existing_journal, kind):
    with (
        command_in(tmp_path) as warmcron,
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(kind(warmcron).serve()) as front,
    ):
        lookups = clouds.no_lookups(tmp_path)
        variables = {name: warmcron.environ.pop(name) for name in front.variables()}
        warmcron.environ |= {name: value for name, value in lookups.items() if name not in variables}
        warmcron.write(".env", "\n".join(f"{name}={value}" for name, value in variables.items()))
        warmcron.configure(f'[runtime]\nprovider = "{kind.provider}"')
        warmcron.schedule()
        result = warmcron("run", "job")
    assert "Done." in result.out
    assert "Warning" not in result.err


# Errors


@on_each
async def test_throttling_and_a_broken_stream_are_tried_again(world, kind):
    replies = iter([Fail(429), Broken(DONE, Fault.ERROR_EVENT), DONE])
    world.sim.model = lambda asked: next(replies)
    async with on(kind, world):
        assert (await world.run()).status == "succeeded"
    assert len(world.calls) == 3


async def test_a_corrupt_frame_is_a_fault_of_the_providers(world):
    async with on(Bedrock, world) as front:
        front.corrupts = True
        occurrence = await world.run()
    assert occurrence.reason == "provider_error"
    assert "Checksum mismatch" in occurrence.detail


@pytest.mark.parametrize(
    ("kind", "status", "words"),
    [
        (Bedrock, 403, ["(AccessDeniedException): No way. Check that the AWS", "request-id: front-request"]),
        (Vertex, 404, ["(NOT_FOUND): No way.", f"may not serve {MODEL} in the region global"]),
        (
            Foundry,
            404,
            ["(DeploymentNotFound): No way.", "set region or model_id", "request-id: front-request"],
        ),
    ],
)
async def test_a_refusal_is_free_and_says_what_to_do(world, kind, status, words):
    world.script(Fail(status, message="No way."))
    async with on(kind, world):
        occurrence = await world.run()
    assert (occurrence.reason, occurrence.cost_usd, len(world.calls)) == ("provider_error", 0, 1)
    assert [each for each in words if each not in occurrence.detail] == []


# Credentials


async def test_bedrock_takes_a_bearer_token(world):
    async with on(Bedrock, world):
        without_aws_keys(world)
        world.environ["AWS_BEARER_TOKEN_BEDROCK"] = Bedrock.BEARER
        assert (await world.run()).status == "succeeded"


async def test_a_profiles_region_is_used_and_its_rewritten_keys_are_read_again(world):
    def save(access):
        front.keys = {access: "dummy-secret"}
        text = f"[night]\naws_access_key_id = {access}\naws_secret_access_key = dummy-secret"
        (world.root / ".aws/credentials").write_text(text)
        return "Rotated."

    world.script(Say(tool_use("work")), DONE)
    async with on(Bedrock, world) as front:
        without_aws_keys(world)
        world.environ |= {"AWS_PROFILE": "night", "AWS_REGION": ""}
        (world.root / ".aws").mkdir()
        (world.root / ".aws/config").write_text("[profile night]\nregion = eu-west-1")
        save("OLD")
        world.tools["work"] = lambda **_: save("NEW")
        assert (await world.run()).status == "succeeded"
    assert "Credential=NEW/" in front.received[-1].headers["authorization"]


@pytest.fixture
def use_tokens(world, monkeypatch):
    """Has a platform ask the front for tokens. It shares the daemon's event loop, which so must not block."""

    def use(front):
        if isinstance(front, Bedrock):
            without_aws_keys(world)
            monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{front.origin}/token")
        if isinstance(front, Foundry):
            del world.environ["ANTHROPIC_FOUNDRY_API_KEY"]
            monkeypatch.setenv("IDENTITY_ENDPOINT", f"{front.origin}/token")
            monkeypatch.setenv("IDENTITY_HEADER", "dummy")
            monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "ManagedIdentityCredential")

    return use


@on_each
async def test_a_revoked_token_is_replaced_and_is_never_stored(world, kind, use_tokens):
    world.script(Say(tool_use("work")), DONE)
    async with on(kind, world) as front:
        use_tokens(front)
        world.tools["work"] = lambda **_: front.revoke() or "Revoked."
        assert (await world.run()).status == "succeeded"
    first, _, second = front.issued
    journal = stored(world)
    assert b"[secret]" in journal
    assert first.encode() not in journal
    assert second.encode() not in journal


@on_each
async def test_a_new_token_that_is_refused_too_ends_the_run(world, kind, use_tokens):
    world.script(Say(tool_use("work")), Fail(401))
    async with on(kind, world) as front:
        use_tokens(front)
        occurrence = await world.run()
    assert occurrence.reason == "provider_error"
    assert [each.status for each in world.calls] == [200, 401, 401]


async def test_an_entra_applications_secret_can_come_from_the_config(world, monkeypatch):
    """Entra's own exchange is left to its library, which would ask Microsoft's hosts."""
    application = {"AZURE_TENANT_ID": "t", "AZURE_CLIENT_ID": "c", "AZURE_CLIENT_SECRET": "dummy-secret"}
    given = []

    def credential(*arguments):
        given.append(arguments)
        return SimpleNamespace(get_token=lambda *_, **__: AccessToken(front.issue(), 2**35))

    monkeypatch.setattr(foundry, "ClientSecretCredential", credential)
    async with on(Foundry, world) as front:
        world.environ |= application | {"ANTHROPIC_FOUNDRY_API_KEY": ""}
        assert (await world.run()).status == "succeeded"
    assert given == [tuple(application.values())]


async def test_a_token_is_renewed_before_it_expires(world):
    world.script(Say(tool_use("work")), DONE)
    async with on(Vertex, world) as front:
        front.token_seconds = 60
        await world.run()
    assert len(front.issued) == len(front.received) >= 2


async def test_runs_that_start_together_share_one_token(world):
    async with on(Vertex, world) as front:
        for name in "abc":
            world.schedule(f'system = "{name}"\ncache.policy = "off"', name=name)
        async with world.daemon():
            for name in "abc":
                await world.start(name)
            await world.sleep("1m")
    assert (len(world.calls), len(front.issued)) == (3, 1)


@pytest.mark.parametrize(
    ("kind", "unset", "words"),
    [
        (
            Bedrock,
            ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
            "Unable to locate credentials. Set AWS_PROFILE",
        ),
        (Vertex, ("GOOGLE_APPLICATION_CREDENTIALS",), "Set GOOGLE_APPLICATION_CREDENTIALS"),
        (Vertex, (), "invalid_grant"),
        (Foundry, ("ANTHROPIC_FOUNDRY_API_KEY",), "Set ANTHROPIC_FOUNDRY_API_KEY"),
    ],
)
async def test_missing_or_expired_credentials_fail_the_run_at_once_and_for_nothing(world, kind, unset, words):
    async with on(kind, world) as front:
        front.token_status = 400
        world.environ |= dict.fromkeys(unset, "")
        occurrence = await world.run()
    assert (occurrence.reason, occurrence.cost_usd) == ("provider_error", 0)
    assert words in occurrence.detail
    assert (len(world.all(Attempt)), front.received) == (1, [])


async def test_a_token_server_that_is_down_is_tried_for_a_while_and_for_nothing(world):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        async with on(Vertex, world) as front:
            key = front.key_file() | {"token_uri": f"http://127.0.0.1:{closed.getsockname()[1]}/token"}
            world.environ["GOOGLE_APPLICATION_CREDENTIALS"] = json.dumps(key)
            occurrence = await world.run()
    assert (occurrence.reason, occurrence.cost_usd) == ("provider_outage", 0)


async def test_a_tool_gets_no_cloud_secret_and_cannot_show_one(world):
    async with on(Vertex, world) as front:
        key = front.key_file()["private_key"]
        secrets = {"AWS_SECRET_ACCESS_KEY": "first-one", "AWS_BEARER_TOKEN_BEDROCK": "second-one"}
        world.environ |= secrets
        (world.root / "copy.txt").write_text(" ".join([*secrets.values(), json.dumps(key)]))
        world.configure(
            '[runtime]\nprovider = "vertex"\n[tools.look]\ndescription = "Looks."\n'
            'command = ["sh", "-c", "env; cat copy.txt"]'
        )
        world.schedule('tools = ["look", "read_file"]\nworkspace = "."')
        world.script(Say(tool_use("look"), tool_use("read_file", path="google.json")), DONE)
        await world.run()
    looked, read = (json.dumps(each) for each in world.calls[-1].asked.body["messages"][-1]["content"][:2])
    assert "[secret] [secret]" in looked
    assert not [each for each in ("AWS_", "GOOGLE_", key.splitlines()[3]) if each in looked]
    assert "off limits" in read


# The config


@pytest.mark.parametrize(
    ("provider", "name", "remote_id"),
    [
        ("bedrock", "claude-fable-5-2", "global.anthropic.claude-fable-5-2"),
        ("bedrock", "claude-opus-4-6", "global.anthropic.claude-opus-4-6-v1"),
        ("bedrock", "claude-opus-4-5", "global.anthropic.claude-opus-4-5-20251101-v1:0"),
        ("vertex", "claude-haiku-4-5", "claude-haiku-4-5@20251001"),
        ("vertex", "claude-opus-4-5-20251101", "claude-opus-4-5@20251101"),
        ("vertex", "claude-sonnet-4-6", "claude-sonnet-4-6"),
        ("foundry", "claude-haiku-4-5", "claude-haiku-4-5"),
    ],
)
def test_a_built_in_model_has_its_platforms_id(tmp_path, provider, name, remote_id):
    model = catalog(tmp_path, WARMCRON_RUNTIME__PROVIDER=provider).registry.models[name]
    assert (model.remote_id, model.batches, model.diagnostics) == (remote_id, False, False)


@pytest.mark.parametrize(
    ("table", "platform", "prices"),
    [
        ("", "bedrock", ("2.2", "11")),
        ("output_per_mtok = 8", "bedrock", ("2.2", "8")),
        ('provider = "bedrock"\nregion = "global"', "bedrock", ("2", "10")),
        (f'provider = "bedrock"\nmodel_id = "global.anthropic.{MODEL}"', "bedrock", ("2", "10")),
        (
            f'provider = "bedrock"\nregion = "global"\nmodel_id = "us.anthropic.{MODEL}"',
            "bedrock",
            ("2.2", "11"),
        ),
        ('provider = "vertex"', "vertex", ("2", "10")),
        ('provider = "anthropic"', "direct", ("2", "10")),
        ('base_url = "http://127.0.0.1"', "direct", ("2", "10")),
        ('api_key_env = "OTHER"', "direct", ("2", "10")),
    ],
)
def test_a_models_table_wins_over_the_shared_platform(tmp_path, table, platform, prices):
    config = f'[runtime]\nprovider = "bedrock"\nregion = "eu"\n[models.{MODEL}]\n{table}'
    model = catalog(tmp_path, config).registry.models[MODEL]
    assert (model.platform, model.tiers[0].input, model.tiers[0].output) == (platform, *map(Decimal, prices))


@pytest.mark.parametrize(
    ("provider", "environ", "url"),
    [
        ("bedrock", {"AWS_REGION": "eu-west-1"}, "https://bedrock-runtime.eu-west-1.amazonaws.com"),
        ("vertex", {}, "https://aiplatform.googleapis.com/v1"),
        ("vertex", {"CLOUD_ML_REGION": "us"}, "https://aiplatform.us.rep.googleapis.com/v1"),
        ("vertex", {"CLOUD_ML_REGION": "us-east5"}, "https://us-east5-aiplatform.googleapis.com/v1"),
        ("foundry", {"ANTHROPIC_FOUNDRY_RESOURCE": "acme"}, "https://acme.services.ai.azure.com/anthropic"),
    ],
)
def test_a_client_is_built_for_its_clouds_usual_address(tmp_path, provider, environ, url):
    loaded = catalog(tmp_path, WARMCRON_RUNTIME__PROVIDER=provider, **environ)
    model = loaded.registry.models[MODEL]
    host = {"bedrock": bedrock.Bedrock, "vertex": vertex.Vertex, "foundry": foundry.Foundry}[provider]
    client = host(endpoint_of(loaded.config, MODEL, model)).open()  # which sends nothing
    assert str(client.base_url).rstrip("/") == url
    assert all(each in endpoint_name(model, environ) for each in (provider, *environ.values()))


@pytest.mark.parametrize(
    ("config", "schedule", "key", "cause"),
    [
        ('provider = "bedrok"', "", "runtime.provider", '"bedrock"'),
        ('provider = "openai"', "", "runtime.provider", '"foundry"'),
        ('region = "eu"', "", "runtime.region", "needs provider"),
        ('provider = "bedrock"\nregion = "eu-west-1"', "", "runtime.region", "AWS_REGION"),
        ('provider = "foundry"\nregion = "eu"', "", "runtime.region", "data zone"),
        ('provider = "vertex"\nregion = "example.org/"', "", "runtime.region", "europe-west1"),
        (f'[models.{MODEL}]\nmodel_id = "mine"', "", f"models.{MODEL}.model_id", "needs provider"),
        (
            f'[models.{MODEL}]\nprovider = "foundry"\napi_key_env = "ANTHROPIC_API_KEY"',
            "",
            "api_key_env",
            "never",
        ),
        ('provider = "bedrock"', 'tools = ["web_search"]', "tools", "web_search on Bedrock"),
        ('provider = "vertex"', 'tools = ["web_search", "web_fetch"]', "tools", "web_fetch on Vertex"),
        (
            'provider = "foundry"',
            'tools = ["fetch"]\noptions.deferred = ["fetch"]',
            "deferred",
            "server_tools",
        ),
        ("", 'gate = ["true"]\ngate_secrets = ["AWS_BEARER_TOKEN_BEDROCK"]', "gate_secrets", "never given"),
    ],
)
def test_check_refuses_what_a_platform_cannot_do(tmp_path, config, schedule, key, cause):
    with pytest.raises(ConfigError) as raised:
        catalog(tmp_path, f"[runtime]\n{config}", schedule, AWS_BEARER_TOKEN_BEDROCK="dummy")
    (problem,) = raised.value.problems
    assert problem.key.endswith(key)
    assert cause in problem.cause


def test_a_deployment_that_anthropic_hosts_can_have_server_tools(tmp_path):
    config = f'[models.{MODEL}]\nprovider = "foundry"\nserver_tools = true'
    assert catalog(tmp_path, config, 'tools = ["web_search", "web_fetch"]').registry.models[MODEL].tool_search


@pytest.mark.parametrize(
    ("provider", "environ", "words"),
    [
        ("bedrock", {}, "Set AWS_REGION"),
        ("bedrock", {"AWS_PROFILE": "gone"}, "gone"),
        ("bedrock", {"AWS_REGION": "us-east-1", "AWS_ACCESS_KEY_ID": "dummy"}, "AWS_SECRET_ACCESS_KEY"),
        ("vertex", {"CLOUD_ML_REGION": "example.org/"}, "CLOUD_ML_REGION must be"),
        ("vertex", {"ANTHROPIC_VERTEX_BASE_URL": "example.org"}, "ANTHROPIC_VERTEX_BASE_URL must start"),
        ("foundry", {"ANTHROPIC_FOUNDRY_RESOURCE": "https://example.org"}, "ANTHROPIC_FOUNDRY_BASE_URL"),
    ],
)
def test_a_missing_setting_is_named_before_any_run(tmp_path, provider, environ, words):
    with pytest.raises(UsageError, match=words):
        check_endpoints(catalog(tmp_path, WARMCRON_RUNTIME__PROVIDER=provider, **environ))


@pytest.mark.parametrize(
    ("provider", "module"), [("bedrock", "boto3"), ("vertex", "google.auth"), ("foundry", "azure.identity")]
)
def test_a_missing_extra_is_named(tmp_path, monkeypatch, provider, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(WarmcronError, match=rf"runtime.provider: .*pip install '\.\[{provider}\]'"):
        check_endpoints(catalog(tmp_path, f'[runtime]\nprovider = "{provider}"'))
