"""Microsoft Foundry."""

import logging
import re
from typing import Any

lazy from azure.identity import ClientSecretCredential, DefaultAzureCredential, get_bearer_token_provider

from warmcron import heap
from warmcron.errors import UsageError
from warmcron.providers.endpoint import Endpoint
from warmcron.providers.platforms.host import Host
from warmcron.providers.platforms.sdk import Client, client_of
from warmcron.providers.platforms.sign_in import Renew

with heap.permanent(), heap.lazily("anthropic"):
    from anthropic import AsyncAnthropicFoundry

_SCOPE = "https://ai.azure.com/.default"
_APPLICATION = ("AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET")

# Their warnings repeat the run's own error, and nothing would mask them.
for _logger in ("azure", "msal"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())


class Foundry(Host):
    how_to_sign_in = (
        f"Set ANTHROPIC_FOUNDRY_API_KEY, or {', '.join(_APPLICATION)}, "
        "or give this machine a managed identity."
    )

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        resource = endpoint.variables.get("ANTHROPIC_FOUNDRY_RESOURCE", "")
        if not endpoint.base_url and not re.fullmatch(r"[A-Za-z0-9-]+", resource):
            raise UsageError(
                "Foundry needs the resource's name in ANTHROPIC_FOUNDRY_RESOURCE, "
                "or its address in ANTHROPIC_FOUNDRY_BASE_URL."
            )
        self._base_url = endpoint.base_url or f"https://{resource}.services.ai.azure.com/anthropic/"
        self._token = ""

    def open(self) -> Client:
        key = self.endpoint.key
        options = {"api_key": key, "azure_ad_token_provider": None if key else lambda: self._token}
        return client_of(AsyncAnthropicFoundry, self._base_url, self.endpoint.headers, **options)

    def find_credentials(self, client: Any) -> Renew:
        """Microsoft Entra's default credentials. An application's secret may be in .env or in a file."""
        tenant, application, secret = map(self.endpoint.variables.get, _APPLICATION)
        credential = (
            ClientSecretCredential(tenant, application, secret)
            if tenant and application and secret
            else DefaultAzureCredential()
        )
        token = get_bearer_token_provider(credential, _SCOPE)

        def renew() -> None:
            self._token = token()

        return renew
