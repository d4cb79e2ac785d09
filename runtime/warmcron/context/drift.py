"""Finds the first block in which two prefixes differ."""

from collections.abc import Iterator
from itertools import zip_longest

import msgspec

from warmcron.context.plan import Plan


def first_difference(old: Plan, new: Plan) -> str | None:
    for before, after in zip_longest(_blocks(old), _blocks(new)):
        if before != after:
            return (after or before)[0]
    return None


def _blocks(plan: Plan) -> Iterator[tuple[str, bytes]]:
    encode = msgspec.json.encode
    yield "model", encode(plan.model)
    for index, tool in enumerate(plan.tools):
        yield f"tools[{index}] ({tool['name']})", encode(tool)
    yield "the list of tools", encode(len(plan.tools))
    for index, text in enumerate(plan.system):
        yield f"system[{index}]", encode(text)
    yield "the system text", encode(len(plan.system))
    yield "thinking or effort", encode(plan.settings)
    yield "prompt", encode(plan.prompt)
