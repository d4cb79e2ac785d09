"""A run's state: its session's rows, with everything that it has frozen and said."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from datetime import datetime
from decimal import Decimal
from enum import Enum, auto

from warmcron.budget.registry import Model, Registry
from warmcron.cache.misses import Expectation
from warmcron.config.schedule import CachePolicy, Schedule
from warmcron.context.content import Payloads
from warmcron.context.plan import Plan
from warmcron.context.transcript import Message, pending_on_server, text_of, tool_uses
from warmcron.runs import prompts, snapshots
from warmcron.runs.definition import Definition
from warmcron.runs.lifecycle import ending
from warmcron.runs.model import citations
from warmcron.runs.tools.own_tools import FINISH
from warmcron.store.records import (
    Attempt,
    Call,
    KeepAlive,
    Media,
    Outcome,
    Session,
    SessionProgress,
    StoredMessage,
)
from warmcron.store.states import CallState, Reason, Source, Status
from warmcron.store.transaction import Tx
from warmcron.tools.tool import Output, Tool


def can_ping(plan: Plan, model: Model) -> bool:
    """Whether a plan's cache entries can be pinged.

    The API refuses a request for no tokens that has a budget for thinking.
    """
    return model.pings and not plan.thinking_budget


class Phase(Enum):
    """Whose turn it is."""

    NEW = auto()  # the plan is not yet frozen
    TOOLS = auto()  # a tool call of the last reply has no result yet
    MODEL = auto()
    BATCH = auto()  # its model call is in a batch
    FILES = auto()  # the files that `finish` named are yet to be stored
    ENDED = auto()


@dataclass(frozen=True)
class OpenCall:
    """A model call that is reserved, and not yet charged."""

    attempt: Attempt
    expected: Expectation
    stop_at: datetime
    uses_server_tools: bool
    cache_before: KeepAlive  # which holds again if the call fails


@dataclass
class Run:
    """A session with its definition, plan, tools and transcript. Its lease keeps this in memory."""

    session: Session
    definition: Definition
    registry: Registry
    plan: Plan = field(default_factory=Plan)
    tools: dict[str, Tool] = field(default_factory=dict)
    messages: tuple[Message, ...] = ()
    calls: tuple[Call, ...] = ()  # of the last reply, until their results enter the transcript
    payloads: Payloads = field(default_factory=dict, repr=False)  # of its images and PDFs
    last_call: Attempt | None = None  # the model call that it goes on from
    keep_alive: KeepAlive = field(default_factory=lambda: KeepAlive(id="", schedule_id=""))

    # None of these outlasts the lease.
    open_call: OpenCall | None = None
    shown_urls: frozenset[str] = frozenset()  # of the running fetches, those that may leave the named hosts
    # The provider's counts for the request that is being drafted, and None where it gave none.
    counts: dict[tuple[Message, ...], int | None] = field(default_factory=dict)
    shared_cap_usd: Decimal | None = None  # the smallest cap above it, as on a day or a month

    @classmethod
    def load(cls, tx: Tx, session: Session) -> Run:
        run = cls(
            session, snapshots.definition(tx, session.definition), snapshots.registry(tx, session.registry)
        )
        stored = tx.find(KeepAlive, session.id)
        run.keep_alive = stored or tx.add(KeepAlive(id=session.id, schedule_id=session.schedule_id))
        if session.plan and session.tools:
            run.plan = snapshots.plan(tx, session.plan)
            run.tools = snapshots.tools(tx, session.tools)
            run.messages = snapshots.transcript(tx, session.id, session.progress.epoch)
            run.last_call = tx.find(Attempt, session.progress.last_attempt)
        if run.messages and "tool_use" in run.messages[-1].types:
            run.open_calls({})
            rows = {row.position: row for row in tx.find_by(Call, session_id=session.id)}
            run.calls = tuple(
                rows.get(call.position) or replace(call, state=CallState.STARTED) for call in run.calls
            )
        run.payloads = snapshots.payloads(tx, run.media)
        return run

    def working_copy(self, tx: Tx) -> Run:
        """A copy for one transaction to change, so that a rollback leaves this one as it was."""
        run = copy(self)
        if tx.is_retry:  # someone else has written these, as a cancel or a ping does
            run.session, run.keep_alive = tx.get(Session, run.session.id), tx.get(KeepAlive, run.session.id)
        else:
            run.session, run.keep_alive = tx.attach(run.session), tx.attach(run.keep_alive)
        run.calls = tuple(map(copy, self.calls))
        return run

    def store_calls(self, tx: Tx, before: Run) -> None:
        """Write how the tool calls have changed. A call has a row unless it is merely started."""
        tx.delete(*(tx.attach(call) for call in before.calls if call.state is not CallState.STARTED))
        tx.add_all(call for call in self.calls if call.state is not CallState.STARTED)

    @property
    def phase(self) -> Phase:
        if self.session.outcome:
            return Phase.ENDED
        if self.session.plan is None:
            return Phase.NEW
        if self.session.progress.handover:
            return Phase.FILES
        if self.session.progress.batch:
            return Phase.BATCH
        return Phase.MODEL if all(call.state is CallState.DONE for call in self.calls) else Phase.TOOLS

    @property
    def progress(self) -> SessionProgress:
        return self.session.progress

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
    def media(self) -> list[Media]:
        """The images and PDFs of its next request: the transcript's, and then those of the open calls."""
        holders: tuple[Message | Call, ...] = (*self.messages, *self.calls)
        return [each for holder in holders for each in holder.media]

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
        return "\n\n".join(filter(None, (summary, *said, self._report_sent_back()))) or None

    def _report_sent_back(self) -> str | None:
        """The text of the last report that went back to the model for its data or its files."""
        replies = self.messages if self.progress.corrections else ()
        uses = (use for each in replies for use in tool_uses(each.parsed()) if use["name"] == FINISH.name)
        texts = [use["input"].get("text") for use in uses]
        return next((text for text in reversed(texts) if text and isinstance(text, str)), None)

    def failed(self, reason: Reason, detail: str) -> Outcome:
        """The outcome of a run that fails, with the model's text so far as its result."""
        return Outcome(Status.FAILED, reason, detail, self.notes())

    def cut_short(self, reason: Reason, detail: str) -> Outcome:
        """The outcome of a run that ends without a wrap-up, with the model's text so far as its result."""
        return Outcome(
            Status.PARTIAL if self.progress.model_calls else Status.FAILED, reason, detail, self.notes()
        )

    def append(self, tx: Tx, *messages: Message) -> None:
        key, epoch = self.session.id, self.progress.epoch
        tx.add_all(
            StoredMessage(session_id=key, epoch=epoch, position=at, role=each.role, body=each.stored())
            for at, each in enumerate(messages, len(self.messages))
        )
        self.messages += messages

    def open_calls(self, results: Mapping[str, Output]) -> None:
        """Begin the last reply's tool calls. A call whose id is in `results` is done already."""
        self.calls = tuple(
            Call(
                id=f"{self.session.id}/{self.progress.model_calls}/{position}",
                session_id=self.session.id,
                position=position,
                tool_use_id=use["id"],
                name=use["name"],
                input=use["input"],
            )
            for position, use in enumerate(tool_uses(self.messages[-1].parsed()))
        )
        for call in self.calls:
            if result := results.get(call.tool_use_id):
                call.state, call.result, call.is_error = CallState.DONE, result.text, result.is_error

    def end(self, tx: Tx, outcome: Outcome) -> None:
        """Decide the session's outcome, with a web search's sources added to its result."""
        if self.session.outcome is None:
            result = outcome.result and citations.with_sources(outcome.result, self.messages)
            ending.decide(tx, self.session, replace(outcome, result=result))
