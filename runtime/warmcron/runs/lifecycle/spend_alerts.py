"""Warns once a period when a daily or monthly cap is mostly spent."""

from warmcron.budget import tracker
from warmcron.config.settings import Budget
from warmcron.delivery.outbox import Audience, alert_on_change
from warmcron.money import dollars, is_nearly_spent
from warmcron.runs.state import Run
from warmcron.store.transaction import Tx


def warn_of_spend(tx: Tx, run: Run, budget: Budget) -> None:
    if run.session.trial:
        return  # the next real run gives the warning
    own = Audience(run.definition.audience.targets, run.schedule.fleet or run.schedule.id)
    audiences = dict.fromkeys(tracker.schedule_caps(run.schedule, tx.now), own)
    audiences |= dict.fromkeys(tracker.daemon_caps(budget, tx.now), Audience(own.targets))
    caps = tracker.in_force(tx, list(audiences))
    balances = tracker.balances(tx, (cap.account for cap in caps))
    for cap, audience in zip(caps, audiences.values(), strict=True):
        account = balances[cap.account]
        if cap.limit and is_nearly_spent(account.spent, cap.limit):
            who = f"{audience.schedule_id} has" if audience.schedule_id else "All schedules together have"
            text = f"{who} spent {dollars(account.spent)} of {cap.reason} = {dollars(cap.limit)}."
            alert_on_change(tx, audience, cap.reason, cap.account, text)
