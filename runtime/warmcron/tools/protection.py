"""Working out which files a model must not touch, lest it change what warmcron does next."""

import os
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from shlex import split

from warmcron.config.loader import Config
from warmcron.config.location import DOTENV_NAME
from warmcron.config.schedule import Schedule
from warmcron.tools.shell import entry_problem
from warmcron.tools.workspace import Workspace, real_path


def workspace_for(config: Config, schedule: Schedule) -> Workspace:
    folder = real_path(schedule.workspace)
    # /proc holds the daemon's environment.
    hidden = {config.settings.runtime.state_dir, config.root / DOTENV_NAME, Path("/proc")}
    locked: set[Path] = set()
    import_folders: set[Path] = set()
    if {"write_file", "edit_file"} & set(schedule.tools):
        locked = {*_definitions(config), *_installation(config, folder)}
        for start, module in _modules(config):
            import_folders.add(start)
            top = module.partition(".")[0]
            locked |= {start / top, start / f"{top}.py"}
        for start, argv in _commands(config):
            scripts = set(_files_named(start, argv))
            locked |= scripts
            import_folders |= {real_path(script).parent for script in scripts if script.suffix == ".py"}

    def relevant(paths: set[Path]) -> tuple[Path, ...]:
        real = map(real_path, paths)
        return tuple(sorted({p for p in real if p.is_relative_to(folder) or folder.is_relative_to(p)}))

    return Workspace(folder, relevant(hidden), relevant(locked), relevant(import_folders))


def _definitions(config: Config) -> Iterator[Path]:
    yield from config.sources
    for schedule in config.schedules.values():
        yield from schedule.skills


def _installation(config: Config, workspace: Path) -> Iterator[Path]:
    yield Path(__file__).parents[1]
    yield Path(sys.prefix, "pyvenv.cfg")
    yield from (Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib", "scripts"))
    for entry in os.get_exec_path(config.environment):
        if workspace in real_path(config.root / entry).parents:
            yield config.root / entry


def _commands(config: Config) -> Iterator[tuple[Path, Sequence[str]]]:
    """Every command of every schedule, with the folder that it starts in."""
    for tool in config.settings.tools.values():
        yield config.root, tool.command
    for server in config.settings.mcp.values():
        yield config.root, server.command
    for schedule in config.schedules.values():
        yield config.root, schedule.gate
        for entry in schedule.options.shell_allow:
            if not entry_problem(entry):
                yield schedule.workspace, split(entry)


def _modules(config: Config) -> Iterator[tuple[Path, str]]:
    for tool in config.settings.tools.values():
        if tool.python:
            yield config.root, tool.python.partition(":")[0]
    for start, argv in _commands(config):
        if start == config.root and any(Path(word).name.startswith("python") for word in argv):
            # With either option, Python imports from the folder that it starts in.
            for option, value in pairwise(argv):
                if option in ("-m", "-c"):
                    yield start, value if option == "-m" else "__main__"


def _files_named(start: Path, argv: Sequence[str]) -> Iterator[Path]:
    """There is no telling a script from data, so each file that a command names counts as code."""
    if argv and "/" in argv[0]:
        yield start / argv[0]
    for argument in argv[1:]:
        for word in {argument, argument.partition("=")[2], *(w.strip("\"';") for w in argument.split())}:
            if os.path.isfile(start / word):  # noqa: PTH113 - Path.is_file raises on a very long word
                yield start / word
