"""`fetch`, sources and tools behind the operator's proxy."""

import socket
import ssl

import pytest
import trustme

from tests.support.command import command_in
from tests.support.forward_proxy import PASSWORD, ForwardProxy
from tests.support.site import Page, Site
from warmcron.simulator.script import Say, finish, tool_use
from warmcron.tools.sandbox import kernel

pytestmark = pytest.mark.anyio

# No test looks a name up, or connects to one of these addresses.
NAMES = {"news.example.org": "93.184.215.14", "wiki.example.org": "10.0.0.7"}


@pytest.fixture
def proxy(monkeypatch):
    def look_up(host, *rest, **options):
        host = host.decode() if isinstance(host, bytes) else host
        if host != "127.0.0.1" and host not in NAMES:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return real(NAMES.get(host, host), *rest, **options)

    real = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    with ForwardProxy() as server:
        for name, value in {"http_proxy": server.url, "https_proxy": server.url, "no_proxy": ""}.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def site():
    with Site() as server:
        server.pages["/"] = "All is well."
        yield server


async def fetch(bench, url, hosts="[]"):
    toolset = bench.toolset(f'tools = ["fetch"]\noptions.fetch_hosts = {hosts}')
    return (await bench.call(toolset, "fetch", url=url)).text


async def test_a_listed_host_is_fetched_through_the_proxy_unless_no_proxy_names_it(
    bench, proxy, site, monkeypatch
):
    proxy.ports["wiki.example.org:80"] = site.port
    assert await fetch(bench, "http://wiki.example.org/", '["wiki.example.org"]') == "All is well."
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert await fetch(bench, site.url, '["127.0.0.1"]') == "All is well."
    assert proxy.asked == ["GET wiki.example.org:80"]


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("https://wiki.example.org/", "private address"),
        ("https://wiki/", "private address"),
        ("http://10.0.0.7/", "private address"),
        ("https://[::ffff:10.0.0.7]/", "private address"),
        ("http://167772167/", "private address"),
        ("http://news.example.org/", "Try https://"),
        ("http://unknown.example.org/", "Try https://"),
    ],
)
async def test_the_proxy_is_never_asked_for_what_could_be_a_private_address(bench, proxy, url, cause):
    assert cause in await fetch(bench, url)
    assert not proxy.asked


async def test_a_redirect_through_the_proxy_is_checked_too(bench, proxy, site):
    proxy.ports["93.184.215.14:80"] = site.port
    site.pages["/go"] = Page(status=302, headers={"Location": "https://wiki.example.org/"})
    assert "private address" in await fetch(bench, "http://93.184.215.14/go")
    assert proxy.asked == ["GET 93.184.215.14:80"]


@pytest.mark.parametrize("host", ["news.example.org", "unknown.example.org"])
async def test_a_proxys_refusal_is_named_without_its_login(bench, proxy, host):
    assert await fetch(bench, f"https://{host}/") == f"Cannot fetch https://{host}/: the proxy answered 403."


async def test_a_proxy_that_cannot_be_used_is_not_bypassed(bench, proxy, site, monkeypatch):
    monkeypatch.setenv("http_proxy", "socks5://127.0.0.1:1")
    assert "must name an HTTP proxy" in await fetch(bench, site.url, '["127.0.0.1"]')
    assert not site.answered


def test_a_proxy_in_dotenv_serves_sources_commands_and_the_sandbox_and_its_password_is_masked(
    tmp_path, existing_journal, site
):
    if obstacle := kernel.obstacle():
        pytest.skip(f"this machine cannot enforce a sandbox: {obstacle}")
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("news.example.org").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    get = "curl -sS https://news.example.org/ http://news.example.org/ https://news.example.org:444/"
    with ForwardProxy() as proxy, Site(tls) as secure, command_in(tmp_path) as warmcron:
        secure.pages["/"] = "Sent in secret."
        proxy.ports = {"news.example.org:443": secure.port, "news.example.org:80": site.port}
        warmcron.write(".env", f"HTTP_PROXY={proxy.url}\nHTTPS_PROXY={proxy.url}\nNO_PROXY=127.0.0.1\n")
        warmcron.configure(f'[tools.get]\ndescription = "Gets."\ncommand = ["sh", "-c", "{get}; env"]')
        warmcron.schedule("""
            tools = ["get", "shell"]
            sources = ["https://news.example.org/"]
            options.fetch_hosts = ["news.example.org"]
            sandbox = { hosts = ["news.example.org"] }
        """)
        warmcron.script(Say(tool_use("get"), tool_use("shell", command=f"{get}; env")), Say(finish("Done.")))
        warmcron(
            "run",
            "job",
            SSL_CERT_FILE=str(tmp_path / "authority.pem"),
            CURL_CA_BUNDLE=str(tmp_path / "authority.pem"),
        )

    first, second = warmcron.sim.exchanges
    assert "Sent in secret." in str(first.asked.body["messages"])
    command, sandboxed = (each.text for each in second.asked.results)
    for text in (command, sandboxed):
        assert "Sent in secret.All is well." in text
        assert PASSWORD not in text
    assert "http_proxy=[secret]" in command
    assert str(proxy.server_port) not in sandboxed
    assert proxy.asked.count("CONNECT news.example.org:444") == 2
