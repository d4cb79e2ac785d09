"""What a session may call. The tools array never changes, so every restriction is a refusal at call time."""

from warmcron.runs.own_tools import ALWAYS_ALLOWED, DELEGATE
from warmcron.runs.run import Run
from warmcron.store.records import Call
from warmcron.tools.checks import input_problem
from warmcron.tools.tool import Kind


def callable_tools(run: Run) -> list[str]:
    session = run.session
    skills = {skill.name: skill.allowed_tools for skill in run.definition.kit.skills}
    narrowings = [each for each in (session.allowed, skills.get(session.skill or "")) if each is not None]
    names = [name for name in run.tools if name in ALWAYS_ALLOWED or all(name in each for each in narrowings)]
    too_deep = len(session.lineage) >= run.definition.delegation.max_depth
    return [name for name in names if not (too_deep and name == DELEGATE.name)]


def refusal(run: Run, call: Call) -> str | None:
    tool = run.tools.get(call.name)
    allowed = callable_tools(run)
    if tool is None or tool.kind is Kind.SERVER or call.name not in allowed:
        return f"The tool {call.name} is not allowed here. You may call: {', '.join(allowed)}."
    return input_problem(tool, call.input)
