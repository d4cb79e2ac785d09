"""A question about an ended occurrence, asked in a fork of its conversation."""

from warmcron.context.transcript import Message, ToolResult
from warmcron.errors import WarmcronError
from warmcron.runs import findings, prompts
from warmcron.runs.definition import Catalog
from warmcron.runs.start.setup import log_frozen
from warmcron.runs.state import Run
from warmcron.runs.tools.own_tools import FINISH
from warmcron.store.records import Call, Occurrence, Session, SessionProgress, TokenCounts, new_id
from warmcron.store.states import LIVE, CallState, Source
from warmcron.store.transaction import Topic, Tx


def ask(tx: Tx, catalog: Catalog, occurrence: Occurrence, question: str, owner: str) -> Session:
    """Queue a session that continues an ended occurrence's conversation with a question."""
    if occurrence.status in LIVE:
        raise WarmcronError(
            f"Occurrence {occurrence.id} is still {occurrence.status}. Ask when it has ended."
        )
    source = tx.find(Session, occurrence.session_id)
    if source is None or not source.progress.model_calls:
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
        trial=source.trial,
        created_at=tx.now,
        definition=source.definition,
        registry=tx.put_blob(findings.registry(tx, catalog).encoded) if priced_now else source.registry,
        tools=source.tools,
        plan=tx.put_blob(plan.encoded),
        allowed=tuple(name for name, tool in ended.tools.items() if tool.read_only and not tool.approval),
        cap_usd=source.cap_usd,
        wake_at=tx.now,
        owner=owner,
        progress=SessionProgress(epoch=source.progress.epoch, last_attempt=source.progress.last_attempt),
        tokens=TokenCounts(source.tokens.messages, source.tokens.total, source.tokens.cached),
    )
    fork = Run.load(tx, tx.add(session))
    fork.keep_alive.warm_until = ended.keep_alive.warm_until
    owed = [_result_of(call) for call in ended.calls]  # the API requires them before the question
    fork.append(tx, *ended.messages, Message.answering(owed, prompts.follow_up(tx.mask(question))))
    tx.log("follow_up.asked", session, question=question)
    log_frozen(tx, fork)
    tx.notify(Topic.RUNS)
    return session


def _result_of(call: Call) -> ToolResult:
    if call.state is CallState.DONE:
        result = ToolResult(call.tool_use_id, call.result, call.is_error, call.media)
        return result.without_media("the run ended before they were sent")
    if call.name == FINISH.name:
        return ToolResult(call.tool_use_id, "Recorded.")
    return ToolResult(call.tool_use_id, "The run ended before this call had a result.", True)
