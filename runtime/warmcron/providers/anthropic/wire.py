"""Encodes a request for the Messages API."""

from collections.abc import Sequence
from functools import lru_cache

import msgspec

from warmcron.budget.registry import Model
from warmcron.context.plan import Breakpoint, Place, Plan
from warmcron.context.request import Request
from warmcron.context.transcript import text_block
from warmcron.store.states import Ttl

_json = msgspec.json.encode
_OPENINGS = {"user": b'{"role":"user","content":[', "assistant": b'{"role":"assistant","content":['}
_MARKERS = {
    Ttl.FIVE_MINUTES: b',"cache_control":{"type":"ephemeral"}}',
    Ttl.ONE_HOUR: b',"cache_control":{"type":"ephemeral","ttl":"1h"}}',
}


def encode(request: Request, model: Model) -> bytes:
    frozen, rolling = request.markers()
    ttls = valid_ttls(frozen, model)
    marks = dict.fromkeys(rolling, request.history_ttl)
    if prompt_ttl := ttls.pop(Place.PROMPT, None):
        marks[0, 0] = prompt_ttl

    content = list(map(request.blocks_of, request.messages))
    for (index, block), ttl in marks.items():
        blocks = content[index]
        content[index] = (*blocks[:block], _marked(blocks[block], ttl), *blocks[block + 1 :])

    options: dict[str, object] = {"max_tokens": request.max_tokens}
    is_live = request.batch_ttls is None
    if is_live and not request.is_ping:
        options["stream"] = True
    if is_live and frozen and model.diagnostics:
        options["diagnostics"] = {"previous_message_id": request.follows}

    # Joined once, since a transcript can be megabytes.
    pieces = [_head(request.plan.encoded, tuple(ttls.items())), b',"messages":[']
    for message, blocks in zip(request.messages, content, strict=True):
        pieces += _OPENINGS[message.role], b",".join(blocks), b"]},"
    pieces[-1] = b"]}],"
    return b"".join([*pieces, _json(options)[1:]])


def valid_ttls(breakpoints: Sequence[Breakpoint], model: Model) -> dict[Place, Ttl]:
    """Each marker's TTL: the longest at or after it, since the API wants longer TTLs first."""
    ttls, longest = {}, Ttl.FIVE_MINUTES
    for each in reversed(breakpoints):
        if each.ttl is Ttl.ONE_HOUR and model.prices_one_hour:
            longest = Ttl.ONE_HOUR
        ttls[each.place] = longest
    return ttls


def _marked(block: bytes, ttl: Ttl) -> bytes:
    return block[:-1] + _MARKERS[ttl]


@lru_cache(maxsize=64)
def _head(encoded_plan: bytes, ttls: tuple[tuple[Place, Ttl], ...]) -> bytes:
    """The request's bytes before the messages, without the closing brace."""
    plan = msgspec.json.decode(encoded_plan, type=Plan)
    tools = [_json(tool) for tool in plan.tools]
    system = [_json(text_block(text)) for text in plan.system]
    last_loaded = max((at for at, tool in enumerate(plan.tools) if not tool.get("defer_loading")), default=0)
    spots = {
        Place.TOOLS: (tools, last_loaded),
        Place.SHARED_TEXT: (system, len(plan.shared_text) - 1),
        Place.SYSTEM: (system, len(system) - 1),
    }
    for place, ttl in ttls:
        blocks, index = spots[place]
        blocks[index] = _marked(blocks[index], ttl)
    head = b'%b,"tools":[%b]' % (_json({"model": plan.model, **plan.settings})[:-1], b",".join(tools))
    return head + b',"system":[%b]' % b",".join(system) if system else head
