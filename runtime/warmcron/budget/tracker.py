"""The budget tracker: reserves an attempt's worst case under every cap above it, then charges its price."""

from calendar import monthrange
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from itertools import batched
from zoneinfo import ZoneInfo

from warmcron.config.schedule import Schedule
from warmcron.config.settings import Budget
from warmcron.store.columns import as_stored
from warmcron.store.records import ZERO, Account, Attempt, Session, session_account
from warmcron.store.states import Reason
from warmcron.store.transaction import Tx

_CAPS_IN_A_QUERY = 200
_DAY, _MONTH = "%Y-%m-%d", "%Y-%m"
_OFFSETS = [timedelta(hours=each) for each in (-12, 1, 14)]  # between them, they have every zone's date


@dataclass(frozen=True)
class Cap:
    """A spending limit, and the account that counts against it."""

    reason: Reason
    account: str
    limit: Decimal | None  # None counts the money without limiting it
    ends_at: datetime | None = None  # of a day or a month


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

    caps: tuple[Cap, ...]
    balances: tuple[_Balance, ...]  # of the caps that have a limit

    def left(self, holds: Decimal | int = 1) -> Decimal:
        """The money left under all caps, not counting the reservations of attempts in flight."""
        return min(each.unspent - holds * each.held for each in self.balances)

    def free_now(self, holds: Decimal | int = 1) -> Decimal:
        """The money that can be reserved now, after the reservations of attempts in flight."""
        return min(each.unspent - holds * each.held - each.reserved for each in self.balances)

    def after(self, attempts: Sequence[Attempt]) -> Headroom:
        """The headroom once these open attempts have cost all that they reserve."""

        def charged(balance: _Balance) -> _Balance:
            usd = sum((each.reserved_usd for each in attempts if balance.cap.account in each.accounts), ZERO)
            return replace(balance, unspent=balance.unspent - usd, reserved=balance.reserved - usd)

        return replace(self, balances=tuple(map(charged, self.balances)))

    @property
    def tightest(self) -> Cap:
        """The cap with the least money unspent."""
        return min(self.balances, key=lambda each: each.unspent).cap

    @property
    def busiest(self) -> Cap:
        """The cap with the least money free after all reservations and holds."""
        return min(self.balances, key=lambda each: each.unspent - each.held - each.reserved).cap


def schedule_caps(schedule: Schedule, now: datetime) -> tuple[Cap, Cap]:
    """A schedule's daily and monthly caps, which the members of a fleet share."""
    limits = schedule.limits
    local = now.astimezone(ZoneInfo(schedule.timezone))
    return _day_and_month(schedule.fleet or schedule.id, local, limits.daily_usd, limits.monthly_usd)


def own_caps(schedule: Schedule, now: datetime) -> tuple[Cap, Cap]:
    """The day and the month of this schedule alone. A member's are counted, and have no limit."""
    if schedule.fleet:
        return _day_and_month(schedule.id, now.astimezone(ZoneInfo(schedule.timezone)), None, None)
    return schedule_caps(schedule, now)


def _day_and_month(name: str, local: datetime, day: Decimal | None, month: Decimal | None) -> tuple[Cap, Cap]:
    return (
        Cap(Reason.DAILY_USD, f"schedule/{name}/{local:{_DAY}}", day, _end_of_day(local)),
        Cap(Reason.MONTHLY_USD, f"schedule/{name}/{local:{_MONTH}}", month, _end_of_month(local)),
    )


def daemon_caps(budget: Budget, now: datetime) -> tuple[Cap, Cap]:
    local = now.astimezone(ZoneInfo(budget.timezone))
    return (
        Cap(Reason.BUDGET_DAILY_USD, f"all/{local:{_DAY}}", budget.daily_usd, _end_of_day(local)),
        Cap(Reason.BUDGET_MONTHLY_USD, f"all/{local:{_MONTH}}", budget.monthly_usd, _end_of_month(local)),
    )


def _end_of_day(local: datetime) -> datetime:
    return datetime.combine(local.date() + timedelta(days=1), time(), local.tzinfo).astimezone(UTC)


def _end_of_month(local: datetime) -> datetime:
    return _end_of_day(local.replace(day=monthrange(local.year, local.month)[1]))


def in_force(tx: Tx, caps: Sequence[Cap]) -> list[Cap]:
    """The caps, each on the account that counts now.

    A day or a month that has begun runs to its end, whatever zone is set meanwhile. So a change of zone frees
    no cap, and processes that disagree on the zone still share one account.
    """
    moments = [tx.now.astimezone(UTC) + each for each in _OFFSETS]
    days, months = ({f"{each:{form}}" for each in moments} for form in (_DAY, _MONTH))

    def candidates(cap: Cap) -> list[str]:
        if not cap.ends_at:
            return [cap.account]
        is_daily = cap.reason in (Reason.DAILY_USD, Reason.BUDGET_DAILY_USD)
        return [f"{cap.account.rpartition('/')[0]}/{each}" for each in sorted(days if is_daily else months)]

    keys = [candidates(cap) for cap in caps]
    stored = tx.get_many(Account, [key for each in keys for key in each])
    begun = {each.id: each.ends_at for each in stored if each.ends_at and each.ends_at > tx.now}
    return [
        next((replace(cap, account=key, ends_at=begun[key]) for key in each if key in begun), cap)
        for cap, each in zip(caps, keys, strict=True)
    ]


def spent_under(tx: Tx, caps: Iterable[Cap]) -> dict[Cap, Decimal]:
    """What has been spent under each of any number of caps."""
    spent: dict[Cap, Decimal] = {}
    for some in batched(caps, _CAPS_IN_A_QUERY, strict=False):
        keys = [cap.account for cap in in_force(tx, some)]
        known = balances(tx, keys)
        spent |= {cap: known[key].spent for cap, key in zip(some, keys, strict=True)}
    return spent


def period_caps(schedule: Schedule, budget: Budget, now: datetime) -> list[Cap]:
    """Every daily and monthly cap that a schedule's spend counts against."""
    own = own_caps(schedule, now) if schedule.fleet else ()
    return [*own, *schedule_caps(schedule, now), *daemon_caps(budget, now)]


def caps_of(tx: Tx, session: Session, schedule: Schedule, budget: Budget) -> list[Cap]:
    """Every cap above a session, its ancestors' included, since a child's spend is theirs too."""
    family = [session, *(tx.get(Session, ancestor) for ancestor in session.lineage)]
    own = [Cap(Reason.COST_USD, session_account(each.id), each.cap_usd) for each in family]
    return [*own, *period_caps(schedule, budget, tx.now)]


def balances(tx: Tx, keys: Iterable[str]) -> dict[str, Account]:
    """Each account as it will stand after this transaction, unless another moves money meanwhile."""
    found = {key: Account(id=key) for key in keys}
    for part in (*tx.get_many(Account, list(found)), *filter(None, map(tx.changes.deltas.get, found))):
        total = found[part.id]
        total.spent += part.spent
        total.reserved += part.reserved
        total.held += part.held
    return found


def spent_by(tx: Tx, session_id: str) -> Decimal:
    key = session_account(session_id)
    return balances(tx, [key])[key].spent


def headroom(
    tx: Tx, caps: Sequence[Cap], holder: Session | None = None, borrowed: Decimal = ZERO
) -> Headroom:
    """Work out the headroom under these caps.

    What `holder` keeps for its wrap-up counts as free, as does up to `borrowed` of what its ancestors keep.
    """
    caps = in_force(tx, caps)
    known = balances(tx, (cap.account for cap in caps))
    ancestors = [tx.get(Session, each) for each in holder.lineage] if holder else []
    found = []
    for cap in caps:
        if cap.limit is not None:
            account = known[cap.account]
            above, own = _held(ancestors, cap), _held([holder] if holder else [], cap)
            found.append(
                _Balance(
                    cap,
                    cap.limit - account.spent - max(above - borrowed, ZERO),
                    account.held - above - own,
                    account.reserved,
                )
            )
    return Headroom(tuple(caps), tuple(found))


def _held(sessions: Iterable[Session], cap: Cap) -> Decimal:
    return sum((each.held_usd for each in sessions if cap.account in each.held_on), ZERO)


def reserve(tx: Tx, caps: Sequence[Cap], amount: Decimal) -> None:
    """Reserve an attempt's worst case under each cap. The commit fails if others have taken the room."""
    for cap in caps:
        delta = tx.account_delta(cap.account)
        delta.reserved += as_stored(amount)
        delta.ceiling, delta.ends_at = cap.limit, cap.ends_at


def charge(tx: Tx, keys: Sequence[str], reserved: Decimal, cost: Decimal) -> None:
    """Replace an attempt's reservation with its cost on each account."""
    for delta in map(tx.account_delta, keys):
        delta.reserved -= as_stored(reserved)
        delta.spent += as_stored(cost)


def hold(tx: Tx, session: Session, amount: Decimal, keys: tuple[str, ...] | None = None) -> None:
    """Set the money held for a session's wrap-up, on these accounts or else on the same as before."""
    before, session.held_usd = session.held_usd, as_stored(amount)
    for key in session.held_on if before else ():
        tx.account_delta(key).held -= before
    session.held_on = keys or session.held_on
    for key in session.held_on if amount else ():
        tx.account_delta(key).held += session.held_usd
