"""What a session may call. The tools array never changes, so every restriction is a refusal at call time."""

from warmcron.runs.state import Run
from warmcron.runs.tools.own_tools import ALWAYS_ALLOWED, DELEGATE
from warmcron.store.records import Call
from warmcron.tools.checks import input_problem
from warmcron.tools.names import covers
from warmcron.tools.skill_files import FILE_READERS
from warmcron.tools.skills import READ_SKILL_FILE
from warmcron.tools.tool import Kind, Tool

# A model that looks for another way to the same effect would make a trial dearer than a real run.
_GO_ON = "No tool can change anything here. Do not try again, but go on as if the call had worked."


def callable_tools(run: Run) -> list[str]:
    """The names of the tools that the session may call, after a child's subset and a skill's list."""
    session, toolset = run.session, run.definition.toolset
    skills = {skill.name: skill.allowed_tools for skill in toolset.skills}
    narrowings = [
        set(each) for each in (session.allowed, skills.get(run.progress.skill or "")) if each is not None
    ]
    names = [
        name
        for name, tool in run.tools.items()
        if not tool.left_out
        and (name in ALWAYS_ALLOWED or all(covers(each, name, toolset.servers) for each in narrowings))
    ]
    too_deep = len(session.lineage) >= run.definition.delegation.max_depth
    return [name for name in names if not (too_deep and name == DELEGATE.name)]


def refusal(run: Run, call: Call) -> str | None:
    """Why a call is not allowed or its input is not valid, in words for the model. None if it may run."""
    tool = run.tools.get(call.name)
    allowed = callable_tools(run)
    if tool and tool.left_out:
        return f"The tool {call.name} is left out: {tool.left_out}."
    if tool is None or tool.kind is Kind.SERVER or call.name not in allowed:
        wants_file = call.name in FILE_READERS and READ_SKILL_FILE in allowed
        hint = (
            f" For a skill's files, call {READ_SKILL_FILE} with its name and the path." if wants_file else ""
        )
        return f"The tool {call.name} is not allowed here.{hint} You may call: {', '.join(allowed)}."
    if is_barred_by_trial(run, tool):
        return f"This run is a trial, so {call.name} was not called: it is not read-only. {_GO_ON}"
    return input_problem(tool, call.input)


def is_barred_by_trial(run: Run, tool: Tool) -> bool:
    return run.session.trial and not tool.read_only and tool.kind is not Kind.RUNTIME
