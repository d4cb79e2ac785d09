"""The link that ends an alert. It is added as the alert is sent, so the outbox never holds its secret."""

from contextlib import suppress
from dataclasses import replace
from urllib.parse import parse_qsl

from warmcron.config.loader import Config
from warmcron.delivery.targets import address_of
from warmcron.errors import WarmcronError
from warmcron.store.records import Delivery, Wait
from warmcron.store.states import DeliveryKind, WaitState
from warmcron.store.transaction import Tx

ANSWER_PATH = "/answer/"
# Options in a target's query that change how a message looks or is sent, and not who gets it.
_MANNER = {
    *("avatar", "click", "emojis", "footer", "format", "icon", "image", "overflow", "tags", "title"),
    *("priority", "silent", "sound", "cto", "rto", "verify"),
}


def with_link(tx: Tx, config: Config, delivery: Delivery) -> Delivery:
    """A copy of an alert that links to its open request, or else to its occurrence."""
    site = config.settings.web.public_url
    if not (site and delivery.kind is DeliveryKind.ALERT and delivery.occurrence_id):
        return delivery
    words, link = "On the page", f"{site}/occurrences/{delivery.occurrence_id}"
    wait = tx.find(Wait, delivery.facts.get("approval_id"))
    is_open = wait and wait.state is WaitState.OPEN and wait.expires_at > tx.now
    if wait and wait.secret and is_open and delivery.target in config.settings.runtime.notify:
        if delivery.target in shared_with_reports(config):
            words = "Reports come here too, so this link needs a sign-in"
        else:
            words, link = "Read and answer it", f"{site}{ANSWER_PATH}{wait.id}?key={wait.secret}"
    return replace(delivery, body=f"{delivery.body}\n{words}: {link}", facts=delivery.facts | {"link": link})


def shared_with_reports(config: Config) -> list[str]:
    """The targets in `runtime.notify` that some schedule delivers to, however each is written."""

    def recipients(target: str) -> tuple[str, frozenset[tuple[str, str]]]:
        with suppress(WarmcronError):
            target = address_of(target, config.environment).url
        place, _, query = target.partition("?")
        options = frozenset(pair for pair in parse_qsl(query) if pair[0].lower() not in _MANNER)
        return place.rstrip("/").lower(), options

    written = {each for schedule in config.schedules.values() for each in schedule.deliver}
    reported_to = set(map(recipients, written))
    return [each for each in config.settings.runtime.notify if recipients(each) in reported_to]
