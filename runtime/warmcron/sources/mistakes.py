"""Mistakes in a schedule's sources that show without reading any."""

from collections.abc import Iterator
from urllib.parse import urlsplit

from warmcron.config.files import absolute
from warmcron.config.loader import Config
from warmcron.config.problems import Problem, quoted, suggest
from warmcron.config.schedule import Schedule
from warmcron.config.sources import Source
from warmcron.config.variables import REFERENCE, expand
from warmcron.errors import WarmcronError
from warmcron.sources import files
from warmcron.sources.reader import tool_problem
from warmcron.sources.text_filter import compiled
from warmcron.tools.checks import input_problem
from warmcron.tools.definitions import builtin_tools, declared_tool
from warmcron.tools.hosts import Reach, reach_of
from warmcron.tools.mistakes import program_mistakes, secret_mistakes
from warmcron.tools.names import server_of
from warmcron.tools.patterns import pattern_problem
from warmcron.tools.protection import off_limits


def problems_of(config: Config, schedule: Schedule) -> list[Problem]:
    return [
        config.problem(f"sources[{at}]", cause, schedule_id=schedule.id)
        for at, source in enumerate(schedule.sources)
        for cause in _causes(config, schedule, source)
        if cause
    ]


def _causes(config: Config, schedule: Schedule, source: Source) -> Iterator[str | None]:
    if source.match and (problem := pattern_problem(source.match, compiled)):
        yield f"its match is not a regular expression: {problem}."
    for _, cause in (*program_mistakes("", source.command, config), *secret_mistakes("", source.secrets)):
        yield cause
    if source.tool:
        yield _tool_mistake(config, schedule, source.tool, source.input)
    elif source.path:
        yield _file_mistake(config, source)
    elif source.url and all(config.environment.get(name) for name in REFERENCE.findall(source.url)):
        yield _url_mistake(expand(source.url, config.environment), schedule)


def _tool_mistake(config: Config, schedule: Schedule, name: str, arguments: object) -> str | None:
    """An MCP server says only once it runs which tools it has, and which of them are read-only."""
    declared, servers, built_in = config.settings.tools, config.settings.mcp, builtin_tools(schedule.options)
    if name in servers:
        return f"{name} is an MCP server. Name one of its tools, as in {name}__TOOL."
    if name in built_in:
        return tool_problem(built_in[name]) or input_problem(built_in[name], arguments)
    if name in declared:
        return tool_problem(declared_tool(name, declared[name], ""))
    if server_of(name, servers):
        return None
    hint = suggest(name, [*built_in, *declared])
    return f"there is no tool named {quoted(name)} that a source can call.{hint}"


def _file_mistake(config: Config, source: Source) -> str | None:
    """A file that is missing is no mistake, since it may be there when it is due."""
    assert source.path
    if "${" in str(source.path) or not str(source.path).isprintable():
        return "a file's path can hold no ${NAME} and no control character."
    path = absolute(source.path, config.root)
    try:
        if files.permitted(path, off_limits(config)).is_dir():
            return f"{path} is a folder. Name a file in it, or list it with a command."
        if "*" in str(source.path) and not path.exists():
            return "a path takes no wildcards. List each file, or read them all with a command."
    except WarmcronError as error:
        return str(error)
    except OSError:
        pass  # the run reports it
    return None


def _url_mistake(url: str, schedule: Schedule) -> str | None:
    """The cause does not quote the URL, which may be a secret."""
    try:
        parts = urlsplit(url.strip())
        port = parts.port or {"http": 80, "https": 443}[parts.scheme]
    except ValueError, KeyError:
        parts = None
    if not parts or not parts.hostname or " " in parts.netloc:
        return "it is not a valid URL. Write https://HOST/PATH."
    if reach_of(parts.hostname, port, schedule.options.fetch_hosts) is Reach.NONE:
        return f"its host, {parts.hostname}, is not among this schedule's options.fetch_hosts."
    return None
