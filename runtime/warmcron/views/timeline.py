"""An occurrence's events, told as steps in plain words."""

import json
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from warmcron.money import dollars
from warmcron.store.cursor import Cursor
from warmcron.store.records import Event
from warmcron.store.states import Source, WaitKind, WaitState
from warmcron.store.transaction import Tx
from warmcron.views import events
from warmcron.views.attempts import AttemptView, attempts_of, sessions_of
from warmcron.views.wording import span

_ATTEMPT_WORDS = {Source.RUN_KEEPALIVE: "ping", Source.COMPACTION: "summary"}
_WAITS_FOR = {
    WaitKind.CHILDREN: "waiting for the children",
    WaitKind.BUDGET: "waiting for other runs to leave room under {cap}",
}
# Any other event is told by its name and its detail.
_WORDING = {
    "occurrence.started": "started",
    "occurrence.finished": "{status}",
    "occurrence.skipped": "skipped",
    "occurrence.missed": "missed",
    "occurrence.held": "back in the backlog: {detail}",
    "followers.queued": "queued for the daemon: {detail}",
    "child.spawned": "task: {objective}",
    "follow_up.asked": "{question}",
    "tool.call.started": "{tool} {input}",
    "tool.call.refused": "{tool} refused: {error}",
    "tool.call.unknown": "{tool} was interrupted, and its outcome is unknown",
    "approval.requested": "{tool} needs approval: warmcron approve {approval_id}",
    "device.requested": "{tool} needs an answer: warmcron reply {approval_id} TEXT",
    "limit.reached": "wrapping up: {detail}",
    "cache.keepalive.stopped": "no more pings: {detail}",
    "sources.read": "read its sources: {detail}",
    "source.failed": "cannot read {detail}",
    "rerun.planned": "{detail}",
    "memory.discarded": "{detail}",
    "batch.planned": "{detail}",
    "batch.submitted": "waiting for the batch {batch_id}",
    "batch.poll.failed": "cannot poll the batch: {detail}",
    "batch.cancelled": "cancelling the batch: {detail}",
    "batch.left": "no longer waiting for the batch: {detail}",
    "context.rewritten": "context rewritten ({action})",
    "run.interrupted": "interrupted: {detail}",
    "delivery.succeeded": "{kind} delivered to {target}",
    "delivery.files_refused": "the files are too large for {target}, so the result goes without them",
    "delivery.retrying": "{kind} not yet delivered to {target}: {error}",
    "delivery.unknown": "{kind} may not have reached {target}: {error}",
    "delivery.resent": "sending the result again to {target}",
    "delivery.dismissed": "dismissed: the result is no longer owed to {target}",
    "delivery.failed": "{kind} not delivered to {target}: {error}",
}
_VIA = {"terminal": "the terminal", "page": "the web page", "api": "the API", "link": "the link in an alert"}
_HIDDEN = frozenset({"occurrence.queued", "session.started", "context.frozen"})


@dataclass(frozen=True)
class Step:
    timestamp: datetime
    level: str
    event: str
    session_id: str | None
    actor: str  # "child 2" or "question 1"; empty for the occurrence's own session
    text: str
    attempt: AttemptView | None  # where the step is a request to the provider
    call: int | None  # the number of the model's call that it is, or whose tool call it tells of


def steps(tx: Tx, occurrence_id: str, cursor: Cursor | None = None) -> list[Step]:
    """An occurrence's events as steps. A `cursor` leaves out those already seen."""
    found = events.after(tx, events.EventFilter(occurrence_id), cursor or Cursor())
    if not found:
        return []
    actors = {session.id: name for name, session in sessions_of(tx, occurrence_id)}
    attempts = {each.attempt_id: each for each in attempts_of(tx, occurrence_id)}
    told, replies = [], dict[str | None, int]()
    for event in found:
        if event.event == "batch.submitted" and attempts[event.fields["attempt_id"]].ended_at:
            continue  # the call's own line says as much
        attempt = attempts.get(event.fields["attempt_id"]) if event.event.startswith("model.") else None
        if attempt and attempt.is_reply:
            replies[event.session_id] = attempt.number
        is_said = attempt.is_reply if attempt else event.event.startswith("tool.call.")
        if text := _attempt_text(attempt, event.fields) if attempt else _text(event):
            actor = actors.get(event.session_id or "", "")
            call = replies.get(event.session_id) if is_said else None
            told.append(
                Step(event.timestamp, event.level, event.event, event.session_id, actor, text, attempt, call)
            )
    return told


def _attempt_text(attempt: AttemptView, facts: dict[str, Any]) -> str:
    name = f"{_ATTEMPT_WORDS.get(attempt.cache_source, 'call')} #{attempt.number}"
    name += ", batched" * attempt.batched
    if searches := attempt.web_searches:
        name += f", {searches} web search{'es' * (searches > 1)}"
    if facts.get("stop_reason") == "refusal":
        name += ", refused" + " at no charge" * (not attempt.cost_usd)
    return f"{name} failed: {facts['error']}" if "error" in facts else name


def _text(event: Event) -> str:
    facts = event.fields
    match event.event.split("."):
        case _ if event.event in _HIDDEN:
            return ""
        case ["tool", "call", "started"] if facts["tool"] == "delegate":
            return "delegate"  # each child's task is a step of its own
        case _ if event.event in _WORDING:
            shown = {key: _as_text(value) for key, value in facts.items()}
            return _WORDING[event.event].format_map(shown)
        case ["session", "finished"]:
            why = f" ({facts['reason']}): {facts['detail']}" if facts.get("reason") else ""
            return f"{facts['status']}{why}"
        case ["run", "parked"] if facts["on"] == WaitKind.RETRY:
            wait = datetime.fromisoformat(facts["until"]) - event.timestamp
            return f"waiting to try again in {span(wait.total_seconds())}"
        case ["run", "parked"]:
            return _WAITS_FOR.get(facts["on"], "").format_map(facts)
        case ["tool", "call", "completed"]:
            return _tool_result(facts)
        case ["approval" | "device", state]:
            through = f", through {_VIA[facts['via']]}" if facts.get("via") else ""
            unanswered = ", with no answer" * (state == WaitState.EXPIRED)
            return f"{facts['tool']}: {state} after {span(facts['seconds'])}{through}{unanswered}"
        case ["cache", "miss"]:
            return f"cache miss, {dollars(Decimal(facts['miss_usd']))} extra: {facts['detail']}"
    return f"{event.event} {facts.get('detail') or ''}".strip()


def _tool_result(facts: dict[str, Any]) -> str:
    took = f" in {span(facts['seconds'])}" if "seconds" in facts else ""
    if facts["is_error"]:
        return f"{facts['tool']} failed{took}: {facts['error']}"
    return f"{facts['tool']} returned {facts['chars']:,} characters{took}"


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
