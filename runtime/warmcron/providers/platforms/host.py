"""What the adapter for the Messages API needs from a platform, and the parts that most platforms share."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from enum import Enum, auto
from typing import Any, Protocol

import msgspec

from warmcron.budget.registry import Model
from warmcron.providers.endpoint import Endpoint
from warmcron.providers.platforms.sdk import Client, anthropic
from warmcron.providers.platforms.sign_in import Renew
from warmcron.providers.provider import Json

MESSAGES = "/v1/messages"


class Call(Enum):
    STREAM = auto()
    WHOLE = auto()
    COUNT = auto()


class Event(Protocol):
    @property
    def event(self) -> str | None: ...

    @property
    def data(self) -> str: ...


class Host(ABC):
    """One endpoint of the Messages API. A platform overrides what it does unlike Anthropic's own."""

    count_key = "input_tokens"
    how_to_sign_in = ""  # for an error, on a platform that looks for credentials

    def __init__(self, endpoint: Endpoint) -> None:
        """Raises UsageError for a setting that is missing. It asks no server."""
        self.endpoint = endpoint

    @abstractmethod
    def open(self) -> Client:
        """Build the SDK's client."""

    @property
    def options(self) -> anthropic.RequestOptions:
        """The options of each request."""
        return {}

    def find_credentials(self, client: Any) -> Renew:
        """Look for the cloud's usual credentials, which can block. It is called only if there is no key."""
        return lambda: None

    def route(self, call: Call, body: bytes, name: str, model: Model) -> tuple[str, bytes]:
        """The path and the bytes to send for a body in the Messages API's own form."""
        path = f"{MESSAGES}/count_tokens" if call is Call.COUNT else MESSAGES
        return path, reopened(body, name, {"model": model.remote_id}) if model.remote_id else body

    def events(self, stream: anthropic.AsyncStream[object]) -> AsyncIterator[Event]:
        return anthropic.AsyncStream.raw_events(stream.response)


def reopened(body: bytes, name: str, fields: Json) -> bytes:
    """A body with these fields in place of its first, which names the model.

    The SDK's own methods would parse and write all of it again, which can round a model's number.
    """
    opening = msgspec.json.encode({"model": name})[:-1]
    assert body.startswith(opening)
    return msgspec.json.encode(fields)[:-1] + body[len(opening) :]
