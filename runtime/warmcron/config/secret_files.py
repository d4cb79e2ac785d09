"""Reads secrets from a folder with a file for each, as systemd and container platforms supply them."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

lazy from pydantic.fields import FieldInfo
lazy from pydantic_settings import BaseSettings, SecretsSettingsSource, SettingsError

from warmcron.config.files import absolute
from warmcron.config.problems import ConfigError, Problem

FOLDER_VARIABLE = "WARMCRON_SECRETS_DIR"
USUAL_FOLDER = Path("/run/secrets")
# Every text is searched for every secret. The size is Kubernetes' own limit.
MAX_SECRET_FILES = 1000
MAX_SECRET_BYTES = 1_048_576

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]*")


@dataclass(frozen=True)
class SecretFiles:
    values: Mapping[str, str] = field(default_factory=dict, repr=False)  # by variable
    folders: tuple[Path, ...] = ()
    files: tuple[Path, ...] = ()

    def under(self, variables: Mapping[str, str]) -> dict[str, str]:
        """The variables, with a file's value for each that is unset or empty."""
        return {**variables, **{name: each for name, each in self.values.items() if not variables.get(name)}}


def read_secret_files(variables: Mapping[str, str], root: Path) -> SecretFiles:
    """Read the folders that the variables name. Raises a ConfigError that lists each file with a mistake."""
    folders = tuple(_folders(variables, root))
    files = tuple(path for folder in folders for path in _files(folder))
    values: dict[str, str] = {}
    problems = []
    for path in files:
        try:
            value = _read(path)
        except ValueError as error:
            if _is_meant_for_us(path, variables):
                problems.append(Problem(path, "", str(error)))
        else:
            values |= {path.name.replace("-", "_"): value, _variable(path): value}
    if problems:
        raise ConfigError(problems)
    return SecretFiles(values, folders, files)


def _is_meant_for_us(path: Path, variables: Mapping[str, str]) -> bool:
    """Whether a mistake in a file is worth stopping for. The usual folder can hold any program's secrets."""
    if path.parent != USUAL_FOLDER or variables.get(FOLDER_VARIABLE, "").strip():
        return True
    return _variable(path).startswith(("ANTHROPIC_", "WARMCRON_")) and not variables.get(_variable(path))


def _folders(variables: Mapping[str, str], root: Path) -> Iterator[Path]:
    """The folders, of which the last wins."""
    named = variables.get(FOLDER_VARIABLE, "").strip()
    if not named and os.access(USUAL_FOLDER, os.R_OK) and USUAL_FOLDER.is_dir():
        yield USUAL_FOLDER
    if systemds := variables.get("CREDENTIALS_DIRECTORY"):
        yield Path(systemds)
    if named and named.lower() != "off":
        yield absolute(Path(named), root)


def _files(folder: Path) -> list[Path]:
    """The files that are named like variables, which leaves out tls.crt and Kubernetes' ..data."""
    try:
        files = sorted(path for path in folder.iterdir() if _NAME.fullmatch(path.name) and not path.is_dir())
    except OSError as error:
        cause = f"cannot be read as a folder of secrets: {error.strerror}."
        raise ConfigError([Problem(folder, "", cause)]) from None
    if len(files) > MAX_SECRET_FILES:
        raise ConfigError([Problem(folder, "", f"has more than the limit of {MAX_SECRET_FILES:,} secrets.")])
    return files


def _variable(path: Path) -> str:
    return path.name.replace("-", "_").upper()


def _read(path: Path) -> str:
    """A file's value, without the white space around it. Raises ValueError with the cause of a mistake."""
    source = SecretsSettingsSource(BaseSettings, secrets_dir=path.parent, case_sensitive=True)
    try:
        if not path.resolve(strict=True).is_relative_to(path.parent.resolve()) or not path.is_file():
            raise ValueError("must be a regular file, or a link to one in its own folder.")
        if path.stat().st_size > MAX_SECRET_BYTES:
            raise ValueError(f"is larger than the limit of {MAX_SECRET_BYTES:,} bytes for a secret.")
        source()  # finds its folder
        value = (source.get_field_value(FieldInfo(), path.name)[0] or "").removeprefix("\ufeff").strip()
    except (OSError, SettingsError) as error:
        raise ValueError(f"cannot be read: {getattr(error, 'strerror', error)}.") from None
    except UnicodeDecodeError:
        value = "\0"
    if "\0" in value:
        raise ValueError("is not UTF-8 text. Save it as UTF-8, or put a dot in its name to skip it.")
    if re.match(rf"(?i)(export\s+)?{_variable(path)}\s*=", value):
        raise ValueError("must hold the value alone, without its name and the equals sign.")
    if re.fullmatch(r"""(["'])[^"'\n]*\1""", value):
        raise ValueError("must hold the value alone, without quotes around it.")
    return value
