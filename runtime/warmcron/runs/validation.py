"""Loads a config, with the checks that need the registry, the tools or the delivery targets."""

import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from warmcron.budget.registry import Model, missing_prices
from warmcron.config.loader import Config, load
from warmcron.config.problems import ConfigError, Problem, suggest
from warmcron.config.schedule import Schedule
from warmcron.delivery import targets
from warmcron.runs.definition import Catalog
from warmcron.runs.tools import result_data
from warmcron.sources import mistakes
from warmcron.tools import toolset
from warmcron.tools.definitions import SERVER_NAMES

_EFFORTS_THAT_MUST_THINK = ("xhigh", "max")


def load_catalog(path: Path | None, environ: Mapping[str, str]) -> Catalog:
    """Load and check the config. Raises a ConfigError that lists every mistake."""
    began = time.time()
    catalog = catalog_of(load(path, environ, _problems))
    catalog.read_at = began
    return catalog


def catalog_of(config: Config) -> Catalog:
    """Build the catalog of a config that has been checked."""
    catalog = Catalog(config)
    for schedule in catalog.config.schedules.values():
        if schedule.enabled and schedule.skills:
            catalog.define(schedule)  # reads the skills now, while they are known to be sound
    return catalog


def runnable(catalog: Catalog, name: str) -> Schedule:
    """The named schedule, checked for a run by hand. A disabled schedule is checked in full only here."""
    schedule = catalog.config.runnable(name)
    if problems := list(_tool_and_target_problems(catalog.config, schedule)):
        raise ConfigError(problems)
    return schedule


def _tool_and_target_problems(config: Config, schedule: Schedule) -> Iterator[Problem]:
    yield from toolset.problems_of(config, schedule)
    yield from mistakes.problems_of(config, schedule)
    yield from targets.problems_of(config, schedule)


def _problems(config: Config) -> Iterator[Problem]:
    catalog = Catalog(config)
    for name, overlay in config.settings.models.items():
        if missing := missing_prices(name, overlay):
            cause = f"A model that is not built in needs a price for {', '.join(missing)}."
            yield config.problem(f"models.{name}", cause + suggest(name, catalog.registry.models))
    yield from targets.problems_of(config, None)
    for schedule in config.schedules.values():
        for key, cause in model_problems(catalog, schedule):
            yield config.problem(key, cause, schedule_id=schedule.id)
        if schedule.result_schema and (flaw := result_data.schema_problem(schedule.result_schema)):
            yield config.problem("result_schema", flaw, schedule_id=schedule.id)
        if schedule.enabled:
            yield from _tool_and_target_problems(config, schedule)


def model_problems(catalog: Catalog, schedule: Schedule) -> Iterator[tuple[str, str]]:
    """Each key that does not suit the schedule's models, with the cause."""
    models = catalog.registry.models
    for key, name in (("model", schedule.model), ("child_model", schedule.child_model)):
        if name is not None and name not in models and name not in catalog.config.settings.models:
            advice = suggest(name, models) or f' Add its prices under [models."{name}"].'
            yield key, f"The model {name} has no price, so no cap could hold.{advice}"
        elif name in models and not models[name].server_tools:
            yield from _server_tool_problems(schedule, f"Its {key}, {name},")
    if model := models.get(schedule.model):
        yield from _setting_problems(schedule, model)


def _server_tool_problems(schedule: Schedule, who: str) -> Iterator[tuple[str, str]]:
    for name in sorted(SERVER_NAMES.intersection(schedule.tools)):
        yield "tools", f"{who} has no server-side {name}. Use fetch or an MCP server in its place."
    if schedule.options.deferred:
        yield "options.deferred", f"{who} has no tool search, so it could not find a deferred tool."


def _setting_problems(schedule: Schedule, model: Model) -> Iterator[tuple[str, str]]:
    mode = "enabled" if isinstance(schedule.thinking, int) else schedule.thinking
    if mode and model.thinking_modes == ():
        yield "thinking", f"{schedule.model} takes no thinking setting. Remove it, or set effort."
    elif mode and model.thinking_modes is not None and mode not in model.thinking_modes:
        accepted = ("a number of tokens" if each == "enabled" else each for each in model.thinking_modes)
        yield "thinking", f"{schedule.model} takes only: {', '.join(accepted)}."
    elif mode == "between_tools" and schedule.effort in _EFFORTS_THAT_MUST_THINK:
        yield "effort", f"With thinking set to {mode}, the highest effort is high."
    if isinstance(schedule.thinking, int) and schedule.thinking >= model.max_output_tokens:
        yield "thinking", f"{schedule.model} writes at most {model.max_output_tokens} tokens a call."
