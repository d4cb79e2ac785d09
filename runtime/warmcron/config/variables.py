"""${NAME} references to the environment, and where a config may hold them."""

import re
from collections.abc import Iterator, Mapping

from warmcron.errors import WarmcronError

VARIABLE = r"[A-Za-z_][A-Za-z0-9_]*"
REFERENCE = re.compile(rf"\$\{{({VARIABLE})\}}")
RANDOM_RUN = re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z]*\d)[A-Za-z0-9]{20}")  # as generated tokens have


def expand(text: str, environment: Mapping[str, str]) -> str:
    """Replaces each ${NAME} with its value. An empty variable counts as unset."""
    for name in REFERENCE.findall(text):
        if not environment.get(name):
            raise WarmcronError(not_set(name))
    return REFERENCE.sub(lambda reference: environment[reference[1]], text)


def not_set(name: str) -> str:
    # People paste a token where its variable's name belongs.
    shown = "" if RANDOM_RUN.search(name) else f" {name}"
    return f"the environment variable{shown} is not set. Set it, or add it to the .env beside the config."


def variables_of(table: object) -> Iterator[tuple[str, str]]:
    """Each variable that a table needs, as (the key that names it, its name)."""
    for key in ("secrets", "gate_secrets"):
        yield from ((key, name) for name in getattr(table, key, ()))
    for key, template in templates_of(table):
        yield from ((key, name) for name in REFERENCE.findall(template))
    if sandbox := getattr(table, "sandbox", None):
        yield from ((f"sandbox.{key}", name) for key, name in variables_of(sandbox))
    for at, source in enumerate(getattr(table, "sources", ())):
        yield from ((f"sources[{at}]", name) for _, name in variables_of(source))


def templates_of(table: object) -> Iterator[tuple[str, str]]:
    """The texts of a table in which ${NAME} is expanded, each with its key."""
    fields = vars(table)
    for key in ("notify", "deliver"):
        yield from ((key, target) for target in fields.get(key, ()))
    yield from ((key, fields[key]) for key in ("deadman", "url", "database_url") if fields.get(key))
    if webhook := fields.get("webhook"):
        yield "webhook.secret", webhook.secret
    yield from ((f"headers.{name}", value) for name, value in fields.get("headers", {}).items())
