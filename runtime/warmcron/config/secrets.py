"""Finds the secrets in a config and its environment, for masking."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Protocol
from urllib.parse import unquote

from warmcron import proxies
from warmcron.config.files import absolute, read_text
from warmcron.config.location import WEB_TOKEN_NAME
from warmcron.config.platforms import Platform
from warmcron.config.problems import ConfigError
from warmcron.config.secret_files import SecretFiles
from warmcron.config.variables import RANDOM_RUN, REFERENCE, templates_of, variables_of

ANTHROPIC_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
CUSTOM_HEADERS = "ANTHROPIC_CUSTOM_HEADERS"
CLOUD_KEYS: dict[Platform, tuple[str, ...]] = {
    Platform.BEDROCK: ("AWS_BEARER_TOKEN_BEDROCK",),
    Platform.VERTEX: (),
    Platform.FOUNDRY: ("ANTHROPIC_FOUNDRY_API_KEY",),
}
# These only pay for models, outside any cap, so no tool gets one.
MODEL_KEYS = (*ANTHROPIC_KEYS, CUSTOM_HEADERS, *chain(*CLOUD_KEYS.values()))
GOOGLE_CREDENTIALS = "GOOGLE_APPLICATION_CREDENTIALS"
# These open a whole cloud account, so a tool that lists one may have a use for it.
_ACCOUNT_KEYS = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN",
    "AZURE_CLIENT_SECRET",
    "AZURE_CLIENT_CERTIFICATE_PASSWORD",
    "IDENTITY_HEADER",
)
_IN_A_GOOGLE_KEY = re.compile(r'"(?:private_key|client_secret|refresh_token)"\s*:\s*"([^"]+)"')
_CREDENTIAL_NAME = re.compile(
    r"(?i)(key|token|secret|pass(word|wd|phrase)?|credential|auth(orization)?|cookie|webhook|dsn)s?"
    r"(?![a-z])(?![_-](file|path|dir)$)(?<!_tokens)"
)
# A part of a URL that looks generated.
_TOKEN = re.compile(r"(?=.*[\dA-Z])[\w%+-]{16,}")
_BASE_URL_NAME = re.compile(r"ANTHROPIC_(\w+_)?BASE_URL")
_NOTHING = re.compile("(?!)")
_URL = re.compile(r"(?P<scheme>[A-Za-z][\w+.-]*)://(?:(?P<login>[^/?#]*)@)?(?P<host>[^/?#]*)(?P<rest>.*)")


class LoadedConfig(Protocol):
    """The part of `Config` that holds secrets. The loader masks its errors, so it imports this module."""

    @property
    def environment(self) -> Mapping[str, str]: ...

    @property
    def dotenv(self) -> Mapping[str, str]: ...

    @property
    def state_dir(self) -> Path: ...

    @property
    def root(self) -> Path: ...

    @property
    def secret_files(self) -> SecretFiles: ...

    def key_variables(self) -> Iterable[str]: ...

    def tables(self) -> Iterable[object]: ...


def secret_values(config: LoadedConfig) -> set[str]:
    """Every value to mask. Disabled schedules count too, since they can be run by hand."""
    values = credentials(config.environment, config.dotenv, config.secret_files)
    values.update(_in_google_key(config.environment.get(GOOGLE_CREDENTIALS, "").strip(), config.root))
    values.update(config.environment.get(name, "") for name in config.key_variables())
    with suppress(OSError):  # the first daemon that serves the page makes it
        values.add((config.state_dir / WEB_TOKEN_NAME).read_text(errors="replace").strip())
    for table in config.tables():
        values.update(config.environment.get(name, "") for _, name in variables_of(table))
        for key, template in templates_of(table):
            values.update(_literal_secrets(key, template))
        values.update(url_secrets(getattr(table, "base_url", None) or "", _TOKEN))
        for source in getattr(table, "sources", ()):
            values.update(named_secrets(REFERENCE.sub("", source.url or "")))
    return values - {""}


def credentials(environment: Mapping[str, str], dotenv: Mapping[str, str], files: SecretFiles) -> set[str]:
    """The secrets that need no valid config: keys, secret files, and what looks like one in .env."""
    names = [*MODEL_KEYS, *_ACCOUNT_KEYS, *(name for name in dotenv if _looks_secret(name, dotenv[name]))]
    values = {*files.values.values()}
    for source in (environment, dotenv):
        values.update(source.get(name, "") for name in names)
        for header, value in header_lines(source.get(CUSTOM_HEADERS, "")):
            values.update(_literal_secrets(f"headers.{header}", value) if value else ())
        for name in filter(_BASE_URL_NAME.fullmatch, source):
            values.update(url_secrets(source[name].strip(), _TOKEN))
    passwords = proxies.passwords(environment) | proxies.passwords(dotenv)
    return values.union(passwords, map(unquote, passwords)) - {""}


def header_lines(text: str) -> list[tuple[str, str]]:
    """The name and value on each line of ANTHROPIC_CUSTOM_HEADERS. A typed \\n ends a line too."""
    lines = (line.partition(":") for line in re.split(r"\n|\\n", text) if line.strip())
    return [(name.strip(), value.strip()) for name, _, value in lines]


def _in_google_key(given: str, root: Path) -> list[str]:
    """The secrets in Google's credentials, which are JSON or the path of a file with it."""
    if given and not given.startswith("{"):
        with suppress(ConfigError):  # signing in reports it
            given = read_text(absolute(Path(given), root))
    return [each.replace("\\n", "\n") for each in _IN_A_GOOGLE_KEY.findall(given)]


def _literal_secrets(key: str, template: str) -> list[str]:
    """Credentials that were typed into the config itself, in a URL, a header or a webhook."""
    if key == "webhook.secret" and not REFERENCE.search(template):
        return [template]
    if key.startswith("headers.") and _looks_secret(key, template) and not REFERENCE.search(template):
        return [template, template.split()[-1]]  # with and without "Bearer"
    return url_secrets(REFERENCE.sub("", template), _TOKEN)


def named_secrets(url: str) -> list[str]:
    """A URL's password, and the tokens that its query calls credentials.

    Any other part of a source's URL, such as a channel's id, also stands in the links that it leads to.
    """
    address, _, query = url.partition("?")
    fields = (field.partition("=") for field in query.split("&"))
    tokens = [value for name, _, value in fields if _CREDENTIAL_NAME.search(name) and _TOKEN.fullmatch(value)]
    return [*url_secrets(address, _NOTHING), *tokens]


def _looks_secret(name: str, value: str) -> bool:
    return bool(_CREDENTIAL_NAME.search(name) or RANDOM_RUN.search(value) or url_secrets(value, _TOKEN))


def url_secrets(text: str, secret_part: re.Pattern[str]) -> list[str]:
    """A URL's password and its parts that fit the pattern, which clients log apart from the whole."""
    url = _URL.fullmatch(text)
    if not url or url["scheme"].lower() == "file":
        return []
    user, _, password = (url["login"] or "").partition(":")
    # Notification URLs such as slack://TOKEN/... put a token where the host would be.
    is_host = url["scheme"].lower().startswith("http") or re.search(r"\.|^localhost\b", url["host"])
    parts = [user, *re.split("[/?&=#:;]", url["rest"] if is_host else url["host"] + url["rest"])]
    secrets = [password, *filter(secret_part.fullmatch, parts)]
    return [spelling for part in secrets if part for spelling in (part, unquote(part))]
