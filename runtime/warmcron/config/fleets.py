"""Makes the schedules of one file: one with its inputs filled in, or one for each member of `for_each`."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from warmcron.config.inputs import NAME, check_size
from warmcron.config.layers import Stack
from warmcron.config.names import MEMBER_NAME, member_id
from warmcron.config.placeholders import filled
from warmcron.config.problems import Problem, quoted, suggest
from warmcron.config.schedule import Schedule
from warmcron.config.values import Conflict

MOST_PROBLEMS = 10  # of one fleet; one mistake in a generated list must not fill the screen


def schedules_of(
    written: Schedule, stack: Stack, root: Path, environment: Mapping[str, str]
) -> tuple[list[Schedule], list[Problem]]:
    """The schedules that a file makes, and what keeps it from making the others."""
    if written.for_each is None and not written.inputs:
        return [written], []
    found: dict[str, Schedule] = {}
    problems: dict[tuple[str, str], Problem] = {}
    has_own_folder = "workspace" not in stack.merged()
    for at, own in enumerate(written.for_each or [{}]):
        place = "inputs" if written.for_each is None else f"for_each[{at}]"
        inputs, keys = written.inputs | own, dict[str, Any](id=written.id)
        try:
            if written.for_each:
                name = _name_of(own)
                keys = {"id": member_id(written.id, name), "for_each": None}
                if keys["id"].lower() in found:  # some file systems would give both one workspace
                    raise ValueError(f"the name {quoted(name)} is taken by an earlier member. Rename one.")
                if has_own_folder:
                    keys["workspace"] = written.workspace.with_name(keys["id"])
            check_size(inputs)
            keys |= filled(written, inputs, root, environment)
            found[keys["id"].lower()] = written.model_copy(update={**keys, "inputs": inputs})
        except Conflict as error:
            whose = f" This affects {quoted(keys['id'])}." if written.for_each else ""
            problems.setdefault((error.key, str(error)), stack.problem(error.key, f"{error}{whose}"))
        except ValueError as error:
            problems[place, ""] = stack.problem(place, str(error))
        if len(problems) == MOST_PROBLEMS:
            problems["", ""] = stack.problem("for_each", f"those after [{at}] are not checked yet.")
            break
    return list(found.values()), [*problems.values(), *_misspelt(written, stack)]


def _name_of(member: Mapping[str, Any]) -> str:
    if NAME not in member:
        raise ValueError('needs a name, as in { name = "acme" }.')
    name = member[NAME]
    if type(name) not in (str, int) or not re.fullmatch(MEMBER_NAME, str(name)):
        raise ValueError(
            "a member's name is up to 64 ASCII letters, digits, -, _ and inner dots, not starting with -. "
            "Put any other form of it in a second input."
        )
    return str(name)


def _misspelt(written: Schedule, stack: Stack) -> Iterator[Problem]:
    """A problem for each input that only some members have, and whose name is nearly a default's."""
    members = written.for_each or ()
    first = {key: at for at, member in reversed(list(enumerate(members))) for key in member}
    for key in sorted(first.keys() - written.inputs.keys() - {NAME}):
        if not all(key in each for each in members) and (hint := suggest(key, written.inputs)):
            cause = f"is not among the inputs.{hint} If not, give it a default under inputs."
            yield stack.problem(f"for_each[{first[key]}].{key}", cause)
