"""Loads as much of a config as can run, so that a mistake stops only the schedules that it touches."""

import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from warmcron.config.loader import PartlyBroken
from warmcron.config.names import file_of
from warmcron.config.problems import ConfigError, Problem
from warmcron.daemon.endpoints import check_endpoints, models_of
from warmcron.errors import UsageError
from warmcron.runs.definition import Catalog
from warmcron.runs.validation import catalog_of, load_catalog


def sound_part(path: Path | None, environ: Mapping[str, str]) -> Catalog:
    """Load the config, with its broken schedules stopped. Raises ConfigError if none is sound."""
    began = time.time()
    try:
        return load_catalog(path, environ)
    except PartlyBroken as error:
        catalog = catalog_of(error.config)
    catalog.read_at = began
    return catalog


def callable_part(catalog: Catalog) -> Catalog:
    """Stop the schedules whose models lack a key or an address. Raises UsageError if that is all of them."""
    by_models = defaultdict(list)
    for each in catalog.config.schedules.values():
        if each.enabled:
            by_models[tuple(models_of(each))].append(each.id)
    problems, sound = list[Problem](), 0
    for names in by_models.values():
        try:
            check_endpoints(catalog, names[0])
            sound += 1
        except UsageError as error:
            found = error.problems if isinstance(error, ConfigError) else [Problem("", "", str(error))]
            files = dict.fromkeys(map(file_of, names))
            problems += (replace(each, schedule=file) for file in files for each in found)
    if not problems:
        return catalog
    if not sound:
        check_endpoints(catalog)
    rest = catalog_of(catalog.config.stopping(problems))
    rest.read_at = catalog.read_at
    return rest


def with_last_good(new: Catalog, old: Catalog) -> Catalog:
    """The new catalog, in which each schedule that has broken since `old` goes on as it was.

    Raises ConfigError if the rest of the edit takes away what one of those needs.
    """
    was = old.config.written
    names = [name for name in new.config.broken if name in was and was[name].enabled]
    if not names:
        return new
    config = new.config.keeping(old.config, names)
    # Without its table a built-in model would still run, but at another address or price.
    in_tables = (each for each in config.problems if each.key.startswith("models."))
    for problem in {*config.mistakes(), *in_tables}.difference(old.config.mistakes()):
        touched = config.touched_by(problem)
        if touched is None or not touched <= config.stopped:
            raise ConfigError(new.config.problems)
    catalog = Catalog(config)
    catalog.read_at = new.read_at
    catalog.take_skills(new, config.written.keys() - set(names))
    catalog.take_skills(old, names)
    check_endpoints(catalog)
    return catalog
