"""Takes what is due out of the outbox and sends it."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from itertools import batched
from typing import Any

import anyio
import sqlalchemy as sa
from anyio.abc import TaskGroup

from warmcron.config.loader import Config
from warmcron.config.names import file_of
from warmcron.delivery import attachments, folders, links, webhooks
from warmcron.delivery.failures import Failure, FailureKind, describe
from warmcron.delivery.settlement import log_files_refused, record_try
from warmcron.delivery.targets import Address, Channel, address_of
from warmcron.errors import WarmcronError
from warmcron.store import result_files
from warmcron.store.fleets import is_member
from warmcron.store.records import Delivery
from warmcron.store.result_files import MAX_BYTES
from warmcron.store.schema import deliveries
from warmcron.store.states import DeliveryKind, DeliveryState
from warmcron.store.store import Store, Work
from warmcron.store.transaction import Topic, Tx
lazy from warmcron.delivery.services import notify  # slow to import, so it waits for a thread that needs it

_AT_ONCE = 32  # bounds sockets and threads
_AT_ONCE_PER_TARGET = 4  # a slow target with a backlog leaves room for the others
_TIMEOUT = timedelta(seconds=30)
_APPRISE_TIMEOUTS = 10  # it pauses for seconds between the pieces of a long message
_CLAIM_MARGIN = timedelta(seconds=10)  # time to record a try before another process may take the row
_BATCH = 500  # ids in one statement
_GRACE_SECONDS = 2  # at shutdown, lets a healthy send end instead of becoming unknown

_CUT_SHORT = Failure(FailureKind.UNCERTAIN, "warmcron stopped while it was sending")
_TIMED_OUT = Failure(FailureKind.UNCERTAIN, "the target did not answer in time")


@dataclass(frozen=True)
class _Claim:
    delivery: Delivery
    address: Address | Failure
    timeout: timedelta
    abandoned: bool  # by a process that never recorded what came of its try

    @property
    def repeatable(self) -> bool:
        return isinstance(self.address, Address) and self.address.channel is not Channel.APPRISE


class Courier:
    """Sends the outbox's deliveries. Several processes may share one outbox, so each claims a row first."""

    def __init__(self, store: Store, config: Callable[[], Config], timeout: timedelta = _TIMEOUT) -> None:
        self._store = store
        self._config = config
        self._timeout = timeout
        self._busy: list[Delivery] = []  # the sends in flight

    async def serve(self) -> None:
        """Deliver until cancelled."""
        async with anyio.create_task_group() as group:
            while True:
                due_at = await self._store.read(partial(_next_due, self._busy.copy()))
                if due_at and due_at <= self._store.clock.now():
                    await self._start_due(group)
                else:
                    await self._store.wait_for(Topic.OUTBOX, due_at, polls=8)

    async def flush(self, schedule_id: str) -> None:
        """Try once each due delivery of a schedule's file or of the daemon, and any alert that follows."""
        name, file = deliveries.c.schedule_id, file_of(schedule_id)
        own = sa.or_(name == file, is_member(name, file), name.is_(None))
        gathering = (deliveries.c.state == DeliveryState.PENDING, deliveries.c.tries == 0)

        def release(tx: Tx) -> None:
            for alert in tx.where(Delivery, own, *gathering, deliveries.c.due_at > tx.now, lock=True):
                alert.due_at = tx.now

        await self._try_once(own)
        await self._store.write(release)  # nobody would be left to send an alert that waits for others
        await self._try_once(own, *gathering)

    async def see_through(self, occurrence_ids: Sequence[str]) -> None:
        """Return once each of these occurrences' due results has had a try, here or in another process."""
        row = deliveries.c
        for batch in batched(occurrence_ids, _BATCH, strict=False):
            theirs = row.occurrence_id.in_(batch)
            await self._try_once(theirs)
            sending = sa.exists().where(
                theirs, row.kind == DeliveryKind.RESULT, row.state == DeliveryState.SENDING
            )
            while await self._store.read(partial(Tx.scalar, statement=sa.select(sending))):
                await self._store.wait_for(Topic.OUTBOX, None)
                await self._try_once(theirs, row.state == DeliveryState.SENDING)  # its process may have died

    async def _try_once(self, *tests: Any) -> None:
        untried = sa.or_(deliveries.c.due_at <= self._store.clock.now(), deliveries.c.tries == 0)
        started = True
        while started:
            async with anyio.create_task_group() as group:
                started = await self._start_due(group, untried, *tests)

    async def _start_due(self, group: TaskGroup, *tests: Any) -> bool:
        # A write ignores cancellation, and a stopping courier must claim no more.
        await anyio.lowlevel.checkpoint()
        config, busy = self._config(), self._busy.copy()
        claims = await self._store.write(lambda tx: self._claim_due(tx, config, busy.copy(), *tests))
        for claim in claims:
            self._busy.append(claim.delivery)
            group.start_soon(self._deliver, config, claim)
        return bool(claims)

    def _claim_due(self, tx: Tx, config: Config, busy: list[Delivery], *tests: Any) -> list[_Claim]:
        # Skipping a locked row would leave it to a frozen node for good. A wait ends that node's session.
        claims, due_at = [], deliveries.c.due_at
        while found := tx.where(
            Delivery, due_at <= tx.now, _has_room(busy), *tests, order=[due_at], limit=1, lock=True
        ):
            claims.append(self._claim(tx, config, found[0]))
            busy.append(found[0])
        return claims

    def _claim(self, tx: Tx, config: Config, delivery: Delivery) -> _Claim:
        address: Address | Failure
        timeout = self._timeout
        try:
            address = address_of(delivery.target, config.environment)
            timeout *= _APPRISE_TIMEOUTS if address.channel is Channel.APPRISE else 1
            timeout += attachments.time_to_send(delivery)
        except WarmcronError as error:
            address = Failure(FailureKind.NOT_TAKEN, str(error))  # a variable can still be set or put right
        abandoned = delivery.state is DeliveryState.SENDING
        delivery.state, delivery.tries = DeliveryState.SENDING, delivery.tries + 1
        delivery.due_at = tx.now + timeout + _CLAIM_MARGIN
        return _Claim(links.with_link(tx, config, delivery), address, timeout, abandoned)

    async def _deliver(self, config: Config, claim: _Claim) -> None:
        failure: Failure | None = _CUT_SHORT
        try:
            async with _grace_on_cancel():
                with anyio.move_on_after(claim.timeout.total_seconds()) as timer:
                    failure = await self._send(config, claim)
                if timer.cancelled_caught:
                    failure = _TIMED_OUT
        finally:
            self._busy.remove(claim.delivery)
            await self._store.write(
                lambda tx: record_try(tx, config, claim.delivery, failure, repeatable=claim.repeatable)
            )
            self._store.notify(Topic.OUTBOX)

    async def _send(self, config: Config, claim: _Claim) -> Failure | None:
        if claim.abandoned and not claim.repeatable:
            return _CUT_SHORT
        if isinstance(claim.address, Failure):
            return claim.address
        delivery = claim.delivery
        failure = await self._send_to(claim.address, config, delivery)
        if failure and failure.too_large and delivery.files:
            await self._store.write(lambda tx: log_files_refused(tx, delivery))
            smaller = attachments.left_out(delivery, "they are too large for this target")
            return await self._send_to(claim.address, config, smaller)
        return failure

    async def _send_to(self, address: Address, config: Config, delivery: Delivery) -> Failure | None:
        url, store = address.url, self._store
        content = partial(result_files.content, self._read_from_thread, str(delivery.occurrence_id))
        try:
            match address.channel:
                case Channel.WEB:
                    return await webhooks.call(delivery, url, store)
                case Channel.FOLDER:
                    return await _in_thread(partial(folders.write, delivery, url, config.root, content))
                case Channel.APPRISE:
                    return await _in_thread(partial(_notify, delivery, url, content))
        except Exception as error:
            # One target's surprise must not stop the others, and its traceback could quote the URL.
            return Failure(FailureKind.UNCERTAIN, f"sending broke off: {describe(error)}")

    def _read_from_thread(self, work: Work[bytes]) -> bytes:
        return anyio.from_thread.run(self._store.read, work)  # unlike `query`, it outlasts an outage


def _has_room(busy: list[Delivery]) -> sa.ColumnElement[bool]:
    if len(busy) >= _AT_ONCE:
        return sa.false()
    sends = Counter(each.target for each in busy)
    full = [target for target, count in sends.items() if count >= _AT_ONCE_PER_TARGET]
    # Apprise holds a message in memory several times over, so all sends share the size of one result.
    spare_bytes = MAX_BYTES - sum(each.file_bytes for each in busy)
    return deliveries.c.target.not_in(full) & (deliveries.c.file_bytes <= spare_bytes)


def _next_due(busy: list[Delivery], tx: Tx) -> datetime | None:
    due_at = deliveries.c.due_at
    first: datetime | None = tx.scalar(
        sa.select(due_at).where(due_at.is_not(None), _has_room(busy)).order_by(due_at).limit(1)
    )
    return first


def _notify(delivery: Delivery, url: str, content: attachments.Content) -> Failure | None:
    return notify(delivery, url, content)


async def _in_thread(send: Callable[[], Failure | None]) -> Failure | None:
    # With a limiter of its own, a stuck send takes none of the threads that the store needs.
    return await anyio.to_thread.run_sync(send, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))


@asynccontextmanager
async def _grace_on_cancel() -> AsyncIterator[None]:
    """Let a cancellation reach the block only after a short grace."""
    shielded = anyio.CancelScope(shield=True)

    async def watch() -> None:
        try:
            await anyio.sleep_forever()
        finally:
            shielded.deadline = anyio.current_time() + _GRACE_SECONDS

    async with anyio.create_task_group() as group:
        group.start_soon(watch)
        with shielded:
            yield
        group.cancel_scope.cancel()
