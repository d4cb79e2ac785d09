"""The way to a provider: TLS, proxies, timeouts and the number of connections."""

import socket
import ssl

import anyio
import httpx2
import pytest
import trustme
from anyio.from_thread import start_blocking_portal

from tests.support.chat_server import DROP, HANG, PAUSE, ChatServer, delta, says, usage
from tests.support.command import command_in, until
from tests.support.sinks import Answer, WebhookSink, closed_port
from warmcron.providers.connections import transport_for
from warmcron.providers.provider import Progress
from warmcron.providers.sending import attempt
from warmcron.simulator.script import Broken, Say, in_order


@pytest.fixture
def warmcron(tmp_path, existing_journal):
    with command_in(tmp_path) as command:
        command.schedule()
        yield command


@pytest.fixture
def secure(warmcron):
    """The schedule's model is behind TLS, with a certificate that the process trusts."""
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    warmcron.write("authority.pem", authority.cert_pem.bytes().decode())
    warmcron.environ["SSL_CERT_FILE"] = str(warmcron.root / "authority.pem")
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(ChatServer(says("Done.")).serve(tls)) as server,
    ):
        warmcron.configure(server.table())
        warmcron.schedule('model = "local"')
        yield server


def first_failure(warmcron, **environ):
    return logged_failure(warmcron, warmcron.start("run", "job", **environ))


def logged_failure(warmcron, run):
    until(lambda: "The connection to the provider failed" in run.err)
    return warmcron.json("logs", "--event", "model.attempt.failed")[0]


@pytest.mark.parametrize("ending", [[], [HANG], [DROP]])
def test_a_stream_arrives_whole_however_it_is_paced_and_ended(warmcron, secure, ending):
    words = [f"word{number} " for number in range(40)] + ["long" * 20_000, " last"]
    trickle = [chunk for word in words for chunk in (delta(content=word), PAUSE)]
    secure.replies = [[*trickle, delta("stop"), PAUSE, usage(), *ending]]

    assert "".join(words) in warmcron("run", "job").out
    assert len(secure.received) == 1


def test_a_server_whose_certificate_is_not_trusted_is_sent_nothing(warmcron, secure):
    failure = first_failure(warmcron, SSL_CERT_FILE=None)

    assert "certificate" in failure["error"]
    assert (float(failure["cost_usd"]), secure.received) == (0, [])


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
def test_requests_go_through_the_proxy_in_the_environment(warmcron, variable):
    with WebhookSink() as proxy:
        proxy.answer(403)
        warmcron("run", "job", status=1, **{variable: f"me:secret@{proxy.address}"})

    (request,) = proxy.received
    assert request.path == f"{warmcron.environ['ANTHROPIC_BASE_URL']}/v1/messages"
    assert request.json["stream"]  # read by its stated length, which some gateways insist on
    assert request.headers["Proxy-Authorization"] == "Basic bWU6c2VjcmV0"


def test_a_proxy_that_refuses_a_tunnel_is_named_without_its_password(warmcron, secure):
    with WebhookSink() as proxy:
        failure = first_failure(warmcron, HTTPS_PROXY=f"http://me:secret@{proxy.address}")

    assert "the proxy answered 501" in failure["error"]
    assert "secret" not in failure["error"]
    assert float(failure["cost_usd"]) == 0


def test_a_redirect_takes_nothing_to_another_host(warmcron):
    elsewhere = warmcron.environ["ANTHROPIC_BASE_URL"].replace("127.0.0.1", "localhost")
    with WebhookSink() as gateway:
        gateway.answer(Answer(307, {"Location": f"{elsewhere}/v1/messages"}))
        failure = first_failure(
            warmcron, ANTHROPIC_BASE_URL=gateway.url, ANTHROPIC_CUSTOM_HEADERS="X-Key: dummy"
        )

    assert "127.0.0.1 redirects to localhost" in failure["error"]
    assert (float(failure["cost_usd"]), warmcron.sim.exchanges) == (0, [])


@pytest.mark.anyio
async def test_an_upload_that_nobody_reads_times_out(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        progress = Progress()
        async with httpx2.AsyncClient(transport=transport_for(url), timeout=0.2) as client:
            failure = await attempt(client.post(url, content=bytes(30_000_000)), progress, httpx2.HTTPError)
    assert "timed out while sending the request" in failure.message
    assert progress.may_be_billed


async def test_a_silent_stream_times_out_and_is_charged_an_estimate(world):
    world.expects_rejections = True
    world.configure()
    world.schedule()
    world.sim.model = in_order(Broken(Say("Half of an answer."), "hang"), Say("Done."))
    assert (await world.run()).status == "succeeded"
    (failure,) = world.events("model.attempt.failed")
    assert "timed out while waiting for the reply" in failure.fields["error"]
    assert float(failure.fields["cost_usd"]) > 0


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_a_refused_connection_names_its_address_and_is_free(warmcron, provider):
    with closed_port() as address:
        table = f'provider = "{provider}"\nbase_url = "http://{address}"'
        warmcron.configure(f"[models.claude-sonnet-5-5]\n{table}\ninput_per_mtok = 1\noutput_per_mtok = 1")
        failure = first_failure(warmcron)

    assert address.partition(":")[2] in failure["error"]
    assert float(failure["cost_usd"]) == 0


def test_a_request_that_is_read_and_never_answered_is_charged_an_estimate(warmcron):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        run = warmcron.start("run", "job", ANTHROPIC_BASE_URL=f"http://127.0.0.1:{server.getsockname()[1]}")
        with server.accept()[0] as connection:
            connection.recv(1_000_000)
        failure = logged_failure(warmcron, run)

    assert float(failure["cost_usd"]) > 0


@pytest.mark.anyio
async def test_more_requests_than_the_librarys_default_pool_holds_are_sent_at_once(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    async with (
        ChatServer([delta(content="Hm"), HANG]).serve() as server,
        httpx2.AsyncClient(transport=transport_for(server.origin), timeout=None) as client,
        anyio.create_task_group() as requests,
    ):
        for _ in range(150):
            requests.start_soon(client.post, f"{server.origin}/v1/messages")
        with anyio.move_on_after(30):
            while len(server.received) < 150:  # noqa: ASYNC110
                await anyio.sleep(0.02)
        requests.cancel_scope.cancel()
    assert len(server.received) == 150


def test_a_socks_proxy_matters_only_where_it_would_be_used(warmcron):
    with closed_port() as address:
        socks = f"socks5://me:hunter2@{address}"
        warmcron("run", "job", ALL_PROXY=socks, NO_PROXY="127.0.0.1")
        refused = first_failure(warmcron, ALL_PROXY=socks)

    assert "ALL_PROXY must name an HTTP proxy" in refused["error"]
    assert "hunter2" not in refused["error"]
    assert float(refused["cost_usd"]) == 0


def test_a_host_in_no_proxy_is_reached_directly(warmcron):
    with WebhookSink() as proxy:
        warmcron("run", "job", HTTP_PROXY=proxy.url, NO_PROXY="localhost, 127.0.0.1")

    assert not proxy.received
