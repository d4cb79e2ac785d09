"""A session with everything that it has frozen and said, as one transaction sees it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from decimal import Decimal
from typing import Any

from warmcron.budget.registry import Model, Registry
from warmcron.config.schedule import CachePolicy, Schedule
from warmcron.context.plan import Plan
from warmcron.context.transcript import Block, Message, pending_on_server, text_of
from warmcron.runs import prompts, snapshots
from warmcron.runs.actions import Park
from warmcron.runs.definition import Definition
from warmcron.runs.lifecycle import ending
from warmcron.runs.lifecycle.status import set_status
from warmcron.runs.model import citations
from warmcron.store.records import Call, Outcome, Session, StoredMessage
from warmcron.store.states import CallState, Reason, Source, Status
from warmcron.store.transaction import Tx
from warmcron.tools.tool import Output, Tool


def can_ping(plan: Plan, model: Model) -> bool:
    """Whether a plan's cache entries can be pinged.

    The API refuses a request for no tokens that has a budget for thinking.
    """
    return model.pings and not plan.thinking_budget


@dataclass
class Run:
    """A session's row with its definition, plan, tools and transcript.

    Methods that take a `Tx` change the journal and this object together.
    """

    session: Session
    definition: Definition
    registry: Registry
    plan: Plan = field(default_factory=Plan)
    tools: dict[str, Tool] = field(default_factory=dict)
    messages: tuple[Message, ...] = ()
    # The provider's counts for the request that is being drafted, and None where it gave none. Not stored.
    counts: dict[tuple[Message, ...], int | None] = field(default_factory=dict)
    shared_cap_usd: Decimal | None = None  # the smallest cap on a day or a month. Not stored.

    @classmethod
    def load(cls, tx: Tx, session: Session) -> "Run":
        run = cls(
            session, snapshots.definition(tx, session.definition), snapshots.registry(tx, session.registry)
        )
        if session.plan and session.tools:
            run.plan = snapshots.plan(tx, session.plan)
            run.tools = snapshots.tools(tx, session.tools)
            run.messages = snapshots.transcript(tx, session.id, session.epoch)
        return run

    @property
    def schedule(self) -> Schedule:
        return self.definition.schedule

    @property
    def model(self) -> Model:
        return self.registry.models[self.plan.model]

    @property
    def cap_usd(self) -> Decimal:
        """The most that the session could spend if nothing else spent anything."""
        own = self.session.cap_usd
        return own if self.shared_cap_usd is None else min(own, self.shared_cap_usd)

    @property
    def deadline(self) -> datetime:
        """The time at which work stops and the wrap-up begins."""
        assert self.session.deadline, "it is set when the session is first claimed"
        return self.session.deadline

    @property
    def ends_at(self) -> datetime:
        """The time by which the wrap-up must be over too."""
        return self.session.ends_at or self.deadline

    @property
    def awaits_server_tool(self) -> bool:
        """Whether the last reply has a server-side call yet to run. If so, the API takes no user text."""
        reply = next((each for each in reversed(self.messages) if each.role == "assistant"), None)
        if reply is None or "server_tool_use" not in reply.types:
            return False
        return any(pending_on_server(reply.parsed()))

    @property
    def plans_cache(self) -> bool:
        """Whether the cache planner chooses this run's TTLs and pings."""
        return self.schedule.cache.policy is CachePolicy.AUTO and self.model.markers

    @property
    def can_ping(self) -> bool:
        return can_ping(self.plan, self.model)

    @property
    def model_call_limit(self) -> int:
        if self.session.source is Source.CHILD:
            return self.definition.delegation.child_model_calls
        return self.schedule.limits.model_calls

    def notes(self) -> str | None:
        """The model's text so far, as the result of a run that ends without a final answer."""
        said = (text_of(message.parsed()) for message in self.messages if message.role == "assistant")
        summary = prompts.summary_in(text_of(block for each in self.messages[1:2] for block in each.parsed()))
        return "\n\n".join(filter(None, (summary, *said))) or None

    def update(self, tx: Tx, **changes: Any) -> None:
        """Write those of the changes that differ from the session's row."""
        known = vars(self.session)
        if changes := {name: value for name, value in changes.items() if known[name] != value}:
            self.session = tx.update(self.session, **changes)

    def append(self, tx: Tx, *messages: Message) -> None:
        session = self.session
        rows = [
            StoredMessage(
                session_id=session.id, epoch=session.epoch, position=at, role=each.role, body=each.stored()
            )
            for at, each in enumerate(messages, len(self.messages))
        ]
        tx.add_all(rows)
        self.messages += messages

    def open_calls(self, tx: Tx, uses: Sequence[Block], results: Mapping[str, Output]) -> None:
        """Store the newest reply's tool calls. A call whose id is in `results` is stored as done."""
        session, calls = self.session, []
        for position, use in enumerate(uses):
            call = Call(
                id=f"{session.id}/{session.model_calls}/{position}",
                session_id=session.id,
                position=position,
                tool_use_id=use["id"],
                name=use["name"],
                input=use["input"],
            )
            if result := results.get(use["id"]):
                call = replace(call, state=CallState.DONE, result=result.text, is_error=result.is_error)
            calls.append(call)
        tx.add_all(calls)

    def park(self, tx: Tx, wait: Park) -> None:
        self.session = set_status(
            tx, self.session, Status.WAITING, wake_at=wait.wake_at, pause=wait.on, pause_ends_by=wait.ends_by
        )

    def cut_short(self, tx: Tx, reason: Reason, detail: str) -> None:
        """End the run without a wrap-up, with the model's text so far as its result."""
        self.end(
            tx, Status.PARTIAL if self.session.model_calls else Status.FAILED, reason, detail, self.notes()
        )

    def end(
        self,
        tx: Tx,
        status: Status,
        reason: Reason | None = None,
        detail: str | None = None,
        result: str | None = None,
    ) -> None:
        """Decide the session's outcome, with a web search's sources added to its result."""
        result = result and citations.with_sources(result, self.messages)
        self.session = ending.decide(tx, self.session, Outcome(status, reason, detail, result))
