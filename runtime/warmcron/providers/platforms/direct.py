"""Anthropic's own API, and any gateway or server that speaks it."""

from warmcron.providers.platforms.host import Host
from warmcron.providers.platforms.sdk import Client, anthropic, client_of


class Direct(Host):
    def open(self) -> Client:
        endpoint = self.endpoint
        assert endpoint.base_url
        return client_of(anthropic.AsyncAnthropic, endpoint.base_url, endpoint.headers, api_key=endpoint.key)

    @property
    def options(self) -> anthropic.RequestOptions:
        wants_no_key = not self.endpoint.key and "Authorization" not in self.endpoint.headers
        return {"headers": {"Authorization": anthropic.omit}} if wants_no_key else {}
