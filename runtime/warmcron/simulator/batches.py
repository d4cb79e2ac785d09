"""Message Batches: a batch's wait, its cancellation, its expiry and its results."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Annotated

import anyio
import msgspec
from msgspec import Meta, Struct

from warmcron.clock import Clock
from warmcron.simulator.rejection import invalid
from warmcron.simulator.tokens import Json

NEVER = math.inf
_RESULT_TYPES = ("succeeded", "errored", "canceled", "expired")


@dataclass
class Batching:
    """How batches behave. The provider promises none of this, so each is a switch."""

    offered: bool = True  # not every endpoint has them
    confirm_seconds: float = 0  # between a batch's creation and the response that gives its id
    latency: float = 120  # seconds before a batch's requests start
    hit_rate: float = 1  # the chance that a request can read the cache at all
    seed: int = 0  # of that chance
    expiry: float = 86_400  # seconds after which a batch that has not started expires
    shares_cache: bool = False  # with live requests
    cancel_seconds: float = 0  # for which a cancelled batch stays `canceling`
    cancel_loses: bool = False  # its requests then run after all


class _Item(Struct, forbid_unknown_fields=True):
    custom_id: Annotated[str, Meta(pattern=r"^[a-zA-Z0-9_-]{1,64}$")]
    params: msgspec.Raw


class _Body(Struct, forbid_unknown_fields=True):
    requests: Annotated[list[_Item], Meta(min_length=1, max_length=100_000)]


def read_items(raw: bytes) -> dict[str, bytes]:
    """Each request of a new batch, as it was sent, by its `custom_id`."""
    try:
        requests = msgspec.json.decode(raw, type=_Body).requests
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise invalid(str(error)) from None
    items = {each.custom_id: bytes(each.params) for each in requests}
    if len(items) < len(requests):
        raise invalid("requests: custom_id must be unique within a batch")
    return items


@dataclass
class Batch:
    id: str
    size: int
    created_at: datetime
    expires_at: datetime
    cancelled_at: datetime | None = None
    ended_at: datetime | None = None
    results: dict[str, Json] = field(default_factory=dict)
    _cancelled: anyio.Event = field(default_factory=anyio.Event)

    def cancel(self, now: datetime) -> None:
        if self.ended_at:
            raise invalid(f"Batch {self.id} cannot be canceled: it has already ended.")
        self.cancelled_at = self.cancelled_at or now
        self._cancelled.set()

    async def process(
        self, items: dict[str, bytes], run: Callable[[bytes], Awaitable[Json]], how: Batching, clock: Clock
    ) -> None:
        """Wait out the latency and run the requests. A cancel does not stop those that have started."""
        with clock.move_on_at(self.created_at + timedelta(seconds=min(how.latency, how.expiry))):
            await self._cancelled.wait()
        if self.cancelled_at:
            await anyio.sleep(how.cancel_seconds)
        if how.cancel_loses if self.cancelled_at else how.latency < how.expiry:
            results = await asyncio.gather(*map(run, items.values()))
        else:
            results = [{"type": "canceled" if self.cancelled_at else "expired"}] * len(items)
        self.results, self.ended_at = dict(zip(items, results, strict=True)), clock.now()

    def described(self, origin: str) -> Json:
        types = [each["type"] for each in self.results.values()]
        status = "ended" if self.ended_at else "canceling" if self.cancelled_at else "in_progress"
        return {
            "id": self.id,
            "type": "message_batch",
            "processing_status": status,
            "request_counts": {"processing": self.size - len(types)}
            | {kind: types.count(kind) for kind in _RESULT_TYPES},
            "created_at": self.created_at,
            "expires_at": self.expires_at,
            "cancel_initiated_at": self.cancelled_at,
            "ended_at": self.ended_at,
            "archived_at": None,
            "results_url": self.ended_at and f"{origin}/v1/messages/batches/{self.id}/results",
        }

    def result_lines(self) -> bytes:
        """The results as JSON lines, last first, since the API keeps no order."""
        if not self.ended_at:
            raise invalid(f"Batch {self.id} has no results yet.")
        lines = [{"custom_id": key, "result": result} for key, result in reversed(self.results.items())]
        return msgspec.json.Encoder().encode_lines(lines)
