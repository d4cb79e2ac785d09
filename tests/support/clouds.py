"""The simulator behind each cloud's wire format: its paths, credentials, bodies, framing and errors."""

import hashlib
import hmac
import json
import os
import re
import socket
import struct
import zlib
from base64 import b64decode, b64encode
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cache
from urllib.parse import quote, unquote

import aiohttp
import anyio
import msgspec
from aiohttp import web
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.world import KEY

VERSION = "2026-10-21"


def isolate(monkeypatch, home):
    """Leave the clouds' libraries no credentials to find, no metadata to ask for and no host but loopback."""
    for name in list(os.environ):
        if re.match(r"(?i)AWS_|GOOGLE_|GCE_|CLOUD|AZURE_|IDENTITY_|IMDS_|MSI_|ANTHROPIC_|.*_proxy$", name):
            monkeypatch.delenv(name)
    for name, value in no_lookups(home).items():
        monkeypatch.setenv(name, value)
    resolve = socket.getaddrinfo

    def only_loopback(host, *args, **kwargs):
        assert host in ("127.0.0.1", b"127.0.0.1"), f"A test must not reach {host}."
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)


def no_lookups(home):
    return {
        "HOME": str(home),
        "AWS_EC2_METADATA_DISABLED": "true",
        "BOTO_CONFIG": str(home / "no-boto-config"),
        "GOOGLE_APPLICATION_CREDENTIALS": str(home / "no-google-key"),  # so it looks no further
        "NO_GCE_CHECK": "true",
        "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
    }


class Refusal(Exception):
    pass


@dataclass
class Received:
    path: str
    headers: dict
    raw: bytes


class Front:
    """Checks a request as its platform does, and passes the bytes of each field on to the simulator."""

    provider = ""
    server_tools = ()

    def __init__(self, world):
        self.world = world
        self.received = []
        self.issued = []  # tokens, of which only the newest is valid
        self.token_seconds = 3600
        self.token_status = 200
        self.takes_pings = True

    @asynccontextmanager
    async def serve(self):
        """It takes the place of Anthropic's address and key in the world's environment."""
        self._upstream = self.world.environ.pop("ANTHROPIC_BASE_URL")
        del self.world.environ["ANTHROPIC_API_KEY"]
        app = web.Application(client_max_size=30_000_000)
        app.router.add_route("*", "/token", self._token)
        app.router.add_route("*", "/{path:.*}", self._handle)
        runner = web.AppRunner(app, access_log=None, keepalive_timeout=1e9, shutdown_timeout=0.001)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            self.origin = f"http://127.0.0.1:{runner.addresses[0][1]}"
            self.world.environ |= self.variables()
            async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as self._session:
                yield self
        finally:
            with anyio.CancelScope(shield=True):
                await runner.cleanup()

    def revoke(self):
        self.issued.append("revoked")

    def issue(self):
        self.issued.append(f"dummy-issued-token-{len(self.issued)}-0123456789")
        return self.issued[-1]

    def check_token(self, given):
        if given.removeprefix("Bearer ") not in self.issued[-1:]:
            raise Refusal(401, f"The token {given} is not valid.")

    async def _token(self, http):
        if self.token_status != 200:
            return web.json_response({"error": "invalid_grant"}, status=self.token_status)
        return web.json_response(self.token())

    async def _handle(self, http):
        raw = await http.read()
        self.received.append(Received(unquote(http.raw_path), http.headers, raw))
        try:
            self.authenticate(http, raw)
            path, body = self.translate(http, raw)
            self._check_features(json.loads(msgspec.json.encode(body)))
            data = msgspec.json.encode(body)
            async with self._session.post(
                self._upstream + path, data=data, headers={"x-api-key": KEY}
            ) as reply:
                if reply.status != 200:
                    raise Refusal(reply.status, (await reply.json())["error"]["message"])
                if reply.content_type != "text/event-stream":
                    return web.json_response(self.whole(await reply.json()))
                return await self._relay(http, reply)
        except Refusal as refusal:
            return self.error(*refusal.args)

    def _check_features(self, body):
        if "diagnostics" in body or ("cache_control" in body and self.provider == "bedrock"):
            raise Refusal(400, "Extra inputs are not permitted")
        if any(
            not tool.get("type", "custom").startswith(("custom", *self.server_tools))
            for tool in body.get("tools", ())
        ):
            raise Refusal(400, "tools: Input tag does not match any of the expected tags")
        if body.get("max_tokens") == 0 and not self.takes_pings:
            raise Refusal(400, "max_tokens: must be greater than or equal to 1")

    async def _relay(self, http, reply):
        response = web.StreamResponse(headers={"content-type": self.stream_type})
        await response.prepare(http)
        async for line in reply.content:
            await response.write(self.framed(line))
        await response.write_eof()
        return response

    stream_type = "text/event-stream"

    def framed(self, line):
        return line

    def whole(self, message):
        return message


def _fields(raw):
    return msgspec.json.decode(raw, type=dict[str, msgspec.Raw])


def _take(body, key):
    return json.loads(bytes(body.pop(key, b"null")))


class Bedrock(Front):
    provider = "bedrock"
    server_tools = ("tool_search",)
    stream_type = "application/vnd.amazon.eventstream"
    BEARER = "dummy-bedrock-bearer"

    def __init__(self, world):
        super().__init__(world)
        self.keys = {"DUMMYACCESSKEY": "dummy-aws-secret"}
        self.corrupts = False

    def variables(self):
        ((access, secret),) = self.keys.items()
        return {
            "ANTHROPIC_BEDROCK_BASE_URL": self.origin,
            "AWS_REGION": "eu-west-1",
            "AWS_ACCESS_KEY_ID": access,
            "AWS_SECRET_ACCESS_KEY": secret,
        }

    def token(self):
        """As a container's credentials endpoint answers."""
        ((access, secret),) = self.keys.items()
        expiry = "2999-01-01T00:00:00Z"
        return {"AccessKeyId": access, "SecretAccessKey": secret, "Token": self.issue(), "Expiration": expiry}

    def authenticate(self, http, raw):
        given = http.headers.get("authorization", "")
        if given == f"Bearer {self.BEARER}":
            return
        pattern = (
            r"AWS4-HMAC-SHA256 Credential=(\w+)/(\d+/eu-west-1/bedrock/aws4_request), "
            r"SignedHeaders=(\S+), Signature=(\w+)"
        )
        if not (signed := re.fullmatch(pattern, given)):
            raise Refusal(403, "Missing Authentication Token")
        access, scope, names, signature = signed.groups()
        token = http.headers.get("x-amz-security-token")
        if access not in self.keys or (token and token not in self.issued[-1:]):
            raise Refusal(403, f"The security token included in the request is expired: {token}")
        headers = "".join(f"{name}:{' '.join(http.headers[name].split())}\n" for name in names.split(";"))
        canonical = "\n".join(
            ["POST", quote(http.raw_path), "", headers, names, hashlib.sha256(raw).hexdigest()]
        )
        text = [
            "AWS4-HMAC-SHA256",
            http.headers["x-amz-date"],
            scope,
            hashlib.sha256(canonical.encode()).hexdigest(),
        ]
        key = f"AWS4{self.keys[access]}".encode()
        for part in (*scope.split("/"), "\n".join(text)):
            key = hmac.digest(key, part.encode(), "sha256")
        if key.hex() != signature:
            raise Refusal(
                403, "The request signature we calculated does not match the signature you provided."
            )

    def translate(self, http, raw):
        route = re.fullmatch(
            r"/model/([^/]+)/(invoke|invoke-with-response-stream|count-tokens)", http.raw_path
        )
        if not route:
            raise Refusal(404, "UnknownOperationException")
        model, action = unquote(route[1]), route[2]
        counts = action == "count-tokens"
        body = _fields(b64decode(json.loads(raw)["input"]["invokeModel"]["body"]) if counts else raw)
        if model.startswith("anthropic.") != counts:
            raise Refusal(400, "The provided model identifier is invalid.")
        version = "bedrock-2023-05-31" if re.search("-4-[56]", model) else VERSION
        if (
            _take(body, "anthropic_version") != version
            or {"model", "stream"} & set(body)
            or "max_tokens" not in body
        ):
            raise Refusal(400, "Malformed input request")
        if counts:
            del body["max_tokens"]
            return "/v1/messages/count_tokens", {"model": model, **body}
        return "/v1/messages", {"model": model, **body, **({} if action == "invoke" else {"stream": True})}

    def whole(self, message):
        return {"inputTokens": message["input_tokens"]} if "input_tokens" in message else message

    def framed(self, line):
        if not line.startswith(b"data: "):
            return b""
        data = line.removeprefix(b"data: ").strip()
        if json.loads(data)["type"] == "error":
            kind = {":message-type": "exception", ":exception-type": "modelStreamErrorException"}
            return self._frame(kind, {"message": "The stream broke off."})
        return self._frame(
            {":message-type": "event", ":event-type": "chunk"}, {"bytes": b64encode(data).decode()}
        )

    def _frame(self, headers, payload):
        head = b"".join(
            struct.pack(
                f"!B{len(name)}sBH{len(value)}s", len(name), name.encode(), 7, len(value), value.encode()
            )
            for name, value in {**headers, ":content-type": "application/json"}.items()
        )
        content = head + json.dumps(payload).encode()
        prelude = struct.pack("!II", len(content) + 16, len(head))
        message = prelude + struct.pack("!I", zlib.crc32(prelude)) + content
        return message + struct.pack("!I", zlib.crc32(message) ^ self.corrupts)

    def error(self, status, message):
        kinds = {400: "Validation", 403: "AccessDenied", 404: "ResourceNotFound", 429: "Throttling"}
        kind = f"{kinds.get(status, 'ServiceUnavailable')}Exception:http://internal.example.org/"
        headers = {"x-amzn-ErrorType": kind, "x-amzn-RequestId": "front-request"}
        body = {"Message" if status == 403 else "message": message}
        return web.json_response(body, status=min(status, 503), headers=headers)


@cache
def _private_key():
    return rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


class Vertex(Front):
    provider = "vertex"
    server_tools = ("tool_search", "web_search_20250305")

    def key_file(self):
        return {
            "type": "service_account",
            "project_id": "dummy-project",
            "client_email": "dummy@example.org",
            "private_key": _private_key().decode(),
            "token_uri": f"{self.origin}/token",
        }

    def variables(self):
        (self.world.root / "google.json").write_text(json.dumps(self.key_file()))
        return {
            "ANTHROPIC_VERTEX_BASE_URL": f"{self.origin}/v1",
            "GOOGLE_APPLICATION_CREDENTIALS": "google.json",
        }

    def token(self):
        return {"access_token": self.issue(), "expires_in": self.token_seconds}

    def authenticate(self, http, raw):
        self.check_token(http.headers.get("authorization", ""))

    def translate(self, http, raw):
        pattern = (
            r"/v1/projects/[\w-]+/locations/[\w-]+/publishers/anthropic/models/(.+):(streamRaw|raw)Predict"
        )
        if not (route := re.fullmatch(pattern, http.path)):
            raise Refusal(404, "The requested URL was not found on this server.")
        body, counts = _fields(raw), route[1] == "count-tokens"
        is_framed_right = ("stream" in body) == (route[2] == "streamRaw")
        if _take(body, "anthropic_version") != VERSION or ("model" in body) != counts or not is_framed_right:
            raise Refusal(400, "Extra inputs are not permitted")
        return (
            ("/v1/messages/count_tokens", body) if counts else ("/v1/messages", {"model": route[1], **body})
        )

    def error(self, status, message):
        kinds = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 404: "NOT_FOUND"}
        error = {"code": status, "message": message, "status": kinds.get(status, "RESOURCE_EXHAUSTED")}
        return web.json_response([{"error": error}], status=status)


class Foundry(Front):
    provider = "foundry"
    API_KEY = "dummy-foundry-key"

    def variables(self):
        return {
            "ANTHROPIC_FOUNDRY_BASE_URL": f"{self.origin}/anthropic/",
            "ANTHROPIC_FOUNDRY_API_KEY": self.API_KEY,
        }

    def token(self):
        """As App Service's managed identity answers."""
        return {"access_token": self.issue(), "expires_on": "32472144000", "token_type": "Bearer"}

    def authenticate(self, http, raw):
        if http.headers.get("api-key") != self.API_KEY:
            self.check_token(http.headers.get("authorization", ""))

    def translate(self, http, raw):
        if not re.fullmatch("/anthropic/v1/messages(/count_tokens)?", http.path):
            raise Refusal(404, "Resource not found")
        if http.headers.get("anthropic-version") != VERSION:
            raise Refusal(400, "anthropic-version: header is required")
        return http.path.removeprefix("/anthropic"), _fields(raw)

    def error(self, status, message):
        error = {"code": "DeploymentNotFound" if status == 404 else str(status), "message": message}
        return web.json_response(
            {"error": error}, status=status, headers={"apim-request-id": "front-request"}
        )
