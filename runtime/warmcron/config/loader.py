"""Loads config.toml, the schedule files, .env and the overrides into one checked Config."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any

from warmcron.config.discovery import schedule_files, schedule_stacks
from warmcron.config.files import Table, read_dotenv
from warmcron.config.fleets import schedules_of
from warmcron.config.inputs import InputError, check_size
from warmcron.config.layers import Layer, Stack
from warmcron.config.location import DOTENV_NAME, config_path, overrides, read_config
from warmcron.config.masking import Masker
from warmcron.config.names import file_of
from warmcron.config.pipelines import Pipelines
from warmcron.config.placeholders import filled
from warmcron.config.problems import ConfigError, Problem, quoted, suggest
from warmcron.config.schedule import Schedule
from warmcron.config.secret_files import SecretFiles, read_secret_files
from warmcron.config.secrets import credentials
from warmcron.config.settings import DeclaredTool, McpServer, ModelOverlay, Runtime, Settings
from warmcron.config.validator import Validator
from warmcron.config.values import Conflict
from warmcron.config.variables import not_set, variables_of
from warmcron.errors import UsageError
lazy from warmcron.config.overrides import override_table


@dataclass(frozen=True)
class Config:
    path: Path
    root: Path
    settings: Settings
    schedules: dict[str, Schedule]  # those that run, which are a fleet's members and not the fleet
    written: dict[str, Schedule]  # one for each file, with its `for_each` and its placeholders
    environment: Mapping[str, str] = field(repr=False)
    dotenv: Mapping[str, str] = field(repr=False)
    secret_files: SecretFiles
    sources: tuple[Path, ...]  # config.toml, .env and the schedules folder are listed even while absent
    _top: Stack = field(repr=False, compare=False)
    _stacks: Mapping[str, Stack] = field(repr=False, compare=False)
    _missing: Mapping[str, list[Problem]] = field(repr=False, compare=False)
    broken: Mapping[str, list[Problem]] = field(default_factory=dict)  # the files that cannot run, by name

    @property
    def state_dir(self) -> Path:
        return self.settings.runtime.state_dir

    @property
    def default_model(self) -> str:
        """The model of a schedule that names none."""
        return str(self._top.within("defaults").merged().get("model", Schedule.model_fields["model"].default))

    @cached_property
    def fleets(self) -> dict[str, list[Schedule]]:
        """The members of each fleet, by its name."""
        found: dict[str, list[Schedule]] = {}
        for each in self.schedules.values():
            if each.fleet:
                found.setdefault(each.fleet, []).append(each)
        return found

    @property
    def names(self) -> list[str]:
        """Every name that a command takes: those of the fleets, and of the schedules."""
        return [*self.fleets, *self.schedules]

    @cached_property
    def pipelines(self) -> Pipelines:
        return Pipelines(self.schedules)

    def schedule(self, name: str) -> Schedule:
        if name in self.fleets:
            raise UsageError(
                f"{name} is a fleet. Name one of its members, such as {self.fleets[name][0].id}."
            )
        if name not in self.schedules:
            folder = self.settings.runtime.schedules_dir
            hint = suggest(name, self.names) or f" Schedule files go in {folder}."
            raise UsageError(f"There is no schedule named {quoted(name)}.{hint}")
        return self.schedules[name]

    def named(self, name: str) -> list[Schedule]:
        """A fleet's members, or else the one schedule of this name."""
        return self.fleets.get(name) or [self.schedule(name)]

    def runnable(self, name: str) -> Schedule:
        """The named schedule. Raises for a disabled one whose files or variables are missing."""
        if missing := self._missing.get(file_of(name)):
            raise ConfigError(missing)
        return self.schedule(name)

    def with_inputs(self, schedule: Schedule, given: Mapping[str, Any]) -> Schedule:
        """A copy of a schedule with these inputs in place of its own. Raises InputError for a misfit."""
        inputs = schedule.inputs_with(given)
        try:
            check_size(inputs)
            keys = filled(self.written[file_of(schedule.id)], inputs, self.root, self.environment)
        except ValueError as error:
            place = f"{schedule.id}: {error.key}" if isinstance(error, Conflict) else schedule.id
            raise InputError(f"{place}: {error}") from None
        return schedule.model_copy(update={**keys, "inputs": inputs})

    def tables(self) -> list[Runtime | Schedule | DeclaredTool | McpServer | ModelOverlay]:
        """The tables that can refer to environment variables. They are as written: no input is a secret."""
        settings = self.settings
        return [
            settings.runtime,
            *settings.models.values(),
            *settings.tools.values(),
            *settings.mcp.values(),
            *self.written.values(),
        ]

    def key_variables(self) -> list[str]:
        """The environment variables that hold the keys of the models' tables."""
        return [model.api_key_env for model in self.settings.models.values() if model.api_key_env]

    def problem(self, key: str, cause: str, *, schedule_id: str | None = None) -> Problem:
        """A problem at the file or variable that set a dotted key, of the settings or of one schedule."""
        stack = self._top if schedule_id is None else self._stacks[file_of(schedule_id)]
        return stack.problem(key, cause)


Lookups = Callable[[Config], Iterable[Problem]]
"""Checks from a higher layer, such as for unknown tools and models, on the valid part of a config."""


def load(path: Path | None, environ: Mapping[str, str], lookups: Lookups = lambda config: ()) -> Config:
    """Load and check the config. Raises a ConfigError that lists every mistake in every file."""
    validator = Validator(config_path(path, environ))
    dotenv: dict[str, str] = {}
    with validator.collecting():
        dotenv = read_dotenv(validator.root / DOTENV_NAME)
    variables = {**dotenv, **environ}
    secrets = read_secret_files(variables, validator.root)
    validator.environment = MappingProxyType(secrets.under(variables))
    try:
        return _assemble(validator, dotenv, secrets, lookups)
    except ConfigError as error:
        mask = Masker(credentials(validator.environment, dotenv, secrets))
        masked = [replace(each, key=mask(each.key), cause=mask(each.cause)) for each in error.problems]
    raise ConfigError(masked)


def _assemble(
    validator: Validator, dotenv: Mapping[str, str], secrets: SecretFiles, lookups: Lookups
) -> Config:
    table: Table | None = None
    with validator.collecting():
        table = read_config(validator.path)
    top = Stack(Layer(validator.path, table or {}), above=tuple(_override_layers(validator.environment)))
    settings = validator.settings(top)
    if settings:
        validator.problems += _unset_variables(settings.runtime, top.within("runtime"), validator.environment)
    validator.check_part(top.within("defaults"))
    files = schedule_files(top, validator)
    stacks = schedule_stacks(top, files, validator)
    if table is None:
        # Without [defaults], only what a schedule says itself can be judged.
        for stack in stacks.values():
            validator.check_part(stack)
        raise ConfigError(validator.problems)

    schedules: dict[str, Schedule] = {}
    written, missing_by_name = {}, {}
    for name, stack in stacks.items():
        schedule, missing = validator.schedule(name, stack)
        if schedule:
            written[name] = schedule
            made, problems = schedules_of(schedule, stack, validator.root, validator.environment)
            schedules |= {each.id: each for each in made}
            validator.problems += problems
            missing += _unset_variables(schedule, stack, validator.environment)
            missing += _unset_tool_variables(schedule, settings or Settings(), top, validator.environment)
        if schedule.enabled if schedule else stack.merged().get("enabled", True):
            validator.problems += missing
        elif missing:
            missing_by_name[name] = missing
    if not settings:
        raise ConfigError(validator.problems)

    watched = (validator.path, validator.root / DOTENV_NAME, settings.runtime.schedules_dir)
    config = Config(
        path=validator.path,
        root=validator.root,
        settings=settings,
        schedules=schedules,
        written=written,
        environment=validator.environment,
        dotenv=MappingProxyType(dotenv),
        secret_files=secrets,
        sources=tuple(dict.fromkeys([*watched, *files, *validator.texts, *secrets.folders, *secrets.files])),
        _top=top,
        _stacks=stacks,
        _missing=missing_by_name,
    )
    if problems := [*validator.problems, *_trigger_problems(config, stacks), *lookups(config)]:
        raise ConfigError(problems)
    return config


def _trigger_problems(config: Config, declared: Collection[str]) -> Iterator[Problem]:
    for name, cause in config.pipelines.mistakes(declared):
        yield config.problem("after", cause, schedule_id=name)
    for each in config.written.values():
        if each.enabled and each.webhook and (mistake := each.webhook.mistake(config.environment)):
            yield config.problem("webhook.secret", mistake, schedule_id=each.id)


def _override_layers(environment: Mapping[str, str]) -> Iterator[Layer]:
    for name, value in overrides(environment).items():
        yield Layer(name, override_table(name, value))


def _unset_variables(
    table: Runtime | Schedule | DeclaredTool | McpServer, stack: Stack, environment: Mapping[str, str]
) -> list[Problem]:
    return [
        stack.problem(key, not_set(name)) for key, name in variables_of(table) if not environment.get(name)
    ]


def _unset_tool_variables(
    schedule: Schedule, settings: Settings, top: Stack, environment: Mapping[str, str]
) -> Iterator[Problem]:
    for name in schedule.tools_used:
        if name in settings.tools:
            yield from _unset_variables(settings.tools[name], top.within("tools").within(name), environment)
        elif (server := name.partition("__")[0]) in settings.mcp:
            yield from _unset_variables(settings.mcp[server], top.within("mcp").within(server), environment)
