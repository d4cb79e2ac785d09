"""Turns a WARMCRON_SECTION__KEY variable into the table that it stands for."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic.fields import FieldInfo
from pydantic_settings import BaseSettings, EnvSettingsSource

from warmcron.config.files import Table
from warmcron.config.location import OVERRIDE_PREFIX, OVERRIDE_SEPARATOR


class _OneVariable(EnvSettingsSource):
    """Reads the given variable, not the process's own, so that a mistake can be traced to it."""

    def __init__(self, name: str, value: str) -> None:
        self._variable = {name.lower(): value}
        super().__init__(BaseSettings, env_prefix=OVERRIDE_PREFIX, env_nested_delimiter=OVERRIDE_SEPARATOR)

    def _load_env_vars(self) -> Mapping[str, str]:
        return self._variable

    def decode_complex_value(self, field_name: str, field: FieldInfo, value: Any) -> Any:
        """Lists and tables are JSON. The rest stays text, which each field reads in its own way."""
        if value.lstrip().startswith(("[", "{")):
            with suppress(RecursionError):
                return super().decode_complex_value(field_name, field, value)
        return value


def override_table(name: str, value: str) -> Table:
    section = name.removeprefix(OVERRIDE_PREFIX).partition(OVERRIDE_SEPARATOR)[0].lower()
    source = _OneVariable(name, value)
    return {section: source.explode_env_vars(section, FieldInfo.from_annotation(dict), source.env_vars)}
