"""Loads a config, with the checks that need the registry, the tools or the delivery targets."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from warmcron.budget.registry import Feature, Model, missing_prices
from warmcron.config.files import absolute
from warmcron.config.fleets import MOST_PROBLEMS
from warmcron.config.inputs import NAME, InputError, as_json, overrides
from warmcron.config.loader import Config, load
from warmcron.config.names import file_of
from warmcron.config.platforms import CLOUDS, Platform
from warmcron.config.problems import ConfigError, Problem, nearest, quoted, suggest
from warmcron.config.schedule import Schedule
from warmcron.delivery import targets
from warmcron.runs.definition import Catalog, Definition, Usual
from warmcron.runs.tools import result_data
from warmcron.sources import mistakes
from warmcron.store.transaction import digest
from warmcron.tools import toolset
from warmcron.tools.definitions import SERVER_NAMES
from warmcron.tools.sandbox.mistakes import script_problems, why_replaceable

_INSTEAD = "Use fetch or an MCP server in its place."
_EFFORTS_THAT_MUST_THINK = ("xhigh", "max")
# Apprise takes a millisecond for a target. Later members' differ only by values that have been checked.
MEMBERS_WITH_TRIED_TARGETS = 200


def load_catalog(path: Path | None, environ: Mapping[str, str]) -> Catalog:
    """Load and check the config. Raises a ConfigError that lists every mistake."""
    began = time.time()
    catalog = catalog_of(load(path, environ, _problems))
    catalog.read_at = began
    return catalog


def catalog_of(config: Config) -> Catalog:
    """Build the catalog of a config that has been checked."""
    catalog = Catalog(config)
    for schedule in {file_of(name): each for name, each in config.schedules.items()}.values():
        if schedule.enabled and schedule.skills:
            catalog.define(schedule)  # reads the skills now, while they are known to be sound
    return catalog


def runnable(catalog: Catalog, name: str) -> Schedule:
    """The named schedule, checked for a run by hand. A disabled schedule is checked in full only here."""
    schedule = catalog.config.runnable(name)
    if problems := list(_problems_of(catalog.config, schedule)):
        raise ConfigError(problems)
    return schedule


def all_runnable(catalog: Catalog, name: str) -> list[Schedule]:
    """A fleet's members, or else the one schedule of this name, checked for a run by hand."""
    schedules = catalog.config.named(name)
    runnable(catalog, schedules[0].id)
    if not schedules[0].enabled and (problems := _fleet_problems(catalog.config, schedules)):
        raise ConfigError(problems)
    return schedules


def checked_inputs(
    catalog: Catalog,
    schedules: Sequence[Schedule],
    given: Mapping[str, Any],
    earlier: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """The inputs for a `Firing` of these schedules: what a person gave, over those of an `earlier` run.

    Raises InputError if one of them could not run with these.
    """
    defaults = {key: value for each in schedules for key, value in each.inputs.items()}
    checked = overrides(given, {**(earlier or {}), **defaults})
    for key, value in checked.items():
        if key == NAME and any(each.member and each.inputs[NAME] != value for each in schedules):
            raise InputError("A member's name cannot be overridden. Run the member that has the other name.")
        if catalog.mask(text := as_json(value)) != text:
            raise InputError(f"The input {key} holds a secret. Inputs are stored, and shown to the model.")
    inputs = {**(earlier or {}), **checked}
    for schedule in schedules if inputs else ():
        _given(catalog.config, schedule, inputs)
    return inputs


def definition_with(catalog: Catalog, schedule: Schedule, inputs: Mapping[str, Any]) -> Definition:
    """The definition for a run with these inputs. Raises InputError if they do not fit the schedule."""
    usual = catalog.define(schedule)
    if not inputs or as_json(schedule.inputs_with(inputs)) == as_json(schedule.inputs):
        return usual
    config, given = _given(catalog.config, schedule, inputs)
    known = Usual(digest(usual.encoded()), tuple(each.key for each in schedule.sources))
    definition = catalog.define_within(config, given)
    tools = definition.toolset
    if config is not catalog.config:  # the usual workspaces still hold the links that a model left there
        folders = {*tools.written_in_sandbox, *catalog.define(given).toolset.written_in_sandbox}
        tools = tools.model_copy(update={"written_in_sandbox": tuple(sorted(folders))})
    return definition.model_copy(update={"usual": known, "toolset": tools})


def _given(config: Config, schedule: Schedule, inputs: Mapping[str, Any]) -> tuple[Config, Schedule]:
    """A schedule with other inputs, checked as it would be in its file, and the config that it fits into."""
    given = config.with_inputs(schedule, inputs)
    if given.model_copy(update={"inputs": schedule.inputs}) == schedule:  # no placeholder has another value
        return config, given
    problems = [_problems_of(config, _without_skills(given)), script_problems(config, given)]
    if given.workspace != schedule.workspace:
        # What a model may not touch is worked out from all the workspaces that a config names.
        schedules = {name: each for name, each in config.schedules.items() if each.fleet != file_of(given.id)}
        config = replace(config, schedules={**schedules, given.id: given})
        problems += [_problems_of(config, _without_skills(given)), script_problems(config, given)]
        problems += (_folder_problems(config, each) for each in schedules.values() if each.id != given.id)
    if problem := next(chain(*problems), None):
        raise InputError(f"{schedule.id}: {problem.key}: with these inputs, {problem.cause}")
    return config, given


def _without_skills(schedule: Schedule) -> Schedule:
    """A schedule for a check that need not read its skills again."""
    return schedule.model_copy(update={"skills": ()}) if schedule.skills else schedule


def _fleet_problems(config: Config, members: Sequence[Schedule]) -> list[Problem]:
    """The problems of one file's schedules, each once. One that the first lacks names a member with it."""
    found = {each: each for each in _problems_of(config, members[0])}
    for at, member in enumerate(members[1:], 1):
        if len(found) >= MOST_PROBLEMS:
            break
        for each in _problems_of(
            config, _without_skills(member), try_targets=at < MEMBERS_WITH_TRIED_TARGETS
        ):
            found.setdefault(each, replace(each, cause=f"{each.cause} This affects {quoted(member.id)}."))
    return list(found.values())


def _problems_of(config: Config, schedule: Schedule, *, try_targets: bool = True) -> Iterator[Problem]:
    """What is wrong with a schedule's tools, sources and targets."""
    yield from toolset.problems_of(config, schedule)
    yield from mistakes.problems_of(config, schedule)
    if try_targets:
        yield from targets.problems_of(config, schedule)
    yield from _folder_problems(config, schedule)


def _folder_problems(config: Config, schedule: Schedule) -> Iterator[Problem]:
    """A problem for each folder among the targets that a sandboxed model could turn into a link."""
    folders = (targets.folder_of(each) for each in schedule.deliver if each.lower().startswith("file://"))
    for folder in folders:
        if cause := why_replaceable(config, absolute(folder, config.root)):
            yield config.problem("deliver", cause, schedule_id=schedule.id)


def _problems(config: Config) -> Iterator[Problem]:
    catalog = Catalog(config)
    for name, overlay in config.settings.models.items():
        if missing := missing_prices(name, overlay):
            cause = f"A model that is not built in needs a price for {', '.join(missing)}."
            problem = config.problem(f"models.{name}", cause + suggest(name, catalog.registry.models))
            yield problem
            if not config.touched_by(problem):
                yield from _misspelt_for(config, name, nearest(name, catalog.registry.models))
    yield from targets.problems_of(config, None)
    for schedule in config.written.values():
        for key, cause in model_problems(catalog, schedule):
            yield config.problem(key, cause, schedule_id=schedule.id)
        if schedule.result_schema and (flaw := result_data.schema_problem(schedule.result_schema)):
            yield config.problem("result_schema", flaw, schedule_id=schedule.id)
        if schedule.enabled and (schedule.id in config.schedules or schedule.id in config.fleets):
            yield from _fleet_problems(config, config.named(schedule.id))


def _misspelt_for(config: Config, table: str, meant: str | None) -> Iterator[Problem]:
    """Stop the schedules that an unused table may be meant for, lest they call another address than its."""
    for schedule in config.written.values():
        for key, name in (("model", schedule.model), ("child_model", schedule.child_model)):
            if name and name == meant and name not in config.settings.models:
                cause = f'[models."{table}"] may be meant for {name}. Mend that table or remove it.'
                yield config.problem(key, cause, schedule_id=schedule.id)


def model_problems(catalog: Catalog, schedule: Schedule) -> Iterator[tuple[str, str]]:
    """Each key that does not suit the schedule's models, with the cause."""
    models = catalog.registry.models
    for key, name in (("model", schedule.model), ("child_model", schedule.child_model)):
        if name is not None and name not in models and name not in catalog.config.settings.models:
            advice = suggest(name, models) or f' Add its prices under [models."{name}"].'
            yield key, f"The model {name} has no price, so no cap could hold.{advice}"
        elif name in models:
            yield from _server_tool_problems(schedule, models[name], f"Its {key}, {name},")
    if model := models.get(schedule.model):
        yield from _setting_problems(schedule, model)


def _server_tool_problems(schedule: Schedule, model: Model, who: str) -> Iterator[tuple[str, str]]:
    where = f" on {model.platform.title()}" if model.platform in CLOUDS else ""
    unless = ""
    if model.platform is Platform.FOUNDRY:
        unless = " If Anthropic hosts the deployment, set server_tools = true in the model's table."
    for name in sorted(SERVER_NAMES.intersection(schedule.tools)):
        if not model.has(Feature(name)):
            yield "tools", f"{who} has no server-side {name}{where}. {_INSTEAD}{unless}"
    if schedule.options.deferred and not model.tool_search:
        cause = f"{who} has no tool search{where}, so it could not find a deferred tool."
        yield "options.deferred", cause + unless


def _setting_problems(schedule: Schedule, model: Model) -> Iterator[tuple[str, str]]:
    mode = "enabled" if isinstance(schedule.thinking, int) else schedule.thinking
    if mode and model.thinking_modes == ():
        yield "thinking", f"{schedule.model} takes no thinking setting. Remove it, or set effort."
    elif mode and model.thinking_modes is not None and mode not in model.thinking_modes:
        accepted = ("a number of tokens" if each == "enabled" else each for each in model.thinking_modes)
        yield "thinking", f"{schedule.model} takes only: {', '.join(accepted)}."
    elif mode in model.modes_up_to_high and schedule.effort in _EFFORTS_THAT_MUST_THINK:
        yield "effort", f"With thinking set to {mode}, the highest effort is high."
    if schedule.effort and model.efforts == ():
        yield "effort", f"{schedule.model} takes no effort setting. Remove it."
    elif schedule.effort and model.efforts and schedule.effort not in model.efforts:
        yield "effort", f"{schedule.model} takes only: {', '.join(model.efforts)}."
    if isinstance(schedule.thinking, int) and schedule.thinking >= model.max_output_tokens:
        yield "thinking", f"{schedule.model} writes at most {model.max_output_tokens} tokens a call."
