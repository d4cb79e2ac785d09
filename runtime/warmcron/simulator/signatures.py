"""Signatures that bind a thinking block to its text and to everything before it.

A signature holds all that is needed to check it, so the server remembers nothing.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable

import msgspec

from warmcron.simulator.prompt import SYSTEM_PROMPT, THINKING_TYPES, TOOLS, Block, bare
from warmcron.simulator.rejection import invalid
from warmcron.simulator.tokens import Json

_MESSAGES = "messages"
_DIFFERENCES = {
    SYSTEM_PROMPT: "The `system` prompt differs from the one this block was created with.",
    TOOLS: "The `tools` differ from the ones this block was created with.",
    _MESSAGES: "The earlier messages differ from the ones this block was created with.",
}
_BOUND_ELSEWHERE = (
    "The block is bound to a different conversation. Remove the block, or set "
    '`thinking.block_binding.prefix_mismatch_behavior` to "drop_block". That setting requires the '
    "`thinking-binding-controls-2026-08-01` value in the `anthropic-beta` header."
)


class _Chain:
    """What a thinking block at this point of the conversation is bound to.

    Earlier thinking is left out of the digests, and each block names only the one before it.
    So blocks can be removed from the start or the end, and a gap or a restored block shows.
    """

    def __init__(self) -> None:
        self._digests: defaultdict[str, str] = defaultdict(str)
        self._previous = ""

    def add(self, role: str, block: Json) -> None:
        if block.get("type") in THINKING_TYPES:
            self._previous = _digest(block[_field(block)])
        else:
            part = role if role in _DIFFERENCES else _MESSAGES
            self._digests[part] = _digest(self._digests[part], role, block)

    def sign(self, block: Json) -> str:
        claims = [*(self._digests[part] for part in _DIFFERENCES), self._previous]
        return ".".join([_digest(block.get("thinking"), claims), *claims])

    def check(self, block: Block) -> None:
        field = _field(block.content)
        problem = f"{block.place}: Invalid `{field}` in `{block.content['type']}` block."
        seal, *claims = block.content[field].split(".")
        if seal != _digest(block.content.get("thinking"), claims):
            raise invalid(problem)
        for (part, difference), claim in zip(_DIFFERENCES.items(), claims, strict=False):
            if claim != self._digests[part]:
                raise invalid(f"{problem} {_BOUND_ELSEWHERE} {difference}")
        if self._previous not in ("", claims[-1]):
            raise invalid(f"{problem} {_BOUND_ELSEWHERE} {_DIFFERENCES[_MESSAGES]}")


def check_signatures(prompt: list[Block]) -> None:
    if not _has_thinking(block.content for block in prompt):
        return
    chain = _Chain()
    for block in prompt:
        if block.content.get("type") in THINKING_TYPES:
            chain.check(block)
        chain.add(block.role, block.content)


def sign(prompt: list[Block], answer: list[Json]) -> None:
    """Give each unsigned thinking block of the answer its signature."""
    if not _has_thinking(answer):
        return
    chain = _Chain()
    for earlier in prompt:
        chain.add(earlier.role, earlier.content)
    for block in answer:
        if block["type"] in THINKING_TYPES:
            block.setdefault(_field(block), chain.sign(block))
        chain.add("assistant", bare(block))


def _has_thinking(blocks: Iterable[Json]) -> bool:
    return any(block.get("type") in THINKING_TYPES for block in blocks)


def _field(block: Json) -> str:
    return "signature" if block["type"] == "thinking" else "data"


def _digest(*parts: object) -> str:
    # Sorted, because this check ignores key order where the cache does not.
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:16]
