"""Loads config.toml, the schedule files, .env and the overrides into one checked Config."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType

from warmcron.config.discovery import schedule_files, schedule_stacks
from warmcron.config.files import Table, read_dotenv
from warmcron.config.layers import Layer, Stack
from warmcron.config.location import DOTENV_NAME, config_path, overrides, read_config
from warmcron.config.masking import Masker
from warmcron.config.problems import ConfigError, Problem, quoted, suggest
from warmcron.config.reading import Reading
from warmcron.config.schedule import Schedule
from warmcron.config.secrets import credentials
from warmcron.config.settings import DeclaredTool, McpServer, Runtime, Settings
from warmcron.config.variables import not_set, variables_of
from warmcron.errors import UsageError


@dataclass(frozen=True)
class Config:
    path: Path
    root: Path
    settings: Settings
    schedules: dict[str, Schedule]
    environment: Mapping[str, str] = field(repr=False)
    dotenv: Mapping[str, str] = field(repr=False)
    sources: tuple[Path, ...]  # config.toml, .env and the schedules folder are listed even while absent
    _top: Stack = field(repr=False, compare=False)
    _stacks: Mapping[str, Stack] = field(repr=False, compare=False)
    _lacking: Mapping[str, list[Problem]] = field(repr=False, compare=False)

    def schedule(self, name: str) -> Schedule:
        if name not in self.schedules:
            folder = self.settings.runtime.schedules_dir
            hint = suggest(name, self.schedules) or f" Schedule files go in {folder}."
            raise UsageError(f"There is no schedule named {quoted(name)}.{hint}")
        return self.schedules[name]

    def runnable(self, name: str) -> Schedule:
        """Like `schedule`, but refuses a disabled one whose files or variables are missing."""
        if self._lacking.get(name):
            raise ConfigError(self._lacking[name])
        return self.schedule(name)

    def problem(self, key: str, cause: str, *, schedule_id: str | None = None) -> Problem:
        """Places a finding at the file or variable that set a schedule's, or the settings', dotted key."""
        stack = self._top if schedule_id is None else self._stacks[schedule_id]
        return stack.problem(key, cause)


Lookups = Callable[[Config], Iterable[Problem]]
"""Finds the mistakes that only a higher layer can see, in the part of a config that is sound."""


def load(path: Path | None, environ: Mapping[str, str], lookups: Lookups = lambda config: ()) -> Config:
    """Raises a ConfigError that lists every mistake in every file."""
    reading = Reading(config_path(path, environ))
    dotenv: dict[str, str] = {}
    with reading.collecting():
        dotenv = read_dotenv(reading.root / DOTENV_NAME)
    reading.environment = MappingProxyType({**dotenv, **environ})
    try:
        return _assemble(reading, dotenv, lookups)
    except ConfigError as error:
        mask = Masker(credentials(reading.environment, dotenv))
        masked = [replace(each, key=mask(each.key), cause=mask(each.cause)) for each in error.problems]
    raise ConfigError(masked)


def _assemble(reading: Reading, dotenv: Mapping[str, str], lookups: Lookups) -> Config:
    table: Table | None = None
    with reading.collecting():
        table = read_config(reading.path)
    top = Stack(Layer(reading.path, table or {}), above=tuple(_override_layers(reading.environment)))
    settings = reading.settings(top)
    if settings:
        reading.problems += _unset(settings.runtime, top.within("runtime"), reading.environment)
    reading.check_part(top.within("defaults"))
    files = schedule_files(top, reading)
    stacks = schedule_stacks(top, files, reading)
    if table is None:
        # Without [defaults], only what a schedule says itself can be judged.
        for stack in stacks.values():
            reading.check_part(stack)
        raise ConfigError(reading.problems)

    schedules, lacking = {}, {}
    for name, stack in stacks.items():
        schedule, missing = reading.schedule(name, stack)
        if schedule:
            schedules[name] = schedule
            missing += _unset(schedule, stack, reading.environment)
            missing += _unset_for_tools(schedule, settings or Settings(), top, reading.environment)
        if schedule.enabled if schedule else stack.merged().get("enabled", True):
            reading.problems += missing
        elif missing:
            lacking[name] = missing
    if not settings:
        raise ConfigError(reading.problems)

    watched = (reading.path, reading.root / DOTENV_NAME, settings.runtime.schedules_dir)
    config = Config(
        path=reading.path,
        root=reading.root,
        settings=settings,
        schedules=schedules,
        environment=reading.environment,
        dotenv=MappingProxyType(dotenv),
        sources=tuple(dict.fromkeys([*watched, *files, *reading.texts])),
        _top=top,
        _stacks=stacks,
        _lacking=lacking,
    )
    if problems := [*reading.problems, *lookups(config)]:
        raise ConfigError(problems)
    return config


def _override_layers(environment: Mapping[str, str]) -> Iterator[Layer]:
    for name, value in overrides(environment).items():
        # pydantic-settings takes longer to import than all the rest takes to load.
        from warmcron.config.overrides import override_table

        yield Layer(name, override_table(name, value))


def _unset(
    table: Runtime | Schedule | DeclaredTool | McpServer, stack: Stack, environment: Mapping[str, str]
) -> list[Problem]:
    return [
        stack.problem(key, not_set(name)) for key, name in variables_of(table) if not environment.get(name)
    ]


def _unset_for_tools(
    schedule: Schedule, settings: Settings, top: Stack, environment: Mapping[str, str]
) -> Iterator[Problem]:
    for name in schedule.tools:
        if name in settings.tools:
            yield from _unset(settings.tools[name], top.within("tools").within(name), environment)
        elif (server := name.partition("__")[0]) in settings.mcp:
            yield from _unset(settings.mcp[server], top.within("mcp").within(server), environment)
