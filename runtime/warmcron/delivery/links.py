"""The link that ends an alert. It is added as the alert is sent, so the outbox never holds its secret."""

from contextlib import suppress
from dataclasses import replace

from warmcron.config.loader import Config
from warmcron.delivery.targets import address_of
from warmcron.errors import WarmcronError
from warmcron.store.records import Delivery, Wait
from warmcron.store.states import DeliveryKind, WaitState
from warmcron.store.transaction import Tx

ANSWER_PATH = "/answer/"


def with_link(tx: Tx, config: Config, delivery: Delivery) -> Delivery:
    """A copy of an alert that links to its open request, or else to its occurrence."""
    site = config.settings.web.public_url
    if not (site and delivery.kind is DeliveryKind.ALERT and delivery.occurrence_id):
        return delivery
    words, link = "See", f"{site}/occurrences/{delivery.occurrence_id}"
    wait = tx.find(Wait, delivery.facts.get("approval_id"))
    is_open = wait and wait.state is WaitState.OPEN and wait.expires_at > tx.now
    if wait and wait.secret and is_open and delivery.target in config.settings.runtime.notify:
        if _gets_reports(config, delivery.target):
            words = "Reports come here too, so this link needs a sign-in"
        else:
            words, link = "Read and answer it", f"{site}{ANSWER_PATH}{wait.id}?key={wait.secret}"
    return replace(delivery, body=f"{delivery.body}\n{words}: {link}", facts=delivery.facts | {"link": link})


def _gets_reports(config: Config, target: str) -> bool:
    """Whether any schedule delivers to this target, even through another variable."""

    def url(written: str) -> str:
        with suppress(WarmcronError):
            return address_of(written, config.environment).url.rstrip("/")
        return written

    written = {each for schedule in config.schedules.values() for each in schedule.deliver}
    return url(target) in map(url, written)
