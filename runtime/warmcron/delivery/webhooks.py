"""Delivers to an HTTP endpoint: a JSON webhook or a dead-man URL."""

from datetime import datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp

from warmcron.clock import Clock
from warmcron.delivery.failures import Failure, FailureKind, describe, of_http_status
from warmcron.store.records import Delivery
from warmcron.store.states import DeliveryKind

# Past aiohttp's own 8 KB, an acknowledgement would count as none, and the message be sent again.
_MAX_HEADER_BYTES = 65_536


async def call(delivery: Delivery, url: str, clock: Clock) -> Failure | None:
    """POST a delivery as JSON, or GET a dead-man URL. Returns None on success."""
    method, payload = ("GET", None) if delivery.kind is DeliveryKind.DEADMAN else ("POST", _payload(delivery))
    headers = {"Idempotency-Key": delivery.id, "User-Agent": "warmcron"}
    try:
        async with (
            aiohttp.ClientSession(trust_env=True, max_field_size=_MAX_HEADER_BYTES) as client,
            client.request(method, url, json=payload, headers=headers, allow_redirects=False) as answer,
        ):
            if 200 <= answer.status < 300:
                return None
            return of_http_status(answer.status, _delay(answer.headers.get("Retry-After", ""), clock.now()))
    except aiohttp.InvalidURL:
        return Failure(FailureKind.REFUSED, "the URL is not valid; correct it in the config")
    except aiohttp.ClientError as error:
        return Failure(FailureKind.UNCERTAIN, f"the request failed: {describe(error)}")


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
