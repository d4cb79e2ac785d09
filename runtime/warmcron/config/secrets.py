"""${NAME} references, the values that must never be shown, and the masking of them."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING
from urllib.parse import quote, quote_plus, unquote

from warmcron.errors import WarmcronError

if TYPE_CHECKING:
    from warmcron.config.loader import Config
    from warmcron.config.schedule import Schedule
    from warmcron.config.settings import DeclaredTool, McpServer, Runtime

MASK = "[secret]"
# Masking anything shorter would blot out ordinary words and numbers.
SHORTEST_SECRET = 6
VARIABLE = r"[A-Za-z_][A-Za-z0-9_]*"
REFERENCE = re.compile(rf"\$\{{({VARIABLE})\}}")

ANTHROPIC_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
_CREDENTIAL_NAME = re.compile(
    r"(?i)(key|token|secret|pass(word|wd|phrase)?|credential|auth(orization)?|cookie|webhook|dsn)s?"
    r"(?![a-z])(?![_-](file|path|dir)$)(?<!_tokens)"
)
_RANDOM_RUN = re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z]*\d)[A-Za-z0-9]{20}")
# In a URL that is known to be secret, any long part is masked; in another, only one that looks generated.
_LONG_PART = re.compile(r".{16,}|(?=.*\d).{10,}")
_TOKEN = re.compile(r"(?=.*[\dA-Z])[\w%+-]{16,}")
_URL = re.compile(r"(?P<scheme>[A-Za-z][\w+.-]*)://(?:(?P<login>[^/?#]*)@)?(?P<host>[^/?#]*)(?P<rest>.*)")


def expand(text: str, environment: Mapping[str, str]) -> str:
    """Replaces each ${NAME} with its value. An empty variable counts as unset."""
    for name in REFERENCE.findall(text):
        if not environment.get(name):
            raise WarmcronError(not_set(name))
    return REFERENCE.sub(lambda reference: environment[reference[1]], text)


def not_set(name: str) -> str:
    # People paste a token where its variable's name belongs.
    shown = "" if _RANDOM_RUN.search(name) else f" {name}"
    return f"the environment variable{shown} is not set. Set it, or add it to the .env beside the config."


def variables_of(table: "Runtime | Schedule | DeclaredTool | McpServer") -> Iterator[tuple[str, str]]:
    """Each variable that a table needs, as (the key that names it, its name)."""
    for key in ("secrets", "gate_secrets"):
        yield from ((key, name) for name in getattr(table, key, ()))
    for key, template in _templates(table):
        yield from ((key, name) for name in REFERENCE.findall(template))


def secret_values(config: "Config") -> set[str]:
    """Everything to mask, for disabled schedules too, since they can be run by hand."""
    settings = config.settings
    values = credentials(config.environment, config.dotenv)
    values.update(config.environment.get(each.api_key_env or "", "") for each in settings.models.values())
    tables: list[Runtime | Schedule | DeclaredTool | McpServer] = [settings.runtime]
    tables += [*settings.tools.values(), *settings.mcp.values(), *config.schedules.values()]
    for table in tables:
        values.update(config.environment.get(name, "") for _, name in variables_of(table))
        for key, template in _templates(table):
            values.update(_written_out(key, template))
    return values - {""}


def credentials(environment: Mapping[str, str], dotenv: Mapping[str, str]) -> set[str]:
    """The secrets that are known without a valid config: the API key, and what looks like one in .env."""
    names = [name for name, value in dotenv.items() if _looks_secret(name, value)]
    values = {source.get(name, "") for name in (*ANTHROPIC_KEYS, *names) for source in (environment, dotenv)}
    return values - {""}


class Masker:
    """Replaces secrets in text, in each spelling that a log line, a URL or a JSON document gives them."""

    def __init__(self, values: Iterable[str]) -> None:
        whole = {value.strip() for value in values}
        # A token is shown without its "Bearer", and a private key indented or one line at a time.
        words = {word for value in whole for word in value.split() if _LONG_PART.fullmatch(word)}
        secrets = whole.union(words, *(_url_secrets(value, _LONG_PART) for value in whole))
        spellings = {
            spelling
            for secret in secrets
            if len(secret) >= SHORTEST_SECRET
            for spelling in _spellings(secret)
        }
        self._spellings = sorted(spellings, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        # Substring search is many times faster than one large pattern, and most text holds no secret.
        spans = sorted(span for spelling in self._spellings for span in _spans(spelling, text))
        pieces = []
        shown_from = 0
        for start, end in spans:
            if start >= shown_from:  # secrets that overlap share one mask
                pieces += [text[shown_from:start], MASK]
            shown_from = max(shown_from, end)
        return "".join([*pieces, text[shown_from:]])


def _spans(spelling: str, text: str) -> Iterator[tuple[int, int]]:
    end = 0
    while (start := text.find(spelling, end)) >= 0:
        end = start + len(spelling)
        yield start, end


def _spellings(secret: str) -> set[str]:
    raw = secret.encode(errors="surrogateescape")
    in_json = {json.dumps(secret, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)}
    slashes_escaped = {spelling.replace("/", r"\/") for spelling in in_json}
    return {secret, quote(raw), quote(raw, safe=""), quote_plus(raw), *in_json, *slashes_escaped}


def _templates(table: object) -> Iterator[tuple[str, str]]:
    """The texts of a table in which ${NAME} is expanded, each with its key."""
    fields = vars(table)
    for key in ("notify", "deliver"):
        yield from ((key, target) for target in fields.get(key, ()))
    yield from ((key, fields[key]) for key in ("deadman", "url", "database_url") if fields.get(key))
    yield from ((f"headers.{name}", value) for name, value in fields.get("headers", {}).items())


def _written_out(key: str, template: str) -> list[str]:
    """Credentials that were typed into the config itself, in a URL or a header."""
    if key.startswith("headers.") and _looks_secret(key, template) and not REFERENCE.search(template):
        return [template, template.split()[-1]]  # with and without "Bearer"
    return _url_secrets(REFERENCE.sub("", template), _TOKEN)


def _looks_secret(name: str, value: str) -> bool:
    return bool(_CREDENTIAL_NAME.search(name) or _RANDOM_RUN.search(value) or _url_secrets(value, _TOKEN))


def _url_secrets(text: str, secret_part: re.Pattern[str]) -> list[str]:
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
