"""Google's Vertex AI."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import quote

from warmcron import heap
from warmcron.budget.registry import Model
from warmcron.config.files import absolute, read_text
from warmcron.config.platforms import GLOBAL
from warmcron.config.secrets import GOOGLE_CREDENTIALS
from warmcron.errors import UsageError
from warmcron.providers.endpoint import Endpoint
from warmcron.providers.platforms.host import Call, Host, reopened
from warmcron.providers.platforms.sdk import API_VERSION, Client, client_of
from warmcron.providers.platforms.sign_in import Renew

with heap.permanent(), heap.lazily("anthropic"):
    import google.auth
    from anthropic import AsyncAnthropicVertex
    from google.auth.transport.requests import Request

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_NO_PROJECT = "Vertex needs a project. Set ANTHROPIC_VERTEX_PROJECT_ID."


class Vertex(Host):
    how_to_sign_in = (
        f"Set {GOOGLE_CREDENTIALS}, or run `gcloud auth application-default login`, "
        "or give this machine a service account."
    )

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        variable = endpoint.variables.get
        self._project = variable("ANTHROPIC_VERTEX_PROJECT_ID") or variable("GOOGLE_CLOUD_PROJECT")
        if endpoint.key and not self._project:
            raise UsageError(_NO_PROJECT)

    def open(self) -> Client:
        endpoint, region = self.endpoint, self.endpoint.region
        if region in ("us", "eu"):
            host = f"aiplatform.{region}.rep.googleapis.com"
        else:
            host = "aiplatform.googleapis.com" if region == GLOBAL else f"{region}-aiplatform.googleapis.com"
        base_url = endpoint.base_url or f"https://{host}/v1"
        return client_of(
            AsyncAnthropicVertex, base_url, endpoint.headers, region=region, access_token=endpoint.key or None
        )

    def find_credentials(self, client: Any) -> Renew:
        credentials, project = self._load()
        self._project = self._project or project
        if not self._project:
            raise UsageError(_NO_PROJECT)

        def renew() -> None:
            if not credentials.valid:
                credentials.refresh(Request())
            client.access_token = credentials.token

        return renew

    def _load(self) -> tuple[Any, str | None]:
        """Google's default credentials. The variable may be in .env, or be a secret file with the key."""
        given = self.endpoint.variables.get(GOOGLE_CREDENTIALS)
        if not given:
            return google.auth.default(_SCOPES)
        text = given if given.startswith("{") else read_text(absolute(Path(given), self.endpoint.root))
        try:
            info = json.loads(text)
        except ValueError as error:
            raise UsageError(f"The key in {GOOGLE_CREDENTIALS} is not valid JSON: {error}.") from None
        # Its deprecation is a warning against a stranger's key, and this is the operator's own.
        loaded: tuple[Any, str | None] = google.auth.load_credentials_from_dict(info, _SCOPES)
        return loaded

    def route(self, call: Call, body: bytes, name: str, model: Model) -> tuple[str, bytes]:
        remote_id, version = model.remote_id or name, {"anthropic_version": API_VERSION}
        project = quote(self._project or "", safe=":")
        models = f"/projects/{project}/locations/{self.endpoint.region}/publishers/anthropic/models"
        if call is Call.COUNT:
            return f"{models}/count-tokens:rawPredict", reopened(body, name, version | {"model": remote_id})
        action = "streamRawPredict" if call is Call.STREAM else "rawPredict"
        return f"{models}/{quote(remote_id, safe='@')}:{action}", reopened(body, name, version)
