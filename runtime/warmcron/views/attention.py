"""What a person should look at, so that the terminal and the web page agree."""

from decimal import Decimal

from warmcron.store.states import DeliveryState, Reason, Status
from warmcron.views.occurrences import Summary
from warmcron.views.overview import Spend

_NEARLY_SPENT = Decimal("0.8")
# Endings that the schedule or a person asked for.
_INTENDED = (None, Reason.GATE, Reason.UNCHANGED, Reason.PAUSED, Reason.REQUESTED, Reason.REPLACED)


def went_wrong(ended: Summary) -> bool:
    return ended.status is Status.FAILED or ended.reason not in _INTENDED


def undelivered(ended: Summary) -> bool:
    return ended.delivery in (DeliveryState.FAILED, DeliveryState.UNKNOWN)


def nearly_spent(spend: Spend | None) -> bool:
    return bool(spend and spend.cap_usd is not None and spend.spent_usd >= spend.cap_usd * _NEARLY_SPENT)
