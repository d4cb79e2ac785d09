"""Delivers to email, chat and the other services of Apprise. None of them takes an idempotency key."""

import json
import re
from dataclasses import replace
from io import BytesIO
from typing import Any

from apprise import Apprise, AppriseAsset, NotifyBase, NotifyFormat, NotifyType, OverflowMode
from apprise.attachment.memory import AttachMemory
from apprise.plugins.email.base import NotifyEmail, PGPMode

from warmcron.delivery import attachments
from warmcron.delivery.attachments import Content
from warmcron.delivery.failures import Failure, FailureKind
from warmcron.delivery.mail import Mail, UnsupportedApprise, check_stand_ins
from warmcron.delivery.send_log import capturing
from warmcron.errors import UsageError
from warmcron.store.records import Delivery
from warmcron.store.states import DeliveryKind

# Chat services find @name and <!channel> even in plain text. Addresses and links are left whole.
_MENTION = re.compile(r"(?<![^\W_])(?<!/)@(?=\S)|@(?=everyone|here)|<(?=!)")
_ZERO_WIDTH_SPACE = "\u200b"

_ATTACH = re.compile(r"[?&;]attach(ments?)?=", re.IGNORECASE)
_OVERFLOW = re.compile(r"[?&;]overflow=(truncate|attach)", re.IGNORECASE)


class _Attachment(AttachMemory):
    def exists(self, retrieve_if_missing: bool = True) -> bool:
        return True  # Apprise takes an empty file for a missing one, and would send nothing

    def open(self, *args: Any, **kwargs: Any) -> BytesIO:
        check_stand_ins()
        return super().open(*args, **kwargs)


def load(url: str) -> NotifyBase:
    """Build the Apprise service for a URL. Raises UsageError if Apprise does not accept the URL."""
    asset = AppriseAsset(app_id="warmcron", app_desc="warmcron", interpret_emojis=False, http_redirects=False)
    with capturing():
        service = Apprise.instantiate(url, asset=asset)
    if service is None:
        raise UsageError("Apprise does not accept this URL; compare it with Apprise's page for the service")
    if _ATTACH.search(url) and not getattr(service, "attach", None):  # ntfy takes a URL there
        raise UsageError(
            "attach= would attach nothing; remove it, and have the prompt say which files to attach"
        )
    if not _OVERFLOW.search(url):  # by default, ntfy would turn a long report into a file that expires
        service.overflow_mode = OverflowMode.SPLIT
    return service


def notify(delivery: Delivery, url: str, content: Content) -> Failure | None:
    """Send a delivery through Apprise, blocking the caller. Returns None on success."""
    try:
        service = load(url)
    except UsageError as error:
        return Failure(FailureKind.REFUSED, str(error))
    delivery = replace(delivery, body=_text(delivery))
    if delivery.files and not service.attachment_support:
        delivery = attachments.left_out(delivery, "this service takes no files")
    upload_seconds = attachments.time_to_send(delivery).total_seconds()
    service.socket_connect_timeout += upload_seconds  # which also bounds the writing of a request
    service.socket_read_timeout += upload_seconds
    mail = Mail(delivery.body, content)
    try:
        with mail.sending():  # some other services are built on mail
            if type(service) is NotifyEmail:
                return _send_mail(service, delivery, mail)
            return _send_message(service, delivery, content)
    except UnsupportedApprise:
        return Failure(
            FailureKind.NOT_TAKEN,
            "this Apprise cannot mail files; install the version that warmcron requires",
        )


def _send_mail(service: NotifyEmail, delivery: Delivery, mail: Mail) -> Failure | None:
    is_sealed = service.pgp_mode != PGPMode.NONE  # a signature must cover the files themselves
    # Any other mode would cut the HTML in two, or attach only the first file.
    service.overflow_mode = OverflowMode.UPSTREAM
    bodies = [b"".join(mail.content(each)) if is_sealed else mail.stand_in(each) for each in delivery.files]
    if (
        delivery.kind is DeliveryKind.RESULT
        and service.resolve_format(NotifyFormat.HTML) == NotifyFormat.HTML
    ):
        return _send(service, replace(delivery, body=mail.html()), bodies, NotifyFormat.HTML)
    return _send(service, delivery, bodies, NotifyFormat.TEXT)


def _send_message(service: NotifyBase, delivery: Delivery, content: Content) -> Failure | None:
    text = delivery.body
    if delivery.files:  # some services pass over all but images, or all but the first, without a word
        text += f"\n\n{attachments.listed(delivery)}"
    delivery = replace(delivery, body=_MENTION.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", text))
    return _send(service, delivery, [b"".join(content(each)) for each in delivery.files], NotifyFormat.TEXT)


def _send(service: NotifyBase, delivery: Delivery, bodies: list[bytes], form: NotifyFormat) -> Failure | None:
    files = zip(delivery.files, bodies, strict=True)
    # The service is called directly because Apprise's dispatcher has retries and threads of its own.
    with capturing() as log:
        sent = service.notify(
            body=delivery.body,
            title=delivery.title,
            notify_type=NotifyType.INFO if delivery.kind is DeliveryKind.RESULT else NotifyType.WARNING,
            body_format=form,
            attach=[_Attachment(body, name=file.name, mimetype=file.media_type) for file, body in files]
            or None,
        )
    return None if sent else log.verdict()


def _text(delivery: Delivery) -> str:
    if delivery.body.strip():
        return delivery.body.strip("\n")
    data = delivery.facts.get("data")
    return "(no text)" if data is None else json.dumps(data, indent=2, ensure_ascii=False)
