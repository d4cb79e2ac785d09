"""Which server a model's requests go to, and which key goes with them."""

import subprocess
import sys

import pytest
from anyio.from_thread import start_blocking_portal

from tests.support.chat_server import ChatServer, Refuse, calls, says
from tests.support.command import KEY, command_in, until
from warmcron.config.problems import ConfigError
from warmcron.runs.validation import load_catalog

OWN_KEY = "key of the local server"
KEYED = 'api_key_env = "LOCAL"'
PRICES = "input_per_mtok = 0\noutput_per_mtok = 0\n"
OPENAI = f'provider = "openai"\nbase_url = "http://127.0.0.1/v1"\n{PRICES}'  # only ever loaded
AMBIENT = {
    **dict.fromkeys(("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"), "ambient"),
    **dict.fromkeys(
        ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"), "X-A: ambient\nAuthorization: ambient"
    ),
    "ANTHROPIC_AUTH_TOKEN": "ambient",
    "OPENAI_LOG": "debug",
}


@pytest.fixture
def server():
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(ChatServer(says("Done.")).serve()) as server,
    ):
        yield server


@pytest.fixture
def warmcron(tmp_path, existing_journal, server):
    with command_in(tmp_path) as command:
        command.configure(server.table())
        command.schedule('model = "local"')
        yield command


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
@pytest.mark.parametrize(("keys", "authorization"), [("", None), (KEYED, f"Bearer {OWN_KEY}")])
def test_a_models_own_server_gets_its_own_key_and_nothing_else(
    warmcron, server, provider, keys, authorization
):
    server.replies = [Refuse(401, {"message": f"Wrong key: {authorization}"})]
    anthropic = f'[models.claude-sonnet-5-5]\nbase_url = "{server.origin}"\n{keys}'
    warmcron.configure(server.table(keys) if provider == "openai" else anthropic)
    warmcron.schedule('model = "local"' if provider == "openai" else "")

    result = warmcron("run", "job", status=1, LOCAL=OWN_KEY, OPENAI_BASE_URL=f"{server.origin}/no", **AMBIENT)

    (received,) = server.received
    assert received.headers.get("authorization") == authorization
    assert not [value for value in received.headers.values() if "ambient" in value or KEY in value]
    assert not warmcron.sim.exchanges
    shown = result.out + result.err
    assert ("Check LOCAL." if keys else "api_key_env") in shown
    assert OWN_KEY not in shown
    assert "DEBUG" not in shown
    stored = b"".join(path.read_bytes() for path in warmcron.root.glob(".warmcron/*") if path.is_file())
    assert b"Wrong key" in stored
    assert OWN_KEY.encode() not in stored


def test_the_anthropic_key_is_needed_only_by_a_schedule_that_will_run(warmcron):
    del warmcron.environ["ANTHROPIC_API_KEY"]
    warmcron.configure(f"{(warmcron.root / 'config.toml').read_text()}\n[web]\nenabled = false")
    warmcron.schedule("enabled = false", name="claude")
    assert "ANTHROPIC_API_KEY is not set" in warmcron("run", "claude", status=2).err

    daemon = warmcron.daemon()
    (refused,) = warmcron.json("run", "claude", status=1)
    assert "ANTHROPIC_API_KEY is not set" in refused["detail"]
    assert daemon.stop().status == 0

    warmcron.schedule(
        'model = "local"\nchild_model = "claude-sonnet-5-5"\ntools = ["delegate"]', name="claude"
    )
    daemon = warmcron.daemon()
    assert "ANTHROPIC_API_KEY is not set" in until(lambda: daemon.events("alert.raised"))[0]["text"]
    assert daemon.stop().status == 0
    assert "Done." in warmcron("run", "job").out


def test_a_missing_key_is_named(warmcron, server):
    warmcron.configure(server.table(KEYED))
    error = warmcron("run", "job", status=2).err
    assert "models.local.api_key_env" in error
    assert "LOCAL is not set" in error


def test_a_missing_extra_is_named(warmcron):
    warmcron.write("without/sitecustomize.py", "import sys\nsys.modules['openai'] = None")
    error = warmcron("daemon", status=2, PYTHONPATH=str(warmcron.root / "without")).err
    assert "pip install '.[openai]'" in error


def test_a_dry_run_and_show_give_the_request_in_the_providers_own_form(warmcron, server):
    (preview,) = warmcron.json("run", "job", "--dry-run")
    (occurrence,) = warmcron.json("run", "job")
    (received,) = server.received
    assert preview["breakpoints"] == []
    assert preview["request"]["tools"] == received.body["tools"]
    assert (
        warmcron("show", occurrence["occurrence_id"], "--request", "1").out.strip() == received.raw.decode()
    )


def test_encoding_a_request_imports_no_sdk():
    code = "import sys, warmcron.providers.encoding; print({'anthropic', 'openai'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], env={}, text=True) == "set()\n"


@pytest.mark.parametrize("moves", [True, False])
async def test_a_run_in_flight_never_takes_a_new_key_to_an_old_address(world, moves):
    world.prices = None
    async with (
        ChatServer(calls("work", seconds=60)).serve() as old,
        ChatServer(says("Done.")).serve() as new,
    ):
        world.environ["LOCAL"] = "old-key"
        world.configure(old.table(KEYED))
        world.tool()
        world.schedule('model = "local"\ntools = ["work"]')
        async with world.daemon() as daemon:
            await world.start()
            await world.sleep("30s")
            world.environ["LOCAL"] = "new-key"
            world.configure(new.table(KEYED) if moves else "")
            world.schedule()
            daemon.adopt(world.catalog())
            await world.sleep("5m")
    assert [each.headers["authorization"] for each in old.received] == ["Bearer old-key"]
    assert [each.headers["authorization"] for each in new.received] == ["Bearer new-key"] * moves
    assert [each.status for each in world.occurrences()] == ["succeeded" if moves else "failed"]
    assert not world.calls


async def test_a_free_model_runs(world):
    async with ChatServer(says("Done.")).serve() as server:
        world.configure(f'[models.local]\nprovider = "openai"\nbase_url = "{server.origin}/v1"\n{PRICES}')
        world.schedule('model = "local"')
        occurrence = await world.run()
    assert (occurrence.status, occurrence.cost_usd) == ("succeeded", 0)


@pytest.mark.parametrize(
    ("table", "schedule", "key", "cause"),
    [
        ('provider = "openia"', "", "models.local.provider", "openai"),
        (f'provider = "openai"\n{PRICES}', "", "models.local.base_url", "needed"),
        ('base_url = "localhost:8080"', "", "models.local.base_url", "URL"),
        ('base_url = "http://localhost:99999"', "", "models.local.base_url", "65535"),
        ('base_url = "http://me:hunter2@localhost"', "", "models.local.base_url", "api_key_env"),
        ('api_key_env = "sk-hunter2"', "", "models.local.api_key_env", "name"),
        (OPENAI + 'api_key_env = "ANTHROPIC_API_KEY"', "", "models.local.api_key_env", "never"),
        (OPENAI.replace("output_per_mtok = 0", ""), "", "models.local", "for output_per_mtok."),
        (OPENAI + "cache_write_1h_per_mtok = 1", "", "models.local.cache_write_1h_per_mtok", "no effect"),
        (OPENAI, 'model = "local"\nthinking = "adaptive"', "thinking", "effort"),
        (OPENAI, 'model = "local"\ntools = ["web_search"]', "tools", "web_search"),
        (OPENAI, 'child_model = "local"\ntools = ["delegate", "web_fetch"]', "tools", "child_model"),
        (
            OPENAI,
            'model = "local"\ntools = ["fetch"]\noptions.deferred = ["fetch"]',
            "options.deferred",
            "search",
        ),
    ],
)
def test_what_cannot_work_is_refused_by_name(world, table, schedule, key, cause):
    world.configure(f"[models.local]\n{table}")
    world.schedule(schedule)
    with pytest.raises(ConfigError) as raised:
        load_catalog(world.root / "config.toml", {})
    (problem,) = raised.value.problems
    assert (problem.key, raised.value.exit_status) == (key, 2)
    assert cause in problem.cause
    assert "hunter2" not in str(raised.value)
