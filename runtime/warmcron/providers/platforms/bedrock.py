"""Amazon Bedrock, through InvokeModel, which serves every model and takes an inference profile."""

import re
from base64 import b64encode
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import quote

import msgspec

from warmcron import heap
from warmcron.budget.platforms import is_versioned_on_bedrock
from warmcron.budget.registry import Model
from warmcron.config.platforms import BEDROCK_PROFILES
from warmcron.errors import UsageError
from warmcron.providers.endpoint import Endpoint
from warmcron.providers.platforms.host import Call, Event, Host, reopened
from warmcron.providers.platforms.sdk import API_VERSION, Client, anthropic, client_of
from warmcron.providers.platforms.sign_in import Renew

with heap.permanent(), heap.lazily("anthropic"):
    import boto3
    from anthropic import AsyncAnthropicBedrock
    from botocore.eventstream import ParserError
    from botocore.exceptions import BotoCoreError, NoCredentialsError

_OLDER_API_VERSION = "bedrock-2023-05-31"
_STREAM = b',"stream":true'
_PROFILE = re.compile(rf"^({'|'.join(BEDROCK_PROFILES)})\.")
_COUNTED_OUTPUT = 1024  # a count must name more output than its thinking budget


class Bedrock(Host):
    count_key = "inputTokens"
    how_to_sign_in = (
        "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_BEARER_TOKEN_BEDROCK, "
        "or give this machine a role."
    )

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        variables = endpoint.variables
        if ("AWS_ACCESS_KEY_ID" in variables) != ("AWS_SECRET_ACCESS_KEY" in variables):
            raise UsageError("Bedrock needs both of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither.")
        try:
            region = variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION")
            self._region = region or self._session().region_name or ""
        except BotoCoreError as error:
            raise UsageError(f"AWS's settings cannot be read: {error}") from None
        if not re.fullmatch(r"[a-z]{2,4}(-[a-z]+)+-[0-9]+", self._region):
            raise UsageError("Bedrock needs a region such as us-east-1. Set AWS_REGION, or the profile's.")

    def open(self) -> Client:
        endpoint = self.endpoint
        base_url = endpoint.base_url or f"https://bedrock-runtime.{self._region}.amazonaws.com"
        client = client_of(AsyncAnthropicBedrock, base_url, endpoint.headers, aws_region=self._region)
        client.api_key = endpoint.key or None
        return client

    def find_credentials(self, client: Any) -> Renew:
        """The SDK would keep what it first found until the process ends, though a key's file is rewritten."""
        if (credentials := self._session().get_credentials()) is None:
            raise NoCredentialsError

        def renew() -> None:
            keys = credentials.get_frozen_credentials()
            # In one step, since the event loop may be signing another request.
            vars(client).update(
                aws_access_key=keys.access_key, aws_secret_key=keys.secret_key, aws_session_token=keys.token
            )

        return renew

    def _session(self) -> Any:
        """A session from the config's environment, of which boto3 would see only the process's part."""
        variable = self.endpoint.variables.get
        if not variable("AWS_ACCESS_KEY_ID"):
            return boto3.Session(profile_name=variable("AWS_PROFILE"))
        keys = map(variable, ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"))
        return boto3.Session(*keys, profile_name=variable("AWS_PROFILE"))

    def route(self, call: Call, body: bytes, name: str, model: Model) -> tuple[str, bytes]:
        remote_id = model.remote_id or name
        is_older = is_versioned_on_bedrock(f"{name} {remote_id}")
        fields: dict[str, object] = {"anthropic_version": _OLDER_API_VERSION if is_older else API_VERSION}
        if call is Call.COUNT:
            budget = msgspec.json.decode(body).get("thinking", {}).get("budget_tokens", 0)
            counted = reopened(body, name, fields | {"max_tokens": budget + _COUNTED_OUTPUT})
            wrapped = {"input": {"invokeModel": {"body": b64encode(counted).decode()}}}
            # Only a model counts, and not a profile.
            return _path(_PROFILE.sub("", remote_id), "count-tokens"), msgspec.json.encode(wrapped)
        body = reopened(body, name, fields)
        if call is Call.WHOLE:
            return _path(remote_id, "invoke"), body
        before, _, after = body.rpartition(_STREAM)
        return _path(remote_id, "invoke-with-response-stream"), before + after

    async def events(self, stream: anthropic.AsyncStream[object]) -> AsyncIterator[Event]:
        try:
            async for event in stream._iter_events():  # the public `raw_events` cannot read AWS's frames
                yield event
        except ParserError as error:
            raise ValueError(str(error)) from error


def _path(remote_id: str, action: str) -> str:
    return f"/model/{quote(remote_id, safe=':')}/{action}"
