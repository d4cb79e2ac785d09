"""What keeps a schedule's sandbox from holding, and what its operator should know of it."""

import re
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

from warmcron.config.loader import Config
from warmcron.config.problems import Problem
from warmcron.config.sandbox import Grants
from warmcron.config.schedule import Schedule
from warmcron.tools.command_words import command_words, names_workspace, scripts_named, workspace_scripts
from warmcron.tools.mistakes import host_mistakes, secret_mistakes
from warmcron.tools.protection import home_of, protected_paths, tables_used
from warmcron.tools.sandbox import kernel
from warmcron.tools.sandbox.boundary import is_within
from warmcron.tools.sandbox.layout import SHELL, private_paths
from warmcron.tools.workspace import real_path

# Each of these runs code or obeys settings that it finds in the folder that it works in.
_OBEYS_ITS_FOLDER = re.compile(r"git|gh|g?make|just|npm|npx|pnpm|yarn|pip3?|uv|pytest|tox|cargo|mvn|gradlew?")
_WHOLE = "A sandbox cannot keep back a part of a folder"


def problems_of(config: Config, schedule: Schedule) -> Iterator[Problem]:
    own = {
        f"{_heading(config, name)}.sandbox": table.sandbox
        for name, table in tables_used(config, schedule).items()
        if table.sandbox
    }
    for table, grants in own.items():
        yield from (config.problem(table + key, cause) for key, cause in _grant_mistakes(config, grants))
    found = []
    if schedule.sandbox:
        found += [(f"sandbox{key}", cause) for key, cause in _grant_mistakes(config, schedule.sandbox)]
        found += secret_mistakes("sandbox.secrets", schedule.sandbox.secrets)
    if own or _has_shell(schedule):
        found += [("workspace", cause) for cause in _workspace_mistakes(config, schedule)]
    yield from (config.problem(key, cause, schedule_id=schedule.id) for key, cause in found)
    yield from _escapes(config, schedule)


def script_problems(config: Config, schedule: Schedule) -> Iterator[Problem]:
    """The scripts of a gate or a source that a sandbox can write.

    At load, that is found as a mistake of the sandbox. A run's own inputs can name a script later.
    """
    for key, command in _commands_before_the_model(schedule).items():
        for script in scripts_named(command, config.root):
            if outer := protected_paths(config).written_in_sandbox.above(script):
                cause = f"{script} runs outside the sandbox, and a model could change it in {outer[0]}."
                yield config.problem(key, cause, schedule_id=schedule.id)


def notes(config: Config, schedule: Schedule) -> Iterator[str]:
    """What is allowed, but may not be what the operator thinks."""
    tables = tables_used(config, schedule)
    for grants in filter(None, (schedule.sandbox, *(table.sandbox for table in tables.values()))):
        for path in (*grants.read, *grants.write):
            if not path.exists():
                yield f"Its sandbox lists {path}, which does not exist."
    if _has_shell(schedule):
        yield from _shell_notes(config, schedule)
    elif inside := [name for name, table in tables.items() if table.sandbox]:
        # No mistake, since only the operator knows whether these tools run what the model wrote.
        for name, table in tables.items():
            if not table.sandbox and (found := _runs_model_code(table.command, config, schedule.id)):
                yield (
                    f"{name} runs {found[0]} outside the sandbox, and so would run any hook or code that "
                    f"{', '.join(inside)} leaves in the workspace. Give it sandbox = true."
                )
    elif schedule.sandbox:
        yield "sandbox has no effect: it has no shell, and no tool with a sandbox of its own."


def _shell_notes(config: Config, schedule: Schedule) -> Iterator[str]:
    tables = tables_used(config, schedule)
    if schedule.options.shell_allow:
        yield "options.shell_allow has no effect: in a sandbox, every command runs at once."
    outside = [name for name, table in tables.items() if not table.sandbox and _starts_a_process(table)]
    if not schedule.fresh_workspace:  # or else these are done before the model has written anything
        outside += ["the gate"] * bool(schedule.gate)
        outside += ["the sources' commands"] * any(source.command for source in schedule.sources)
    if outside:
        yield (
            "These run outside the sandbox, and must neither run what is in the workspace nor follow its "
            f"links: {', '.join(outside)}."
        )
    for name, table in tables.items():
        if (
            table.sandbox
            and table.secrets
            and (found := _runs_model_code(table.command, config, schedule.id))
        ):
            yield (
                f"{name} runs {found[0]} in the workspace, where a setting that the model wrote could get at "
                "its secrets. schedules/scripts/push-branch.sh shows a safe way."
            )


def _has_shell(schedule: Schedule) -> bool:
    return bool(schedule.sandbox) and SHELL in schedule.tools


def _starts_a_process(table: object) -> bool:
    return bool(getattr(table, "command", None) or getattr(table, "python", None))


def _grant_mistakes(config: Config, grants: Grants) -> Iterator[tuple[str, str]]:
    if obstacle := kernel.obstacle():
        yield "", f"this machine cannot enforce a sandbox: {obstacle}."
    yield from host_mistakes(".hosts", grants.hosts)
    for key, paths in ((".read", grants.read), (".write", grants.write)):
        for path in paths:
            if cause := _why_not_readable(config, path) or (
                key == ".write" and _why_not_writable(config, path)
            ):
                yield key, cause


def _workspace_mistakes(config: Config, schedule: Schedule) -> Iterator[str]:
    folder = schedule.workspace / "OCCURRENCE" if schedule.fresh_workspace else schedule.workspace
    if cause := _why_not_readable(config, folder) or _why_not_writable(config, folder):
        yield cause


def _why_not_readable(config: Config, path: Path) -> str | None:
    real = real_path(path)
    for private in private_paths(config):
        if is_within(real, (private,)):
            return f"{path} is off limits: it may hold secrets or warmcron's own state."
        if is_within(private, (real,)):
            return f"{path} holds {private.name}. {_WHOLE}, so name a narrower one."
    return why_replaceable(config, path)


def why_replaceable(config: Config, path: Path) -> str | None:
    """Why a configured path may not lead where it seems to."""
    if outer := protected_paths(config).written_in_sandbox.above(path):
        return (
            f"{path} is inside {outer[0]}, where a model could replace it with a link to anywhere. "
            "Name that whole folder, or one outside it."
        )
    return None


def _why_not_writable(config: Config, path: Path) -> str | None:
    real, protected = real_path(path), protected_paths(config)
    if is_within(home_of(config), (real,)):
        return f"{path} holds the home folder, and with it what runs at each login. Name a narrower one."
    if inner := [each for each in protected.workspaces.within(real) if each != real]:
        return f"{path} holds another workspace, {inner[0]}. {_WHOLE}, so keep the two apart."
    if code := next(protected.run_outside(real), None):
        return (
            f"a model could change {code}, which is warmcron's config or runs outside the sandbox. "
            f"{_WHOLE}, so keep the two apart."
        )
    if real.parent in protected.importing(real) and _is_module(real):
        return (
            f"a Python tool would import what a model writes in {path} as the module {real.name}. Rename it."
        )
    return None


def _is_module(folder: Path) -> bool:
    """Whether a package in this folder would take the place of a module beside it or of an installed one."""
    found = find_spec(folder.name) if folder.name.isidentifier() else None
    is_installed = found and found.origin and not Path(found.origin).is_relative_to(folder)
    return bool(is_installed) or Path(f"{folder}.py").exists()


def _escapes(config: Config, schedule: Schedule) -> Iterator[Problem]:
    """The commands outside the sandbox that would run a hook, a Makefile or a script of a model's."""

    def cause(program: str, writer: str, remedy: str) -> str:
        return (
            f"it runs {program} outside the sandbox, in a folder that the shell of {writer} writes. So it "
            f"would run any hook, setting or code that the model puts there. {remedy}"
        )

    earlier = protected_paths(config).sandboxed_shell_in(schedule.workspace)
    own = schedule.id if _has_shell(schedule) else earlier
    for name, table in tables_used(config, schedule).items():
        if not table.sandbox and (found := _runs_model_code(table.command, config, own)):
            key = f"{_heading(config, name)}.command"
            yield config.problem(key, cause(*found, "Give it sandbox = true."))
    if earlier and SHELL in schedule.tools and not schedule.sandbox:
        remedy = "Give it a sandbox too."
        yield config.problem("workspace", cause(SHELL, earlier, remedy), schedule_id=schedule.id)
    for key, command in _commands_before_the_model(schedule).items():
        if found := _runs_model_code(command, config, None if schedule.fresh_workspace else earlier):
            remedy = "Give it a folder of its own, as fresh_workspace does."
            yield config.problem(key, cause(*found, remedy), schedule_id=schedule.id)


def _commands_before_the_model(schedule: Schedule) -> dict[str, Sequence[str]]:
    sources = {f"sources[{at}]": source.command for at, source in enumerate(schedule.sources)}
    return {"gate": schedule.gate, **sources}


def _heading(config: Config, name: str) -> str:
    return f"{'tools' if name in config.settings.tools else 'mcp'}.{name}"


def _runs_model_code(
    command: Sequence[str], config: Config, workspace_writer: str | None
) -> tuple[str, str] | None:
    """The program or script that would run what a sandboxed shell wrote, and that shell's schedule."""
    words = [*command[:1], *command_words(command)]
    program = next(filter(_OBEYS_ITS_FOLDER.fullmatch, (Path(word).name for word in words)), None)
    if workspace_writer and names_workspace(command):
        program = program or next(workspace_scripts(command, config.root), None)
        return (program, workspace_writer) if program else None
    writers = filter(None, (protected_paths(config).sandboxed_shell_in(config.root / word) for word in words))
    return (program, writer) if program and (writer := next(writers, None)) else None
