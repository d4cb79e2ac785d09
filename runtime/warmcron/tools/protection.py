"""Works out which files a model must not touch, lest it change what warmcron does next."""

import os
import re
import sys
import sysconfig
import weakref
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import wraps
from itertools import pairwise
from pathlib import Path
from shlex import split

from warmcron.config.files import absolute
from warmcron.config.loader import Config
from warmcron.config.location import DOTENV_NAME
from warmcron.config.platforms import CLOUDS, CREDENTIAL_PLACES
from warmcron.config.schedule import Schedule
from warmcron.config.settings import DeclaredTool, McpServer
from warmcron.errors import WarmcronError
from warmcron.tools.command_words import SCRIPT_SUFFIXES, command_words, names_workspace, scripts_named
from warmcron.tools.names import server_of
from warmcron.tools.shell import entry_problem
from warmcron.tools.workspace import Workspace, real_path, received_folder, sorted_paths

# The start of a path that a placeholder or a variable gives: {workspace}/, "$1"/, ${NAME}/.
_GIVEN_FOLDER = re.compile(r"""^(?:\$\w+|\$?\{\w+\})["']?/""")
# A command names a file in the workspace either to run it, or to be handed what the model wrote.
_DATA_SUFFIXES = frozenset({".csv", ".html", ".json", ".jsonl", ".log", ".md", ".tsv", ".txt", ".xml"})


def once_per_config[T](work: Callable[[Config], T]) -> Callable[[Config], T]:
    """Keep a function's answer for as long as its config is in use, since thousands of schedules may ask."""
    answers: dict[int, T] = {}  # a config cannot be hashed

    @wraps(work)
    def answer(config: Config) -> T:
        if id(config) not in answers:
            answers[id(config)] = work(config)
            weakref.finalize(config, answers.pop, id(config), None)
        return answers[id(config)]

    return answer


@once_per_config
def off_limits(config: Config) -> tuple[Path, ...]:
    """The state folder, .env, the secret files and the clouds' credentials, wherever their links lead."""
    own = (config.settings.runtime.state_dir, config.root / DOTENV_NAME, *config.secret_files.folders)
    return tuple(map(real_path, (*own, *_cloud_credentials(config))))


@once_per_config
def home_of(config: Config) -> Path:
    """The home folder of the daemon's user."""
    return real_path(Path(config.environment.get("HOME") or os.path.expanduser("~")))  # noqa: PTH111


def _cloud_credentials(config: Config) -> Iterator[Path]:
    """Where the platforms that serve this config's models keep credentials."""
    settings, environment = config.settings, config.environment
    providers = {settings.runtime.provider, *(table.provider for table in settings.models.values())}
    for platform in (each for each in CLOUDS if each in providers):
        folder, *variables = CREDENTIAL_PLACES[platform]
        yield home_of(config) / folder
        for value in (environment.get(name, "").strip() for name in variables):
            if value and not value.startswith("{"):  # which is a key itself
                yield absolute(Path(value), config.root)


def workspace_for(config: Config, schedule: Schedule) -> Workspace:
    """A schedule's workspace, with what is hidden and locked in it."""
    folder = real_path(schedule.workspace)
    # /proc holds the daemon's environment.
    hidden = sorted_paths(_PathIndex([*off_limits(config), Path("/proc")]).touching(folder))
    # A predecessor's files are a model's writing too.
    if not schedule.after and not {"write_file", "edit_file"} & set(schedule.tools):
        return Workspace(folder, hidden)
    protected = protected_paths(config)
    locked = protected.locked(folder, folder / received_folder(schedule.id))
    return Workspace(folder, hidden, sorted_paths(locked), sorted_paths(protected.importing(folder)))


@once_per_config
def protected_paths(config: Config) -> ProtectedPaths:
    return ProtectedPaths(config)


class _PathIndex:
    """Resolved paths, among which those that bear on one folder are found without a look at the others."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._paths = {path.parts: path for path in paths}
        self._order = sorted(self._paths)

    def above(self, folder: Path) -> list[Path]:
        heads = (folder.parts[:length] for length in range(1, len(folder.parts)))
        return [self._paths[head] for head in heads if head in self._paths]

    def within(self, folder: Path) -> list[Path]:
        start, end = (
            find(self._order, folder.parts, key=lambda parts: parts[: len(folder.parts)])
            for find in (bisect_left, bisect_right)
        )
        return [self._paths[parts] for parts in self._order[start:end]]

    def touching(self, folder: Path) -> list[Path]:
        return self.above(folder) + self.within(folder)


class ProtectedPaths:
    """Where one config keeps its definitions and its code. That is the same for all of its schedules."""

    def __init__(self, config: Config) -> None:
        code = {*_definitions(config), *_installation()}
        starts = set()
        for start, module in _modules(config):
            starts.add(start)
            top = module.partition(".")[0]
            code |= {start / top, start / f"{top}.py"}
        programs = {start / argv[0] for start, argv in _commands(config) if argv and "/" in argv[0]}
        in_workspaces = set()
        for workspace, word in _workspace_words(config):
            path = workspace / _GIVEN_FOLDER.sub("", word)
            if path.suffix not in _DATA_SUFFIXES:
                in_workspaces.add(path)
            # Locked before it exists, or the model could supply it.
            if _GIVEN_FOLDER.match(word) and path.suffix in SCRIPT_SUFFIXES and "{" not in path.name:
                programs.add(path)
        starts |= {*_folders_in(config, "PYTHONPATH")}
        starts |= {real_path(program).parent for program in programs if program.suffix == ".py"}
        resolved = set(map(real_path, code | programs))
        everything = _PathIndex(resolved)
        self._code = _PathIndex(path for path in resolved if not everything.above(path))
        self._import_roots = _PathIndex(map(real_path, starts))
        search_path = [config.root / entry for entry in os.get_exec_path(config.environment)]
        self._search_path = _PathIndex(map(real_path, [*search_path, *_folders_in(config, "PATH")]))

        # A script may be put in place after the config was loaded, so the disk is asked each time.
        named = set()
        self._scripts_in: defaultdict[Path, set[Path]] = defaultdict(set)
        # There is no telling a script from data, so each file that a command names counts as code.
        spelt_out = {start / word for start, argv in _commands(config) for word in command_words(argv)}
        self._scripts = _PathIndex(
            path for start, argv in _commands(config) for path in scripts_named(argv, start)
        )
        for path in in_workspaces | spelt_out:
            with suppress(WarmcronError, ValueError):  # such a word names no file
                named.add(real := real_path(path))
                if path.suffix == ".py":
                    self._scripts_in[real.parent].add(real)
        self._named, self._script_folders = _PathIndex(named), _PathIndex(self._scripts_in)

        schedules = config.schedules.values()
        self.workspaces = _PathIndex(real_path(each.workspace) for each in schedules)
        written = list(_written_in_sandbox(config))
        self.written_in_sandbox = _PathIndex([*written, *map(real_path, written)])
        # For each folder that lasts, a schedule whose sandboxed shell can put anything there.
        self._sandboxed_shells = {
            real_path(folder): each.id
            for each in schedules
            if each.sandbox and "shell" in each.tools
            for folder in (*each.sandbox.write, *([] if each.fresh_workspace else [each.workspace]))
        }

    def sandboxed_shell_in(self, path: Path) -> str | None:
        """The id of a schedule whose sandboxed shell can write at a path."""
        if self._sandboxed_shells:
            with suppress(WarmcronError, ValueError):  # such a path names no file
                real = real_path(path)
                return next(filter(None, map(self._sandboxed_shells.get, (real, *real.parents))), None)
        return None

    def run_outside(self, folder: Path) -> Iterator[Path]:
        """The config, the code and the programs that a sandbox could change if it could write a folder."""
        yield from self._code.touching(folder)
        yield from self._search_path.within(folder)
        yield from self._import_roots.within(folder)
        yield from self._scripts.within(folder)

    def locked(self, folder: Path, received: Path) -> Iterator[Path]:
        """What the file tools may not change in a workspace."""
        yield from self._code.touching(folder)
        yield from (entry for entry in self._search_path.within(folder) if entry != folder)
        for path in self._named.touching(folder):
            # Received files come and go, so only its name can say that one would be run.
            if path.suffix in SCRIPT_SUFFIXES if path.parent == received else os.path.isfile(path):  # noqa: PTH113
                yield path

    def importing(self, folder: Path) -> Iterator[Path]:
        """The folders in or above a workspace from which a tool imports Python modules."""
        yield from self._import_roots.touching(folder)
        for each in self._script_folders.touching(folder):
            if any(map(os.path.isfile, self._scripts_in[each])):
                yield each


def _definitions(config: Config) -> Iterator[Path]:
    yield from config.sources
    for schedule in config.schedules.values():
        yield from schedule.skills


def _installation() -> Iterator[Path]:
    yield Path(__file__).parents[1]
    yield Path(sys.prefix, "pyvenv.cfg")
    yield from (Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib", "scripts"))


def _commands(config: Config) -> Iterator[tuple[Path, Sequence[str]]]:
    """Every command of every schedule, with the folder that it starts in."""
    for tool in config.settings.tools.values():
        yield config.root, tool.command
    for server in config.settings.mcp.values():
        yield config.root, server.command
    for schedule in config.schedules.values():
        yield config.root, schedule.gate
        yield from ((config.root, source.command) for source in schedule.sources)
        for entry in () if schedule.sandbox else schedule.options.shell_allow:
            if not entry_problem(entry):
                yield schedule.workspace, split(entry)


def _workspace_words(config: Config) -> Iterator[tuple[Path, str]]:
    """Each word of a command that names a workspace. Any may be a file there, as in `cd "$1" && ./run`."""
    tools = config.settings.tools
    for schedule in config.schedules.values():
        declared = (
            tool.command
            for tool in map(tools.get, schedule.tools_used)
            # What a sandboxed tool runs stays inside, so only its secrets call for a guess.
            if tool and (tool.secrets or not tool.sandbox)
        )
        for argv in (schedule.gate, *declared, *(source.command for source in schedule.sources)):
            if names_workspace(argv):
                yield from ((schedule.workspace, word) for word in (argv[0], *command_words(argv)))


def tables_used(config: Config, schedule: Schedule) -> dict[str, DeclaredTool | McpServer]:
    """The declared tools and the MCP servers that a schedule or its sources use, by name."""
    tools, servers = config.settings.tools, config.settings.mcp
    names = (server_of(name, servers) or name for name in schedule.tools_used)
    return {name: table for name in names if (table := tools.get(name) or servers.get(name))}


def _written_in_sandbox(config: Config) -> Iterator[Path]:
    for schedule in config.schedules.values():
        own = (table.sandbox for table in tables_used(config, schedule).values())
        sandboxes = list(filter(None, (schedule.sandbox, *own)))
        yield from (path for each in sandboxes for path in each.write)
        if sandboxes and not schedule.fresh_workspace:
            yield schedule.workspace


def _folders_in(config: Config, variable: str) -> Iterator[Path]:
    """The folders of a search path that a tool's `env` sets."""
    for tool in config.settings.tools.values():
        if variable in tool.env:
            yield from (config.root / entry for entry in tool.env[variable].split(os.pathsep))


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
