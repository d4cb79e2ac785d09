"""What a person should look at, so that the terminal and the web page agree."""

from warmcron.money import is_nearly_spent
from warmcron.store.states import DeliveryState, Reason, Status
from warmcron.views.occurrences import Summary
from warmcron.views.overview import Spend

# Endings that the schedule or a person asked for.
_INTENDED = (None, Reason.GATE, Reason.UNCHANGED, Reason.PAUSED, Reason.REQUESTED, Reason.REPLACED)


def went_wrong(ended: Summary) -> bool:
    return ended.status is Status.FAILED or ended.reason not in _INTENDED


def undelivered(ended: Summary) -> bool:
    return ended.delivery in (DeliveryState.FAILED, DeliveryState.UNKNOWN)


def nearly_spent(spend: Spend | None) -> bool:
    return bool(spend and spend.cap_usd is not None and is_nearly_spent(spend.spent_usd, spend.cap_usd))
