"""A question about an ended occurrence, asked in a fork of its conversation."""

from warmcron.context.transcript import Block, Message, result_block, text_block
from warmcron.errors import WarmcronError
from warmcron.runs import prompts
from warmcron.runs.definition import Catalog
from warmcron.runs.start.setup import log_frozen
from warmcron.runs.state import Run
from warmcron.runs.tools.own_tools import FINISH
from warmcron.store.records import Call, Occurrence, Session, new_id
from warmcron.store.states import LIVE, CallState, Source
from warmcron.store.transaction import Topic, Tx


def ask(tx: Tx, catalog: Catalog, occurrence: Occurrence, question: str, owner: str) -> Session:
    """Queue a session that continues an ended occurrence's conversation with a question."""
    if occurrence.status in LIVE:
        raise WarmcronError(
            f"Occurrence {occurrence.id} is still {occurrence.status}. Ask when it has ended."
        )
    source = tx.find(Session, occurrence.session_id)
    if source is None or not source.model_calls:
        raise WarmcronError(f"Occurrence {occurrence.id} has no stored conversation to ask about.")
    ended = Run.load(tx, source)
    if ended.awaits_server_tool:
        raise WarmcronError(f"Occurrence {occurrence.id} ended inside a web search, so nothing can follow.")
    plan = ended.plan.on_default_ttl()
    priced_now = plan.model in catalog.registry.models
    session = Session(
        id=new_id(),
        schedule_id=source.schedule_id,
        occurrence_id=source.occurrence_id,
        source=Source.FOLLOW_UP,
        created_at=tx.now,
        definition=source.definition,
        registry=tx.keep(catalog.registry.encoded) if priced_now else source.registry,
        tools=source.tools,
        plan=tx.keep(plan.encoded),
        allowed=tuple(name for name, tool in ended.tools.items() if tool.read_only and not tool.approval),
        cap_usd=source.cap_usd,
        wake_at=tx.now,
        owner=owner,
        epoch=source.epoch,
        counted_messages=source.counted_messages,
        counted_tokens=source.counted_tokens,
        last_attempt=source.last_attempt,
        cached_tokens=source.cached_tokens,
        warm_until=source.warm_until,
    )
    fork = Run.load(tx, tx.add(session))
    asked = text_block(prompts.follow_up(tx.mask(question)))
    fork.append(tx, *ended.messages, Message.of("user", [*_owed_results(tx, ended), asked]))
    tx.log("follow_up.asked", session, question=question)
    log_frozen(tx, fork)
    tx.notify(Topic.RUNS)
    return session


def _owed_results(tx: Tx, ended: Run) -> list[Block]:
    """A result for each tool call of the last reply, which the API requires before the question."""
    calls = tx.having(Call, "session_id", ended.session.id)
    done = {call.tool_use_id: call for call in calls if call.state is CallState.DONE}
    results = []
    for use in (block for block in ended.messages[-1].parsed() if block["type"] == "tool_use"):
        if call := done.get(use["id"]):
            results.append(result_block(use["id"], call.result, call.is_error))
        elif use["name"] == FINISH.name:
            results.append(result_block(use["id"], "Recorded.", False))
        else:
            results.append(result_block(use["id"], "The run ended before this call had a result.", True))
    return results
