"""Which tools a schedule could stop listing, its list without them, and what that would save."""

import re
from collections.abc import Collection, Sequence
from decimal import Decimal
from functools import lru_cache

import msgspec

from warmcron.runs.tools.own_tools import DELEGATE, REMEMBER, own_tools
from warmcron.store.records import ZERO
from warmcron.tools.names import SEPARATOR, covers, server_of
from warmcron.tools.tool import Kind
from warmcron.views.advice.bills import Bill
from warmcron.views.advice.record import Record
from warmcron.views.advice.sharing import Group, alone_usd


def droppable(record: Record) -> set[str]:
    """The tools that the schedule pays for in every request, and that none of its instructions name.

    A tool that is named may be meant for a rare day. A server-side tool is left alone, because the provider
    adds its text unseen, and a deferred one costs nothing until it is found.
    """
    schedule, toolset = record.schedule, record.definition.toolset
    texts = (
        schedule.prompt,
        schedule.system,
        record.definition.shared_text,
        *(each.body for each in toolset.skills),
    )
    of_skills = {name for skill in toolset.skills for name in skill.allowed_tools or ()}
    return {
        name
        for name, tool in record.tools.items()
        if (tool.kind in (Kind.LOCAL, Kind.DEVICE) or name in (DELEGATE.name, REMEMBER.name))
        and covers(schedule.tools, name, toolset.servers)
        and not (tool.left_out or tool.definition.get("defer_loading"))
        and not covers(of_skills, name, toolset.servers)
        and not any({name.lower(), name.lower().split(SEPARATOR, 1)[-1]} & _words(text) for text in texts)
    }


def without(record: Record, dropped: Collection[str]) -> list[str]:
    """The schedule's `tools` in their order, with an MCP server that loses some narrowed to the rest."""
    servers = record.definition.toolset.servers
    narrowed = {server_of(name, servers) for name in dropped}
    names: list[str] = []
    for entry in record.schedule.tools:
        names += [name for name in record.tools if server_of(name, [entry])] if entry in narrowed else [entry]
    return [name for name in dict.fromkeys(names) if name not in dropped]


def dropped_tokens(record: Record, dropped: Collection[str]) -> int:
    """The tokens that leave the prefix with these tools, and with what is only there for their sake."""
    definition, servers = record.definition, record.definition.toolset.servers
    schedule = record.schedule.model_copy(update={"tools": tuple(without(record, dropped))})
    listed = [
        tool for name, tool in record.tools.items() if name not in dropped and tool.kind is not Kind.RUNTIME
    ]
    kept = {
        tool.name
        for tool in (*listed, *own_tools(definition.model_copy(update={"schedule": schedule}), listed))
    }
    gone = [tool for name, tool in record.tools.items() if name not in kept]
    still_used = {server_of(name, servers) for name in kept}
    instructions = [tool.instructions for tool in gone if server_of(tool.name, servers) not in still_used]
    size = len(msgspec.json.encode([tool.definition for tool in gone])) + len("".join(instructions).encode())
    return record.tokens(size)


def saving(group: Group, leavers: Sequence[Record], stayers: Collection[str], tokens: int) -> Decimal | None:
    """What all schedules together save, or lose, in a month if the leavers' tools shrink by `tokens`.

    Other tools are another prefix, so the leavers and the stayers stop warming the cache for each other. None
    means that the record cannot say what that costs.
    """

    def usd(bill: Bill) -> Decimal:
        rest = bill.attempt.cache_read_tokens - tokens
        uncached = rest if 0 < rest < bill.model.min_cacheable_tokens else 0  # too short now, so sent anew
        return bill.prompt_usd(0, tokens) - bill.at(bill.tier.write_5m - bill.tier.read, uncached)

    total = sum((each.monthly(lambda run: sum(map(usd, run.requests), ZERO), usd) for each in leavers), ZERO)
    shared = group.shared_tokens(leavers, stayers)
    by_hand = any(not each.is_timed and each.schedule.id in group.cached for each in leavers)
    if not shared and not by_hand:
        return total
    if shared and by_hand:
        return None
    # A run will not find the cache as the recorded ones did, so its start is priced by a replay.
    total -= sum(each.monthly(lambda run: usd(run.turns[0].call), usd) for each in leavers)
    prefix = shared or leavers[0].tokens(leavers[0].plan.prefix_size)
    now = group.together_usd(leavers, stayers, prefix) if shared else alone_usd(leavers, prefix)
    then = alone_usd(leavers, max(prefix - tokens, 0))
    return total + (now - then) * sum(each.runs_a_month for each in leavers)


@lru_cache(maxsize=16)  # the shared text is long, and every schedule's
def _words(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+(?:-\w+)*", text.lower()))
