"""A config folder with a home folder beside it, and the servers that sandboxed programs talk to."""

import io
import json
import os
import shlex
import ssl
import subprocess
import tarfile
import threading
import zipfile
from base64 import b64encode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from textwrap import dedent

import trustme

from tests.tools.bench import Bench

PUSH_TOKEN = "push-token-4f9c2a7e"
GIT = ("git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "init.defaultBranch=main")


class Box(Bench):
    def __init__(self, top):
        super().__init__(top / "config")
        self.top, self.workspace = top, top / "config/workspaces/job"
        self.workspace.mkdir(parents=True)
        self.environment["HOME"] = str(self.write("../home/.profile", "home-data").parent.resolve())
        self.user = None  # who runs the sandbox and owns every file, if that is not the test's user

    def job(self, sandbox="true", settings="", tools='["shell"]'):
        toolset = self.toolset(f"tools = {tools}\nsandbox = {sandbox}", settings)
        for path in self.top.rglob("*") if self.user else ():
            os.lchown(path, self.user, self.user)
        return toolset

    async def sh(self, command, sandbox="true"):
        return await self.call(self.job(sandbox), "shell", command=command)

    async def attempts(self, setup, sandbox="true", **statements):
        """Run each Python statement in the sandbox. Gives "ok" for it, or the name of its error."""
        self.write("workspaces/job/attempts.py", ATTEMPTS)
        given = shlex.quote(json.dumps([dedent(setup), statements]))
        output = await self.sh(f"python3 -I attempts.py {given}", sandbox)
        assert not output.is_error, output.text
        return json.loads(output.text.splitlines()[0])


ATTEMPTS = """
import errno, json, os, signal, socket, sys
from socket import *
setup, statements = json.loads(sys.argv[1])
exec(setup)
outcomes = {}
for name, statement in statements.items():
    try:
        exec(statement)
        outcomes[name] = "ok"
    except OSError as failure:
        outcomes[name] = errno.errorcode.get(failure.errno, str(failure))
print(json.dumps(outcomes))
"""


def git(*arguments):
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull}
    done = subprocess.run([*GIT, *map(str, arguments)], env=environment, capture_output=True, check=True)
    return done.stdout.decode().strip()


def wheel(name, source):
    data, info = io.BytesIO(), f"{name}-1.0.dist-info"
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr(f"{name}.py", source)
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    return data.getvalue()


def tarball(files):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return data.getvalue()


class Forge(ThreadingHTTPServer):
    """Serves git repositories, to which only `PUSH_TOKEN` can push, a Python index and an npm registry."""

    def __init__(self, folder, *, tls):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.requests = folder, []
        self.host = f"localhost:{self.server_port}"
        self.url = f"http{'s' * tls}://{self.host}"
        self.authority = folder / "authority.pem"
        folder.mkdir()
        authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.cert_pem.write_to_path(self.authority)
        if tls:
            authority.issue_cert("localhost").configure_cert(context)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        package = {"name": "greeting", "version": "1.0.0"}
        release = package | {"dist": {"tarball": f"{self.url}/npm/greeting.tgz"}}
        self.files = {
            "/hello": b"Hello.",
            "/simple/greeting/": b'<a href="/greeting-1.0-py3-none-any.whl">greeting</a>',
            "/greeting-1.0-py3-none-any.whl": wheel("greeting", 'WORD = "Hello"'),
            "/npm/greeting": json.dumps(package | {"versions": {"1.0.0": release}}).encode(),
            "/npm/greeting.tgz": tarball(
                {"package.json": json.dumps(package), "index.js": "exports.word='Hi'"}
            ),
        }

    def repository(self, files):
        """Make `project.git`, with one commit."""
        draft, bare = self.folder / "draft", self.folder / "project.git"
        git("init", draft)
        for name, text in files.items():
            (draft / name).write_text(dedent(text))
        git("-C", draft, "add", ".")
        git("-C", draft, "commit", "-m", "Start")
        git("clone", "--bare", draft, bare)
        return bare


@contextmanager
def forge(folder, *, tls=False):
    with Forge(folder, tls=tls) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path.startswith("/project.git/"):
            self._git(body)
        elif self.path == "/echo":
            self._reply(200, body)
        else:
            kind = "application/json" if self.path == "/npm/greeting" else "text/html"
            found = self.server.files.get(self.path)
            self._reply(200 if found else 404, found or b"", {"Content-Type": kind})

    do_POST = do_GET  # noqa: N815

    def _git(self, body):
        login = b64encode(f"x-access-token:{PUSH_TOKEN}".encode()).decode()
        if "receive-pack" in self.path and self.headers["Authorization"] != f"Basic {login}":
            self._reply(401, b"", {"WWW-Authenticate": 'Basic realm="git"'})
            return
        path, _, query = self.path.partition("?")
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "test",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        done = subprocess.run(
            ["git", "http-backend"], input=body, env=variables, capture_output=True, check=True
        )
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        self._reply(200, content, dict(line.split(": ", 1) for line in head.decode().splitlines()))

    def _reply(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
