"""What a sandboxed command can connect to. Every listener here is the test's own."""

import select
import shutil
import socket
from contextlib import ExitStack

import anyio
import pytest

from tests.sandbox.support import forge
from tests.tools.bench import until

pytestmark = pytest.mark.anyio


def allowing(server):
    return f'{{ hosts = ["{server.host}"], read = ["{server.authority}"] }}'


async def test_no_local_socket_of_any_kind_is_reached(any_box):
    addresses = {
        "tcp": (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
        "udp": (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
        "unix": (socket.AF_UNIX, socket.SOCK_STREAM, str(any_box.top / "service")),
        "in_workspace": (socket.AF_UNIX, socket.SOCK_STREAM, str(any_box.workspace / "service")),
        "datagrams": (socket.AF_UNIX, socket.SOCK_DGRAM, str(any_box.top / "log")),
        "abstract": (socket.AF_UNIX, socket.SOCK_STREAM, f"\0{any_box.top}"),
    }
    with ExitStack() as stack:
        listeners = {}
        for name, (family, kind, address) in addresses.items():
            listeners[name] = stack.enter_context(socket.socket(family, kind))
            listeners[name].bind(address)
            if kind == socket.SOCK_STREAM:
                listeners[name].listen()
        outcomes = await any_box.attempts(
            "\n".join(f"{name} = {each.getsockname()!r}" for name, each in listeners.items()),
            tcp="socket().connect(tcp)",
            mapped="socket(AF_INET6).connect(('::ffff:127.0.0.1', tcp[1]))",
            fast_open="socket().sendto(b'x', 0x20000000, tcp)",
            multipath="socket(AF_INET, SOCK_STREAM, 262).connect(tcp)",
            udp="socket(AF_INET, SOCK_DGRAM).sendto(b'x', udp)",
            unix="socket(AF_UNIX).connect(unix)",
            in_workspace="socket(AF_UNIX).connect(in_workspace)",
            linked="os.symlink(unix, link := os.environ['TMPDIR'] + '/link'); socket(AF_UNIX).connect(link)",
            abstract="socket(AF_UNIX).connect(abstract)",
            datagram="socket(AF_UNIX, SOCK_DGRAM).sendto(b'x', datagrams)",
            from_pair="socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b'x', datagrams)",
        )
        assert "ok" not in outcomes.values(), outcomes
        assert select.select(listeners.values(), [], [], 0)[0] == []


async def test_the_proxys_port_is_no_way_to_another_address(any_box):
    async def listen_on_the_same_port():
        await until(lambda: (any_box.workspace / "port").exists())
        port = int((any_box.workspace / "port").read_text())
        stack.enter_context(socket.create_server(("127.0.0.2", port)))
        (any_box.workspace / "listening").touch()

    setup = """
        port = int(os.environ["https_proxy"].rpartition(":")[2])
        open("draft", "w").write(str(port)); os.rename("draft", "port")
        while not os.path.exists("listening"): pass
    """
    with ExitStack() as stack:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(listen_on_the_same_port)
            outcomes = await any_box.attempts(setup, other="socket().connect(('127.0.0.2', port))")
    assert outcomes == {"other": "EACCES"}


async def test_a_test_suite_can_talk_to_servers_of_its_own(any_box):
    setup = """
        from urllib.request import urlopen
        from http.server import HTTPServer, SimpleHTTPRequestHandler as Handler
        import threading
        def talk(family, address):
            server, client = socket(family), socket(family)
            server.bind(address); server.listen(); client.connect(server.getsockname()); client.send(b"x")
            assert server.accept()[0].recv(1) == b"x"
        del os.environ["no_proxy"], os.environ["NO_PROXY"]  # as a program that ignores them
        web = HTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=web.serve_forever, daemon=True).start()
    """
    outcomes = await any_box.attempts(
        setup,
        tcp="talk(AF_INET, ('127.0.0.1', 0))",
        unix="talk(AF_UNIX, os.environ['TMPDIR'] + '/socket')",
        by_proxy="urlopen('http://localhost:%d/attempts.py' % web.server_port).read()",
        on_loopback_only="assert socket().getsockopt(SOL_SOCKET, SO_BINDTODEVICE, 16) == b'lo\\0'",
        leave_loopback="socket().setsockopt(SOL_SOCKET, SO_BINDTODEVICE, b'')",
    )
    assert outcomes.pop("leave_loopback") == "EPERM"
    assert set(outcomes.values()) == {"ok"}


async def test_a_line_can_wait_for_its_own_server_to_start(box):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    line = f"""
        echo up > page; curl -s localhost:{port}/page || echo down
        python3 -m http.server {port} > /dev/null 2>&1 &
        until curl -s localhost:{port}/page; do sleep 0.05; done
    """
    assert (await box.sh(line, '{ hosts = "example.com" }')).text == "down\nup\n"


@pytest.mark.parametrize("tls", [False, True], ids=["http", "https"])
async def test_curl_and_git_reach_a_listed_host_and_no_other(any_box, tls):
    with forge(any_box.top / "listed", tls=tls) as listed, forge(any_box.top / "other", tls=tls) as other:
        job = any_box.job(allowing(listed))
        listed.repository({"README": "Cloned."})
        line = f"""
            export CURL_CA_BUNDLE={listed.authority} GIT_SSL_CAINFO={listed.authority}
            curl -sS {listed.url}/hello && git clone -q {listed.url}/project.git && cat project/README &&
            head -c 3000000 /dev/urandom > big && curl -sS --data-binary @big {listed.url}/echo | cmp - big
        """
        assert (await any_box.call(job, "shell", command=line)).text == "Hello.Cloned."
        for option in ("", "--noproxy '*'"):
            refused = await any_box.call(job, "shell", command=f"curl -fsS {option} {other.url}/hello")
            assert refused.is_error
            assert f"{other.server_port}. The sandbox can" in refused.text
            assert f"to {listed.host}." in refused.text
        assert other.requests == []


async def test_pip_and_npm_install_from_a_listed_host(box):
    if not shutil.which("npm"):
        pytest.skip("npm is not installed")
    with forge(box.top / "forge", tls=True) as server:
        line = f"""
            set -e; export NODE_EXTRA_CA_CERTS={server.authority}
            export PIP_CERT={server.authority} PIP_CONFIG_FILE=/dev/null PIP_DISABLE_PIP_VERSION_CHECK=1
            pip=$(echo $(python3 -c 'import ensurepip; print(*ensurepip.__path__)')/_bundled/pip*.whl)/pip
            python3 $pip install -q --target . --index-url {server.url}/simple greeting 2>&1
            python3 -c 'import greeting; print(greeting.WORD)'
            npm install -s --no-audit --no-update-notifier --prefix . --registry {server.url}/npm greeting
            node -p 'require("greeting").word'
        """
        output = await box.sh(line, allowing(server))
    assert output.text.split("[stderr]")[0].split()[-2:] == ["Hello", "Hi"], output.text


@pytest.mark.parametrize(
    ("hosts", "why"), [("[]", "It has no network"), ('["*"]', "a private address, which no wildcard covers")]
)
async def test_a_private_address_must_be_listed_by_name(box, hosts, why):
    with forge(box.top / "forge") as server:
        output = await box.sh(f"curl -sS --noproxy '' {server.url}/hello", f"{{ hosts = {hosts} }}")
    assert why in output.text
    assert server.requests == []


async def test_a_plain_request_is_for_the_host_that_was_checked(box):
    with forge(box.top / "one") as one, forge(box.top / "two") as two:
        line = f"curl -sS -H 'Host: other.example' {one.url}/hello {two.url}/hello"
        output = await box.sh(line, f'{{ hosts = ["{one.host}", "{two.host}"] }}')
    assert output.text == "Hello.Hello."
    assert [headers["Host"] for server in (one, two) for _, headers in server.requests] == [
        one.host,
        two.host,
    ]


async def test_the_proxy_answers_nonsense_and_a_host_that_is_down_with_the_cause(box):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        line = f"""
            curl -sS http://{host}/
            for target in / http://{host}0000/ 'http://['
            do curl -sS --request-target $target http://{host}/; done
        """
        output = await box.sh(line, f'{{ hosts = ["{host}"] }}')
    assert f"cannot reach {host}" in output.text
    assert output.text.count("cannot read the request") == 3


async def test_a_name_that_a_resolver_would_cut_short_is_not_looked_up(box):
    setup = """
        proxy = create_connection(("127.0.0.1", int(os.environ["https_proxy"].rpartition(":")[2])))
        proxy.sendall(b"CONNECT localhost\\0.example.test:1 HTTP/1.1\\r\\n\\r\\n")
    """
    outcomes = await box.attempts(
        setup, '{ hosts = ["*.example.test"] }', answer="assert b' 400 ' in proxy.recv(99)"
    )
    assert outcomes == {"answer": "ok"}
