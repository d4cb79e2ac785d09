"""Works out from the config what each sandboxed tool of a schedule may reach."""

import os
import shutil
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from warmcron.config.loader import Config
from warmcron.config.location import DOTENV_NAME
from warmcron.config.sandbox import Grants, Sandbox
from warmcron.config.schedule import Schedule
from warmcron.tools.command_words import command_words
from warmcron.tools.protection import home_of, off_limits, once_per_config, protected_paths, tables_used
from warmcron.tools.sandbox.boundary import Boundary, is_within
from warmcron.tools.workspace import real_path, sorted_paths

SHELL = "shell"
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/nix/store", "/snap")
_FONT_CACHE = "/var/cache/fontconfig"
# What the programs in a bin folder need from beside it. Not share, which in ~/.local holds the user's keys.
_BESIDE_BIN = ("bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg")


def boundaries_for(config: Config, schedule: Schedule) -> dict[str, Boundary]:
    """The boundary of the shell, and of each tool and server that has one. None has the workspace yet."""
    found = {
        name: _boundary(config, schedule, table.sandbox, table.command, table.env.get("PATH"))
        for name, table in tables_used(config, schedule).items()
        if table.sandbox
    }
    if schedule.sandbox and SHELL in schedule.tools:
        found[SHELL] = _boundary(config, schedule, Grants(), (), None)
    return found


@once_per_config
def private_paths(config: Config) -> list[Path]:
    """What no sandbox reaches, whatever it lists: the secrets, the journal and config.toml."""
    return [*off_limits(config), real_path(config.path), *map(real_path, config.root.glob(f"{DOTENV_NAME}*"))]


def _boundary(
    config: Config, schedule: Schedule, own: Grants, command: Sequence[str], path: str | None
) -> Boundary:
    shared, protected = schedule.sandbox or Sandbox(), protected_paths(config)
    personal = (home_of(config), real_path(config.root))
    search_path = path or config.environment.get("PATH", os.defpath)
    wanted = [*_programs(config.root, command, search_path), *schedule.skills]
    # A model could have made any path in a folder that it writes into a link to somewhere else.
    programs = {real_path(each) for each in wanted if not protected.written_in_sandbox.above(each)}
    programs = {each for each in programs if not any(folder.is_relative_to(each) for folder in personal)}
    programs |= {real_path(Path(each)) for each in (*_SYSTEM, _FONT_CACHE)}
    hidden = {*personal, *private_paths(config), real_path(config.settings.runtime.schedules_dir)}
    hidden.update(real_path(each) for folder in schedule.skills for each in folder.glob(f"{DOTENV_NAME}*"))
    hidden.update(each for program in programs for each in protected.workspaces.within(program))
    return Boundary(
        programs=sorted_paths(programs),
        hidden=sorted_paths(each for each in hidden if is_within(each, tuple(programs))),
        read=sorted_paths(map(real_path, (*shared.read, *own.read))),
        write=sorted_paths(map(real_path, (*shared.write, *own.write))),
        hosts=tuple(dict.fromkeys((*shared.hosts, *own.hosts))),
        memory_mb=shared.memory_mb,
    )


def _programs(root: Path, command: Sequence[str], search_path: str) -> Iterator[Path]:
    """The installations on PATH, the Python that runs warmcron, and the files that a command names."""
    folders = [Path(entry) for entry in search_path.split(os.pathsep) if Path(entry).is_absolute()]
    yield from (*folders, *_editable_installs())
    folders += [Path(sys.prefix, "bin"), Path(sys.base_prefix, "bin")]
    if command:
        program = root / (
            command[0] if "/" in command[0] else shutil.which(command[0], path=search_path) or ""
        )
        folders += [program.parent, real_path(program).parent]
        yield from filter(os.path.isfile, [program, *(root / word for word in command_words(command))])
    # The interpreter of a virtual environment is a link into another installation.
    folders += [real_path(folder / "python3").parent for folder in folders]
    for folder in dict.fromkeys(folders):
        if folder.name == "bin":
            yield from filter(os.path.exists, (folder.with_name(name) for name in _BESIDE_BIN))


@cache
def _editable_installs() -> list[Path]:
    """The folders that .pth files add to this Python's packages. Its pip fails if it cannot list one."""
    packages = Path(sysconfig.get_path("purelib"))
    lines = (
        line for file in packages.glob("*.pth") for line in file.read_text(errors="replace").splitlines()
    )
    return [packages / line for line in lines if str(packages / line) in sys.path]
