"""Finds a model's address, key and headers in the config and its environment."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from warmcron.budget.registry import Model
from warmcron.config.loader import Config
from warmcron.config.platforms import VERTEX_REGION, Platform, checked_region
from warmcron.config.problems import ConfigError
from warmcron.config.secrets import ANTHROPIC_KEYS, CLOUD_KEYS, CUSTOM_HEADERS, header_lines
from warmcron.config.settings import HEADER_NAME, Api
from warmcron.config.variables import expand, not_set
from warmcron.errors import UsageError, WarmcronError
from warmcron.providers.addresses import BASE_URL_VARIABLES, base_url_of

_WORKSPACE = "ANTHROPIC_WORKSPACE_ID"
_VARIABLES = {
    Platform.DIRECT: (),
    Platform.BEDROCK: ("AWS_",),
    Platform.VERTEX: ("GOOGLE_", "ANTHROPIC_VERTEX_"),
    Platform.FOUNDRY: ("AZURE_", "ANTHROPIC_FOUNDRY_"),
}


@dataclass(frozen=True)
class Endpoint:
    """All that a client is built from, so that a change to any of it gives a new client."""

    base_url: str | None  # None for a cloud's usual address
    key: str = field(repr=False)  # empty for a server that wants none, or for a cloud's usual credentials
    api: Api = Api.ANTHROPIC
    platform: Platform = Platform.DIRECT
    region: str | None = None
    headers: frozendict[str, str] = field(default=frozendict(), repr=False)
    variables: frozendict[str, str] = field(default=frozendict(), repr=False)  # its cloud's, less empty ones
    root: Path = Path()  # where a relative path in one of them starts


def endpoint_of(config: Config, name: str, model: Model) -> Endpoint:
    """Find a model's endpoint, never falling back to the simulator or to another model's key."""
    base_url = base_url_of(model, config.environment)
    if base_url and not base_url.lower().startswith(("http://", "https://")):
        raise UsageError(f"{BASE_URL_VARIABLES[model.platform]} must start with https:// or http://.")
    if model.platform is Platform.VERTEX:
        try:
            checked_region(model.platform, model.region or "")
        except ValueError as error:
            raise UsageError(f"{VERTEX_REGION} {error}") from None
    variables = {
        variable: value.strip()
        for variable, value in config.environment.items()
        if variable.startswith(_VARIABLES[model.platform]) and value.strip()
    }
    return Endpoint(
        base_url,
        _key(config, name, model),
        model.provider,
        model.platform,
        model.region,
        frozendict(_headers(config, name, model)),
        frozendict(variables),
        config.root,
    )


def unset_key(model: Model, environment: Mapping[str, str]) -> str | None:
    """The variable that a model needs for its key, if neither that nor a stand-in is set."""
    return None if _variable_with_key(model, environment) else model.key_variable


def _variable_with_key(model: Model, environment: Mapping[str, str]) -> str | None:
    usual = CLOUD_KEYS.get(model.platform, () if model.base_url else ANTHROPIC_KEYS)
    names = (model.api_key_env,) if model.api_key_env else usual
    return next((name for name in names if environment.get(name, "").strip()), None)


def _key(config: Config, name: str, model: Model) -> str:
    if variable := _variable_with_key(model, config.environment):
        return _plain(config.environment[variable], variable)
    if model.api_key_env:
        raise ConfigError([config.problem(f"models.{name}.api_key_env", not_set(model.api_key_env))])
    if variable := model.key_variable:
        raise UsageError(
            f"{variable} is not set. Export it, or put {variable}=... in "
            f"{config.root / '.env'}. To try warmcron without a key, run: warmcron demo"
        )
    return ""


def _headers(config: Config, name: str, model: Model) -> Iterator[tuple[str, str]]:
    """The environment's headers, which are for the endpoint that all models share, and then the table's."""
    environment, shared = config.environment, config.settings.runtime.provider
    if not model.base_url:
        if model.platform is Platform.DIRECT and environment.get(_WORKSPACE, "").strip():
            yield "Anthropic-Workspace-Id", _plain(environment[_WORKSPACE], _WORKSPACE)
        if model.platform is (Platform.DIRECT if shared is Api.ANTHROPIC else shared):
            yield from _custom_headers(environment)
    table = config.settings.models.get(name)
    if (
        not table
        or table.base_url != model.base_url
        or table.provider not in (None, model.provider, model.platform)
    ):
        return  # the run has outlived its table, and this one's headers are for another server
    for header, template in table.headers.items():
        try:
            yield header.title(), _plain(expand(template, environment), "It")
        except WarmcronError as error:
            raise ConfigError([config.problem(f"models.{name}.headers.{header}", str(error))]) from None


def _custom_headers(environment: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for number, (header, value) in enumerate(header_lines(environment.get(CUSTOM_HEADERS, "")), 1):
        place = f"Header {number} of {CUSTOM_HEADERS}"
        if not (re.fullmatch(HEADER_NAME, header) and value):
            raise UsageError(f"{place} is not of the form Name: value.")
        yield header.title(), _plain(value, place)


def _plain(value: str, place: str) -> str:
    if not ((value := value.strip()).isascii() and value.isprintable()):
        raise UsageError(f"{place} holds a character that no key has. Paste it again as plain text.")
    return value
