"""Finds the config file and the state folder. Imports little, so that commands which only read start fast."""

import re
from collections.abc import Mapping
from pathlib import Path

from warmcron.config.files import Table, absolute, read_dotenv, read_toml
from warmcron.config.problems import ConfigError, Problem
from warmcron.config.secret_files import read_secret_files
from warmcron.config.variables import expand
from warmcron.errors import WarmcronError

CONFIG_NAME = "config.toml"
DOTENV_NAME = ".env"
WEB_TOKEN_NAME = "web.token"  # in the state folder
DEFAULT_STATE_DIR = Path(".warmcron")
DEFAULT_SCHEDULES_DIR = Path("schedules")
OVERRIDE_PREFIX = "WARMCRON_"
OVERRIDE_SEPARATOR = "__"


def config_path(path: Path | None, environ: Mapping[str, str]) -> Path:
    """The config file, absolute. It may be absent if it has the usual name and schedules/ is beside it."""
    path = absolute(path or Path(environ.get("WARMCRON_CONFIG") or CONFIG_NAME), Path.cwd())
    try:
        if path.is_dir():
            path /= CONFIG_NAME
        if path.exists() or (path.name == CONFIG_NAME and (path.parent / DEFAULT_SCHEDULES_DIR).is_dir()):
            return path.parent.resolve() / path.name
    except OSError as error:
        raise ConfigError([Problem(path, "", f"cannot be read: {error.strerror}.")]) from None
    cause = "does not exist. Run `warmcron init` to write a starter config, or name yours with --config."
    raise ConfigError([Problem(path, "", cause)])


def read_config(path: Path) -> Table:
    """The config file's table, empty if it is absent. A broken link is an error, so no cap lapses."""
    return read_toml(path) if path.exists() or path.is_symlink() else {}


def overrides(environment: Mapping[str, str]) -> dict[str, str]:
    """The WARMCRON_SECTION__KEY variables. An empty one counts as unset."""
    return {
        name: value
        for name, value in sorted(environment.items())
        if name.startswith(OVERRIDE_PREFIX) and OVERRIDE_SEPARATOR in name and value
    }


def as_path(value: object) -> Path:
    if isinstance(value, Path):
        return value
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError("must be a path, in quotes.")
    return Path(value.strip())


def journal(path: Path | None, environ: Mapping[str, str]) -> tuple[Path, str | None]:
    """The state folder and the database URL that `load` would give, whatever is wrong with the rest."""
    path = config_path(path, environ)
    variables = {**read_dotenv(path.with_name(DOTENV_NAME)), **environ}
    environment = read_secret_files(variables, path.parent).under(variables)
    overridden = {name.upper(): value for name, value in overrides(environment).items()}
    runtime = read_config(path).get("runtime", {})

    def setting(key: str, default: object) -> object:
        written = runtime.get(key, default) if isinstance(runtime, dict) else None
        return overridden.get(f"WARMCRON_RUNTIME__{key.upper()}", written)

    try:
        folder = absolute(as_path(setting("state_dir", DEFAULT_STATE_DIR)), path.parent)
    except ValueError as error:
        raise ConfigError([Problem(path, "runtime.state_dir", str(error))]) from None
    return folder, database_url(setting("database_url", None), environment, path)


def database_url(value: object, environment: Mapping[str, str], path: Path) -> str | None:
    if value is None:
        return None
    try:
        url = expand(str(value).strip(), environment)
    except WarmcronError as error:
        raise ConfigError([Problem(path, "runtime.database_url", str(error))]) from None
    if not re.match(r"postgres(ql)?://", url):
        cause = 'must be a URL such as "postgresql://user@host/warmcron". Leave it out to use SQLite.'
        raise ConfigError([Problem(path, "runtime.database_url", cause)])
    return url
