"""Delivers to an HTTP endpoint: a JSON webhook or a dead-man URL."""

import json
from base64 import b64encode
from collections.abc import AsyncIterator
from dataclasses import asdict
from datetime import datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from warmcron import proxies
from warmcron.delivery.failures import Failure, FailureKind, describe, of_http_status
from warmcron.store import result_files
from warmcron.store.records import Delivery, ResultFile
from warmcron.store.states import DeliveryKind
from warmcron.store.store import Store

# Past aiohttp's own 8 KB, an acknowledgement would count as none, and the message be sent again.
_MAX_HEADER_BYTES = 65_536
_INVALID_URL = Failure(FailureKind.REFUSED, "the URL is not valid; correct it in the config")


async def call(delivery: Delivery, url: str, store: Store) -> Failure | None:
    """POST a delivery as JSON, or GET a dead-man URL. Returns None on success."""
    try:
        address = urlsplit(url)
    except ValueError:
        return _INVALID_URL
    method, body = "GET", None
    headers = {"Idempotency-Key": delivery.id, "User-Agent": "warmcron"}
    if delivery.kind is not DeliveryKind.DEADMAN:
        parts = _parts(delivery)
        method, body = "POST", _streamed(parts, delivery, store)
        # Many receivers cannot read a chunked request.
        headers |= {"Content-Type": "application/json", "Content-Length": str(sum(map(_length, parts)))}
    elif delivery.facts.get("failed"):
        # Healthchecks began this convention. A monitor that lacks it sees no ping, and complains of that.
        url = address._replace(path=f"{address.path.rstrip('/')}/fail").geturl()
    # By itself, aiohttp would pass over ALL_PROXY, and take a SOCKS proxy for an HTTP one.
    proxy = proxies.proxy_for(address.scheme, address.netloc.rpartition("@")[2], proxies.configured())
    if proxy and not proxies.speaks_http(proxy):
        return Failure(FailureKind.NOT_TAKEN, proxies.unusable(address.scheme).rstrip("."))
    try:
        async with (
            aiohttp.ClientSession(trust_env=True, proxy=proxy, max_field_size=_MAX_HEADER_BYTES) as client,
            client.request(method, url, data=body, headers=headers, allow_redirects=False) as answer,
        ):
            if 200 <= answer.status < 300:
                return None
            delay = _delay(answer.headers.get("Retry-After", ""), store.clock.now())
            return of_http_status(answer.status, delay)
    except aiohttp.InvalidURL:
        return _INVALID_URL
    except aiohttp.ClientError as error:
        return Failure(FailureKind.UNCERTAIN, f"the request failed: {describe(error)}")


def _parts(delivery: Delivery) -> list[bytes | ResultFile]:
    """The JSON in order, where a file stands for its content in Base64."""
    payload = _payload(delivery)
    if not delivery.files:
        return [json.dumps(payload).encode()]
    del payload["files"]
    parts: list[bytes | ResultFile] = [f'{json.dumps(payload)[:-1]}, "files": ['.encode()]
    for at, file in enumerate(delivery.files):
        parts += [f'{", " * bool(at)}{json.dumps(asdict(file))[:-1]}, "base64": "'.encode(), file, b'"}']
    return [*parts, b"]}"]


def _length(part: bytes | ResultFile) -> int:
    return len(part) if isinstance(part, bytes) else (part.size + 2) // 3 * 4


async def _streamed(
    parts: list[bytes | ResultFile], delivery: Delivery, store: Store
) -> AsyncIterator[bytes]:
    for part in parts:
        if isinstance(part, bytes):
            yield part
        else:
            async for chunk in result_files.stream(store.read, str(delivery.occurrence_id), part):
                yield b64encode(chunk)


def _payload(delivery: Delivery) -> dict[str, Any]:
    return delivery.facts | {
        "delivery_id": delivery.id,
        "kind": delivery.kind,
        "created_at": delivery.created_at.isoformat(),
        "title": delivery.title,
        "text": delivery.body,
    }


def _delay(retry_after: str, now: datetime) -> timedelta:
    """The delay that a Retry-After header asks for, or zero if it cannot be read."""
    try:
        if retry_after.isdecimal():
            return timedelta(seconds=int(retry_after))
        return parsedate_to_datetime(retry_after) - now
    except ValueError, TypeError, OverflowError:
        return timedelta(0)
