"""The budget tracker: reserves an attempt's worst case under every cap above it, then charges its price."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from warmcron.config.schedule import Schedule
from warmcron.config.settings import Budget
from warmcron.store.prepared import Prepared
from warmcron.store.records import ZERO, Account, Session, session_account
from warmcron.store.schema import accounts
from warmcron.store.states import Reason
from warmcron.store.transaction import Tx

_MOVE = Prepared(
    accounts.update()
    .where(accounts.c.id == sa.bindparam("key"))
    .values({name: accounts.c[name] + sa.bindparam(f"add_{name}") for name in ("spent", "reserved", "held")})
)


@dataclass(frozen=True)
class Cap:
    """A spending limit, and the account that counts against it."""

    reason: Reason
    account: str
    limit: Decimal | None  # None counts the money without limiting it


@dataclass(frozen=True)
class _Balance:
    cap: Cap
    unspent: Decimal  # less what the session's ancestors hold for their wrap-ups
    held: Decimal  # by other sessions, for their wrap-ups
    reserved: Decimal  # by attempts in flight


@dataclass(frozen=True)
class Headroom:
    """The money that a session can reserve under all of its caps.

    `holds` is the share to set aside of what other sessions hold for their wrap-ups.
    """

    balances: tuple[_Balance, ...]

    def left(self, holds: Decimal | int = 1) -> Decimal:
        """The money left under all caps, not counting the reservations of attempts in flight."""
        return min(each.unspent - holds * each.held for each in self.balances)

    def free_now(self, holds: Decimal | int = 1) -> Decimal:
        """The money that can be reserved now, after the reservations of attempts in flight."""
        return min(each.unspent - holds * each.held - each.reserved for each in self.balances)

    @property
    def tightest(self) -> Cap:
        """The cap with the least money unspent."""
        return min(self.balances, key=lambda each: each.unspent).cap

    @property
    def busiest(self) -> Cap:
        """The cap with the least money free after all reservations and holds."""
        return min(self.balances, key=lambda each: each.unspent - each.held - each.reserved).cap


def schedule_caps(schedule: Schedule, now: datetime) -> tuple[Cap, Cap]:
    local = now.astimezone(ZoneInfo(schedule.timezone))
    return (
        Cap(Reason.DAILY_USD, f"schedule/{schedule.id}/{local:%Y-%m-%d}", schedule.limits.daily_usd),
        Cap(Reason.MONTHLY_USD, f"schedule/{schedule.id}/{local:%Y-%m}", schedule.limits.monthly_usd),
    )


def daemon_caps(budget: Budget, now: datetime) -> tuple[Cap, Cap]:
    local = now.astimezone(ZoneInfo(budget.timezone))
    return (
        Cap(Reason.BUDGET_DAILY_USD, f"all/{local:%Y-%m-%d}", budget.daily_usd),
        Cap(Reason.BUDGET_MONTHLY_USD, f"all/{local:%Y-%m}", budget.monthly_usd),
    )


def caps_of(tx: Tx, session: Session, schedule: Schedule, budget: Budget) -> list[Cap]:
    """Every cap above a session, its ancestors' included, since a child's spend is theirs too."""
    family = [session, *(tx.get(Session, ancestor) for ancestor in session.lineage)]
    own = [Cap(Reason.COST_USD, session_account(each.id), each.cap_usd) for each in family]
    return [*own, *schedule_caps(schedule, tx.now), *daemon_caps(budget, tx.now)]


def balances(tx: Tx, keys: Iterable[str]) -> dict[str, Account]:
    return {account.id: account for account in tx.among(Account, list(keys))}


def spent_by(tx: Tx, session_id: str) -> Decimal:
    account = tx.find(Account, session_account(session_id))
    return account.spent if account else ZERO


def headroom(
    tx: Tx, caps: Sequence[Cap], holder: Session | None = None, borrowed: Decimal = ZERO
) -> Headroom:
    """Work out the headroom under these caps, and open any account that is new.

    What `holder` keeps for its wrap-up counts as free, as does up to `borrowed` of what its ancestors keep.
    """
    known = balances(tx, (cap.account for cap in caps))
    tx.add_all([Account(id=cap.account) for cap in caps if cap.account not in known])
    ancestors = [tx.get(Session, each) for each in holder.lineage] if holder else []
    found = []
    for cap in caps:
        if cap.limit is not None:
            account = known.get(cap.account) or Account(id=cap.account)
            above, own = _held(ancestors, cap), _held([holder] if holder else [], cap)
            found.append(
                _Balance(
                    cap,
                    cap.limit - account.spent - max(above - borrowed, ZERO),
                    account.held - above - own,
                    account.reserved,
                )
            )
    return Headroom(tuple(found))


def _held(sessions: Iterable[Session], cap: Cap) -> Decimal:
    return sum((each.held_usd for each in sessions if cap.account in each.held_on), ZERO)


def reserve(tx: Tx, keys: Sequence[str], amount: Decimal, hold: Decimal = ZERO) -> None:
    """Reserve an attempt's worst case on each account, and add `hold` to the money held for wrap-ups."""
    _move(tx, keys, reserved=amount, held=hold)


def charge(tx: Tx, keys: Sequence[str], reserved: Decimal, cost: Decimal) -> None:
    """Replace an attempt's reservation with its cost on each account."""
    _move(tx, keys, reserved=-reserved, spent=cost)


def release_hold(tx: Tx, session: Session) -> None:
    """Free the money held for a session's wrap-up. The caller updates the session's row."""
    if session.held_usd:
        _move(tx, session.held_on, held=-session.held_usd)


def lower_hold(tx: Tx, session: Session, hold: Decimal) -> Session:
    """Reduce the money held for a session's wrap-up to `hold`, if that is less."""
    if hold >= session.held_usd:
        return session
    _move(tx, session.held_on, held=hold - session.held_usd)
    return tx.update(session, held_usd=hold)


def _move(
    tx: Tx, keys: Sequence[str], spent: Decimal = ZERO, reserved: Decimal = ZERO, held: Decimal = ZERO
) -> None:
    change = {"add_spent": spent, "add_reserved": reserved, "add_held": held}
    _MOVE.run_many(tx.connection, [{"key": key, **change} for key in keys])
