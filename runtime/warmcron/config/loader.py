"""Loads config.toml, the schedule files, .env and the overrides into one checked Config."""

import re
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
from warmcron.config.validator import Validator, table_at
from warmcron.config.values import Conflict
from warmcron.config.variables import not_set, variables_of
from warmcron.errors import UsageError
lazy from warmcron.config.overrides import override_table

type Lookups = Callable[[Config], Iterable[Problem]]
"""Checks from a higher layer, such as for unknown tools and models, on the valid part of a config."""

_INLINE_SCHEDULE = re.compile(r"schedules\.([^.\[]+)")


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
    _lookups: Lookups = field(repr=False, compare=False)
    problems: tuple[Problem, ...] = ()  # none of which touches the daemon as a whole
    broken: Mapping[str, list[Problem]] = field(default_factory=dict)  # the same, by the name of each file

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
    def stopped(self) -> set[str]:
        """The broken files that do not run. In a daemon, the others go on as they last were."""
        return {name for name in self.broken if not (name in self.written and self.written[name].enabled)}

    @cached_property
    def pipelines(self) -> Pipelines:
        return Pipelines(self.schedules)

    def schedule(self, name: str) -> Schedule:
        if file_of(name) in self.stopped:
            raise ConfigError(self.broken[file_of(name)])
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
        return (
            self.fleets[name] if name in self.fleets and name not in self.stopped else [self.schedule(name)]
        )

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

    def mistakes(self) -> Iterator[Problem]:
        """Check again what can change without an edit to a schedule: variables, tools and other schedules."""
        for name, each in self.written.items():
            if each.enabled:
                yield from _unset_variables(each, self._stacks[name], self.environment)
                yield from _unset_tool_variables(each, self.settings, self._top, self.environment)
        yield from _trigger_problems(self, {*self._stacks, *self.broken})
        yield from self._lookups(self)

    def touched_by(self, problem: Problem) -> set[str] | None:
        """The names of the files whose schedules a mistake touches. None if it touches the daemon itself."""
        file = Path(problem.file)
        if problem.schedule:
            return {problem.schedule}
        is_in_folder = file.parent == self.settings.runtime.schedules_dir and file != self.path
        if is_in_folder and file.suffix.lower() == ".toml":
            return {file.stem}
        if inline := _INLINE_SCHEDULE.match(problem.key):
            return {inline[1]}
        if not (table := table_at(problem.key, self._top.merged())):
            return None
        return {name for name, each in self.written.items() if _uses(each, *table)}

    def stopping(self, problems: Collection[Problem]) -> Config:
        """A copy that has these mistakes too, and in which the schedules that they touch are disabled.

        Those stay in it, so that their secrets stay masked and their files protected.
        """
        broken = {name: list(known) for name, known in self.broken.items()}
        for problem in problems:
            for name in self.touched_by(problem) or ():
                if "." not in name:  # such a file was never a schedule, and would pass for a member
                    broken.setdefault(name, []).append(problem)

        def stopped(found: dict[str, Schedule]) -> dict[str, Schedule]:
            off = {"enabled": False}
            return {
                k: each.model_copy(update=off) if file_of(k) in broken else each for k, each in found.items()
            }

        return replace(
            self,
            schedules=stopped(self.schedules),
            written=stopped(self.written),
            problems=tuple(dict.fromkeys([*self.problems, *problems])),
            broken=broken,
        )

    def keeping(self, old: Config, names: Collection[str]) -> Config:
        """A copy in which these files' schedules are as they were in an older config."""

        def mixed[T](ours: Mapping[str, T], theirs: Mapping[str, T]) -> dict[str, T]:
            found = [each for each in ours.items() if file_of(each[0]) not in names]
            found += [each for each in theirs.items() if file_of(each[0]) in names]
            return dict(sorted(found, key=lambda each: file_of(each[0])))

        return replace(
            self,
            schedules=mixed(self.schedules, old.schedules),
            written=mixed(self.written, old.written),
            sources=tuple(dict.fromkeys([*self.sources, *old.sources])),
            _stacks=mixed(self._stacks, old._stacks),
        )


class PartlyBroken(ConfigError):
    """Mistakes that touch only some schedules. `config` has those stopped, and the rest can run."""

    def __init__(self, config: Config) -> None:
        super().__init__(config.problems)
        self.config = config


def load(path: Path | None, environ: Mapping[str, str], lookups: Lookups = lambda config: ()) -> Config:
    """Load and check the config.

    Raises a ConfigError that lists every mistake in every file: PartlyBroken, if some schedules can run.
    """
    validator = Validator(config_path(path, environ))
    dotenv: dict[str, str] = {}
    with validator.collecting():
        dotenv = read_dotenv(validator.root / DOTENV_NAME)
    variables = {**dotenv, **environ}
    secrets = read_secret_files(variables, validator.root)
    validator.environment = MappingProxyType(secrets.under(variables))
    config = None
    try:
        config, problems = _assemble(validator, dotenv, secrets, lookups)
    except ConfigError as error:
        problems = list(error.problems)
    if config and not problems:
        return config
    mask = Masker(credentials(validator.environment, dotenv, secrets))
    masked = [replace(each, key=mask(each.key), cause=mask(each.cause)) for each in problems]
    if config and all(config.touched_by(each) is not None for each in masked):
        rest = config.stopping(masked)
        if rest.written.keys() - rest.stopped:
            raise PartlyBroken(rest)
    raise ConfigError(masked)


def _assemble(
    validator: Validator, dotenv: Mapping[str, str], secrets: SecretFiles, lookups: Lookups
) -> tuple[Config, list[Problem]]:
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
        if schedule and "." not in name:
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
        _lookups=lookups,
    )
    declared = {*stacks, *(file.stem for file in files)}
    # A table that has a mistake is left out of the settings, and must not be reported as unknown too.
    kept = {"tools": set(settings.tools), "mcp": set(settings.mcp), "models": set(settings.models)}
    left_out = [(kind, name) for kind in kept for name in top.within(kind).merged() if name not in kept[kind]]
    users = {name for name, each in written.items() if any(_uses(each, *table) for table in left_out)}
    looked_up = (each for each in lookups(config) if each.schedule not in users)
    return config, [*validator.problems, *_trigger_problems(config, declared), *looked_up]


def _uses(schedule: Schedule, kind: str, table: str) -> bool:
    """Whether a schedule uses the tool, the MCP server or the model of this name."""
    if kind == "models":
        return table in (schedule.model, schedule.child_model)
    return any(table in (name, name.partition("__")[0]) for name in schedule.tools_used)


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
