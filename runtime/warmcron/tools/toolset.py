"""Everything needed to run one schedule's tools, apart from the config that it came from."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from warmcron.config.files import absolute
from warmcron.config.inputs import as_json
from warmcron.config.loader import Config
from warmcron.config.problems import Problem
from warmcron.config.sandbox import Sandbox
from warmcron.config.schedule import Schedule, ToolOptions
from warmcron.config.secrets import named_secrets
from warmcron.config.settings import DeclaredTool, McpServer
from warmcron.config.sources import Source
from warmcron.tools.hosts import FetchPolicy, hosts_named
from warmcron.tools.mistakes import schedule_mistakes, shared_mistakes
from warmcron.tools.names import covers, server_of
from warmcron.tools.protection import off_limits, protected_paths, workspace_for
from warmcron.tools.sandbox import mistakes as sandbox_mistakes
from warmcron.tools.sandbox.boundary import Boundary
from warmcron.tools.sandbox.layout import boundaries_for
from warmcron.tools.skills import READ_SKILL_FILE, Skill, read_skill
from warmcron.tools.workspace import Workspace

_READ_NOTHING_PRIVATE = frozenset(
    {"delegate", "fetch", "finish", "remember", "web_fetch", "web_search", "write_file"}
)


class Toolset(BaseModel):
    """One schedule's tools, skills, gate and sources. It is stored with a run, so it holds no secret."""

    model_config = ConfigDict(frozen=True)

    schedule_id: str
    root: Path
    workspace: Workspace
    tools: tuple[str, ...]
    declared: dict[str, DeclaredTool]
    servers: dict[str, McpServer]
    options: ToolOptions
    skills: tuple[Skill, ...]
    gate: tuple[str, ...]
    gate_secrets: tuple[str, ...]
    # The only hosts that `fetch` may be asked for, or None if it is not held to named hosts.
    named_hosts: tuple[str, ...] | None = None

    sources: tuple[Source, ...] = ()
    # What the sources call. The model has only those tools that are also listed above.
    source_tools: dict[str, DeclaredTool] = {}
    source_servers: dict[str, McpServer] = {}
    off_limits: tuple[Path, ...] = ()  # to a file source
    written_in_sandbox: tuple[Path, ...] = ()  # folders that a file source's links may not lead out of

    sandbox: Sandbox | None = None
    boundaries: dict[str, Boundary] = {}  # by the name of a sandboxed tool or server
    fresh_workspace: bool = False
    inputs: dict[str, Any] = {}
    occurrence_id: str = ""  # set by `for_occurrence`, and not stored

    @property
    def fetch_policy(self) -> FetchPolicy:
        return FetchPolicy(self.options.fetch_hosts, self.named_hosts)

    @property
    def variables(self) -> dict[str, str]:
        """The environment variables that tell a gate or a tool whose work it does."""
        return {
            "WARMCRON_SCHEDULE": self.schedule_id,
            "WARMCRON_OCCURRENCE": self.occurrence_id,
            "WARMCRON_WORKSPACE": str(self.workspace.folder),
            "WARMCRON_INPUTS": as_json(self.inputs),
        }

    def for_occurrence(self, occurrence_id: str) -> Toolset:
        """The toolset of one occurrence, which with `fresh_workspace` has a folder of its own."""
        workspace = self.workspace.fresh(occurrence_id) if self.fresh_workspace else self.workspace
        return self.model_copy(update={"occurrence_id": occurrence_id, "workspace": workspace})

    def boundary(self, name: str) -> Boundary | None:
        """The sandbox of the shell, a command tool or an MCP server, if it has one."""
        found = self.boundaries.get(name)
        return found and replace(found, write=(self.workspace.folder, *found.write))

    def lists(self, name: str) -> bool:
        """Whether the schedule has the tool with this name."""
        return covers(self.tools, name, self.servers) or (name == READ_SKILL_FILE and bool(self.skills))

    def for_source(self, name: str) -> Toolset:
        """The toolset for a source's call of this tool. The operator wrote the call, so no guard applies."""
        server = server_of(name, self.source_servers)
        only = {
            "tools": (name,),
            "declared": {key: tool for key, tool in self.source_tools.items() if key == name},
            "servers": {key: each for key, each in self.source_servers.items() if key == server},
            "options": ToolOptions(fetch_hosts=self.options.fetch_hosts),
        }
        return self.model_copy(update={**only, "skills": (), "named_hosts": None})


def toolset_for(config: Config, schedule: Schedule, sibling: Toolset | None = None) -> Toolset:
    """Build a schedule's toolset, with the skills and sandboxes of a sibling from its file, or from disk.

    Raises WarmcronError if a skill has broken since it was checked.
    """
    declared, servers = config.settings.tools, config.settings.mcp
    used_servers = {server_of(name, servers) for name in schedule.tools}
    called = {source.tool for source in schedule.sources if source.tool}
    called_servers = {server_of(name, servers) for name in called}
    skills = (read_skill(config, schedule, folder) for folder in schedule.skills)
    toolset = Toolset(
        schedule_id=schedule.id,
        root=config.root,
        workspace=workspace_for(config, schedule),
        tools=tuple(sorted(set(schedule.tools))),
        declared={name: tool for name, tool in declared.items() if name in schedule.tools},
        servers={name: server for name, server in servers.items() if name in used_servers},
        options=schedule.options,
        skills=sibling.skills if sibling else tuple(sorted(skills, key=lambda skill: skill.name)),
        gate=schedule.gate,
        gate_secrets=schedule.gate_secrets,
        sources=schedule.sources,
        source_tools={name: tool for name, tool in declared.items() if name in called},
        source_servers={name: server for name, server in servers.items() if name in called_servers},
        off_limits=off_limits(config) if any(source.path for source in schedule.sources) else (),
        written_in_sandbox=_written_around_sources(config, schedule),
        sandbox=schedule.sandbox,
        boundaries=sibling.boundaries if sibling else boundaries_for(config, schedule),
        fresh_workspace=schedule.fresh_workspace,
        inputs=schedule.inputs,
    )
    reads_private_data = (
        schedule.gate
        or schedule.takes_events
        or schedule.skills
        or not _READ_NOTHING_PRIVATE.issuperset(toolset.tools)
        or any(map(_is_private, schedule.sources))
    )
    if "fetch" in toolset.tools and reads_private_data and not toolset.options.fetch_hosts:
        named = hosts_named(*operators_text(toolset, schedule, config.settings.context.system))
        return toolset.model_copy(update={"named_hosts": named})
    return toolset


def _written_around_sources(config: Config, schedule: Schedule) -> tuple[Path, ...]:
    paths = (absolute(source.path, config.root) for source in schedule.sources if source.path)
    return tuple(
        folder for path in paths for folder in protected_paths(config).written_in_sandbox.above(path)
    )


def _is_private(source: Source) -> bool:
    """Whether a source is anything but a URL that needs no secret."""
    return not source.url or bool(source.path) or "${" in source.url or bool(named_secrets(source.url))


def operators_text(toolset: Toolset, schedule: Schedule, shared_text: str) -> tuple[str, str]:
    """The text that the operator wrote for a schedule: its prose, and then its gate, skills and sources."""
    prose = [
        shared_text,
        schedule.system,
        schedule.prompt,
        *map(as_json, schedule.inputs.values()),
        *(each.description for each in toolset.declared.values()),
    ]
    code = [
        *toolset.gate,
        *(skill.body for skill in toolset.skills),
        *(each.name for each in toolset.sources),
    ]
    return "\n".join(prose), "\n".join(code)


def problems_of(config: Config, schedule: Schedule) -> list[Problem]:
    """Check a schedule's tools without starting any process.

    A mistake in a shared tool comes back as an equal problem for each schedule.
    """
    return [
        *(config.problem(key, cause) for key, cause in shared_mistakes(config, schedule)),
        *(
            config.problem(key, cause, schedule_id=schedule.id)
            for key, cause in schedule_mistakes(config, schedule)
        ),
        *sandbox_mistakes.problems_of(config, schedule),
    ]
