"""Finds the schedules: the tables under [schedules], and the files of the schedules folder."""

from pathlib import Path

from warmcron.config.causes import NOT_A_TABLE
from warmcron.config.files import absolute, read_toml
from warmcron.config.layers import Layer, Stack
from warmcron.config.location import DEFAULT_SCHEDULES_DIR, as_path
from warmcron.config.problems import ConfigError, Problem, quoted, suggest
from warmcron.config.validator import Validator

# Keeps a load, and so every reload, to seconds. Each member of a fleet counts.
MAX_SCHEDULES = 10_000

# Hidden files, and the locks and backups of editors whose names still end in .toml.
_IGNORED_STARTS = (".", "#", "~")
_IGNORED_ENDS = ("~.toml", ".bak.toml", ".orig.toml")


def schedule_files(top: Stack, validator: Validator) -> list[Path]:
    """The schedule files. The folder is the raw setting, so they are checked even if another is wrong."""
    named = top.within("runtime").merged().get("schedules_dir", DEFAULT_SCHEDULES_DIR)
    try:
        folder = absolute(as_path(named), validator.root)
        files = [file for file in folder.iterdir() if _is_schedule(file.name) and file != validator.path]
    except ValueError:
        return []  # reported with the other settings
    except OSError as error:
        if not isinstance(error, FileNotFoundError) or folder != validator.root / DEFAULT_SCHEDULES_DIR:
            cause = f"{folder} cannot be listed: {error.strerror}."
            validator.problems.append(top.problem("runtime.schedules_dir", cause))
        return []
    return sorted(files, key=lambda file: file.name)


def schedule_stacks(top: Stack, files: list[Path], validator: Validator) -> dict[str, Stack]:
    """Each schedule's table between [defaults] and its overrides, sorted by name."""
    for key in ("defaults", "schedules"):
        if not isinstance(top.own.table.get(key, {}), dict):
            validator.problems.append(top.own.problem(key, NOT_A_TABLE))
    inline = top.within("schedules")
    _check_count(len(inline.own.table) + len(files), validator)
    for layer in inline.layers:
        not_tables = [name for name, table in layer.table.items() if not isinstance(table, dict)]
        validator.problems += [layer.problem(name, NOT_A_TABLE) for name in not_tables]

    found = [
        (name, inline.own.within(name)) for name, table in inline.own.table.items() if isinstance(table, dict)
    ]
    for file in files:
        with validator.collecting():
            found.append((file.stem, Layer(file, read_toml(file))))
    validator.problems += _duplicates(found)
    validator.problems += _unknown_overrides(inline, [*inline.own.table, *(file.stem for file in files)])

    defaults = top.within("defaults").layers
    overrides = [layer for layer in inline.above if layer.table]
    stacks = {
        name: Stack(own, defaults, tuple(each.within(name.lower()) for each in overrides), name)
        for name, own in sorted(found, key=lambda pair: pair[0])
    }
    fleets = (stack.merged().get("for_each") for stack in stacks.values())
    _check_count(sum(len(each) if isinstance(each, list) else 1 for each in fleets), validator)
    return stacks


def _check_count(count: int, validator: Validator) -> None:
    if count > MAX_SCHEDULES:
        cause = f"has {count:,} schedules, and the limit is {MAX_SCHEDULES:,}."
        raise ConfigError([*validator.problems, Problem(validator.path, "", cause)])


def _is_schedule(name: str) -> bool:
    name = name.lower()
    return (
        name.endswith(".toml") and not name.startswith(_IGNORED_STARTS) and not name.endswith(_IGNORED_ENDS)
    )


def _duplicates(found: list[tuple[str, Layer]]) -> list[Problem]:
    """A problem for each repeated name, in any case: some file systems would give both one workspace."""
    problems = []
    seen: dict[str, Layer] = {}
    for name, layer in found:
        first = seen.setdefault(name.lower(), layer)
        if first is not layer:
            place = f"[{first.prefix}] in {first.file}" if first.prefix else first.file
            problems.append(layer.problem("", f"the name {quoted(name)} is taken by {place}. Rename one."))
    return problems


def _unknown_overrides(inline: Stack, names: list[str]) -> list[Problem]:
    known = {name.lower() for name in names}
    return [
        layer.problem(name, f"there is no such schedule.{suggest(name, names)}")
        for layer in inline.above
        for name in layer.table
        if name not in known
    ]
