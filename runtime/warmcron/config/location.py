"""Finds the config file and the state folder. Imports little, so that commands which only read start fast."""

from collections.abc import Mapping
from pathlib import Path

from warmcron.config.files import Table, absolute, read_dotenv, read_toml
from warmcron.config.problems import ConfigError, Problem

CONFIG_NAME = "config.toml"
DOTENV_NAME = ".env"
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
    """A link to nowhere is an error, not an absent file: the caps that it held must not lapse."""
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


def state_dir(path: Path | None, environ: Mapping[str, str]) -> Path:
    """The folder that `load` would name, whatever is wrong with the schedules or the other settings."""
    path = config_path(path, environ)
    environment = {**read_dotenv(path.with_name(DOTENV_NAME)), **environ}
    overridden = {name.upper(): value for name, value in overrides(environment).items()}
    folder: object = overridden.get("WARMCRON_RUNTIME__STATE_DIR")
    if folder is None:
        runtime = read_config(path).get("runtime", {})
        folder = runtime.get("state_dir", DEFAULT_STATE_DIR) if isinstance(runtime, dict) else None
    try:
        return absolute(as_path(folder), path.parent)
    except ValueError as error:
        raise ConfigError([Problem(path, "runtime.state_dir", str(error))]) from None
