"""Delivers to email, chat and the other services of Apprise. None of them takes an idempotency key."""

import re

from apprise import Apprise, AppriseAsset, NotifyBase, NotifyFormat, NotifyType, OverflowMode

from warmcron.delivery.failures import Failure, FailureKind
from warmcron.delivery.trail import following
from warmcron.errors import UsageError
from warmcron.store.records import Delivery
from warmcron.store.states import DeliveryKind

# Chat services find @name and <!channel> even in plain text. Addresses and links are left whole.
_MENTION = re.compile(r"(?<![^\W_])(?<!/)@(?=\S)|@(?=everyone|here)|<(?=!)")
_ZERO_WIDTH_SPACE = "\u200b"

_MAIL_PACKAGE = "apprise.plugins.email"


def load(url: str) -> NotifyBase:
    """Build the Apprise service for a URL. Raises UsageError if Apprise does not accept the URL."""
    asset = AppriseAsset(app_id="warmcron", app_desc="warmcron", interpret_emojis=False, http_redirects=False)
    with following():
        service = Apprise.instantiate(url, asset=asset)
    if service is None:
        raise UsageError("Apprise does not accept this URL; compare it with Apprise's page for the service")
    return service


def notify(delivery: Delivery, url: str) -> Failure | None:
    """Send a delivery through Apprise, blocking the caller. Returns None on success."""
    try:
        service = load(url)
    except UsageError as error:
        return Failure(FailureKind.REFUSED, str(error))
    text = delivery.body.strip("\n") if delivery.body.strip() else "(no text)"
    if not type(service).__module__.startswith(_MAIL_PACKAGE):
        text = _MENTION.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", text)
        if service.overflow_mode == OverflowMode.UPSTREAM:
            service.overflow_mode = OverflowMode.SPLIT
    # The service is called directly because Apprise's dispatcher has retries and threads of its own.
    with following() as trail:
        sent = service.notify(
            body=text,
            title=delivery.title,
            notify_type=NotifyType.INFO if delivery.kind is DeliveryKind.RESULT else NotifyType.WARNING,
            body_format=NotifyFormat.TEXT,
        )
    return None if sent else trail.verdict()
