"""What keeps a schedule's sandbox from holding, and what its operator should know of it."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from warmcron.config.loader import Config
from warmcron.config.problems import Problem, quoted
from warmcron.config.sandbox import Grants
from warmcron.config.schedule import Schedule
from warmcron.tools import hosts
from warmcron.tools.mistakes import secret_mistakes
from warmcron.tools.protection import command_words, names_workspace, survey_of, tables_used
from warmcron.tools.sandbox import kernel
from warmcron.tools.sandbox.boundary import is_within
from warmcron.tools.sandbox.layout import SHELL, home_of, private_paths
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
    if _has_shell(schedule):
        yield from _escapes(config, schedule, schedule.id)
    elif writer := survey_of(config).sandboxed_shell_in(schedule.workspace):
        yield from _escapes(config, schedule, writer)


def notes(config: Config, schedule: Schedule) -> Iterator[str]:
    """What is allowed, but may not be what the operator thinks."""
    tables = tables_used(config, schedule)
    for grants in filter(None, (schedule.sandbox, *(table.sandbox for table in tables.values()))):
        for path in (*grants.read, *grants.write):
            if not path.exists():
                yield f"Its sandbox lists {path}, which does not exist."
    if _has_shell(schedule):
        yield from _shell_notes(config, schedule)
    elif schedule.sandbox and not any(table.sandbox for table in tables.values()):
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
        yield f"These run outside the sandbox, and must run nothing from the workspace: {', '.join(outside)}."
    for name, table in tables.items():
        if table.sandbox and table.secrets and (program := _obeys_workspace(table.command, config, schedule)):
            yield (
                f"{name} runs {program} in the workspace, where a setting that the model wrote could get at "
                "its secrets. schedules/scripts/push-branch.sh shows a safe way."
            )


def _has_shell(schedule: Schedule) -> bool:
    return bool(schedule.sandbox) and SHELL in schedule.tools


def _starts_a_process(table: object) -> bool:
    return bool(getattr(table, "command", None) or getattr(table, "python", None))


def _grant_mistakes(config: Config, grants: Grants) -> Iterator[tuple[str, str]]:
    if obstacle := kernel.obstacle():
        yield "", f"this machine cannot enforce a sandbox: {obstacle}."
    for entry in grants.hosts:
        if not hosts.is_entry(entry):
            yield ".hosts", f'{quoted(entry)} is not a host, such as "example.com" or "*.example.com".'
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
    if outer := survey_of(config).written_in_sandbox.above(path):
        return (
            f"{path} is inside {outer[0]}, where a model could replace it with a link to anywhere. "
            "Name that whole folder, or one outside it."
        )
    return None


def _why_not_writable(config: Config, path: Path) -> str | None:
    real, survey = real_path(path), survey_of(config)
    if is_within(home_of(config), (real,)):
        return f"{path} holds the home folder, and with it what runs at each login. Name a narrower one."
    if inner := [each for each in survey.workspaces.within(real) if each != real]:
        return f"{path} holds another workspace, {inner[0]}. {_WHOLE}, so keep the two apart."
    if code := next(survey.run_outside(real), None):
        return (
            f"a model could change {code}, which is warmcron's config or runs outside the sandbox. "
            f"{_WHOLE}, so keep the two apart."
        )
    return None


def _escapes(config: Config, schedule: Schedule, writer: str) -> Iterator[Problem]:
    """The commands outside the sandbox that would obey a hook, a setting or a Makefile of a model's."""

    def cause(program: str, remedy: str) -> str:
        return (
            f"it runs {program} outside the sandbox, in the workspace of {writer}. So it would run any "
            f"hook or setting that the model puts there. {remedy}"
        )

    for name, table in tables_used(config, schedule).items():
        if not table.sandbox and (program := _obeys_workspace(table.command, config, schedule)):
            yield config.problem(
                f"{_heading(config, name)}.command", cause(program, "Give it sandbox = true.")
            )
    if SHELL in schedule.tools and not schedule.sandbox:
        yield config.problem("workspace", cause(SHELL, "Give it a sandbox too."), schedule_id=schedule.id)
    before = {f"sources[{at}]": source.command for at, source in enumerate(schedule.sources)}
    for key, command in {"gate": schedule.gate, **before}.items():
        if not schedule.fresh_workspace and (program := _obeys_workspace(command, config, schedule)):
            remedy = "Set fresh_workspace, or give it a folder of its own."
            yield config.problem(key, cause(program, remedy), schedule_id=schedule.id)


def _heading(config: Config, name: str) -> str:
    return f"{'tools' if name in config.settings.tools else 'mcp'}.{name}"


def _obeys_workspace(command: Sequence[str], config: Config, schedule: Schedule) -> str | None:
    """The program with which a command works in the workspace, if it obeys what it finds there."""
    words = [*command[:1], *command_words(command)]
    if not names_workspace(command) and not any(
        (config.root / w).is_relative_to(schedule.workspace) for w in words
    ):
        return None
    return next(filter(_OBEYS_ITS_FOLDER.fullmatch, (Path(word).name for word in words)), None)
