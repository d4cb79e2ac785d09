"""Delivers to email, chat and the other services of Apprise. None of them takes an idempotency key."""

import json
import re
from contextlib import nullcontext
from dataclasses import replace

from apprise import Apprise, AppriseAsset, NotifyBase, NotifyFormat, NotifyType, OverflowMode
from apprise.attachment.memory import AttachMemory

from warmcron.delivery import attachments, mail
from warmcron.delivery.failures import Failure, FailureKind
from warmcron.delivery.trail import following
from warmcron.errors import UsageError
from warmcron.store import result_files
from warmcron.store.records import Delivery, ResultFile
from warmcron.store.states import DeliveryKind
from warmcron.store.store import Store

# Chat services find @name and <!channel> even in plain text. Addresses and links are left whole.
_MENTION = re.compile(r"(?<![^\W_])(?<!/)@(?=\S)|@(?=everyone|here)|<(?=!)")
_ZERO_WIDTH_SPACE = "\u200b"

_MAIL_PACKAGE = "apprise.plugins.email"
_ATTACH = re.compile(r"[?&;]attach(ments?)?=", re.IGNORECASE)


class _Attachment(AttachMemory):
    def exists(self, retrieve_if_missing: bool = True) -> bool:
        return True  # Apprise takes an empty file for a missing one, and would send nothing


def load(url: str) -> NotifyBase:
    """Build the Apprise service for a URL. Raises UsageError if Apprise does not accept the URL."""
    asset = AppriseAsset(app_id="warmcron", app_desc="warmcron", interpret_emojis=False, http_redirects=False)
    with following():
        service = Apprise.instantiate(url, asset=asset)
    if service is None:
        raise UsageError("Apprise does not accept this URL; compare it with Apprise's page for the service")
    if _ATTACH.search(url) and not getattr(service, "attach", None):  # ntfy takes a URL there
        raise UsageError(
            "attach= would attach nothing; remove it, and have the prompt say which files to attach"
        )
    return service


def notify(delivery: Delivery, url: str, store: Store) -> Failure | None:
    """Send a delivery through Apprise, blocking the caller. Returns None on success."""
    try:
        service = load(url)
    except UsageError as error:
        return Failure(FailureKind.REFUSED, str(error))
    delivery = replace(delivery, body=_text(delivery))
    if delivery.files and not service.attachment_support:
        delivery = attachments.left_out(delivery, "this service takes no files")
    is_mail, is_result = (
        type(service).__module__.startswith(_MAIL_PACKAGE),
        delivery.kind is DeliveryKind.RESULT,
    )
    text = delivery.body if is_mail else _for_chat(delivery, service)
    is_html = is_mail and is_result and service.resolve_format(NotifyFormat.HTML) == NotifyFormat.HTML
    files = [_attachment(store, delivery, file) for file in delivery.files]
    upload_seconds = attachments.time_to_send(delivery).total_seconds()
    service.socket_connect_timeout += upload_seconds  # which also bounds the writing of a request
    service.socket_read_timeout += upload_seconds
    # The service is called directly because Apprise's dispatcher has retries and threads of its own.
    with following() as trail, mail.rendered(text) if is_html else nullcontext(text) as body:
        sent = service.notify(
            body=body,
            title=delivery.title,
            notify_type=NotifyType.INFO if is_result else NotifyType.WARNING,
            body_format=NotifyFormat.HTML if is_html else NotifyFormat.TEXT,
            attach=files or None,
        )
    return None if sent else trail.verdict()


def _text(delivery: Delivery) -> str:
    if delivery.body.strip():
        return delivery.body.strip("\n")
    data = delivery.facts.get("data")
    return "(no text)" if data is None else json.dumps(data, indent=2, ensure_ascii=False)


def _for_chat(delivery: Delivery, service: NotifyBase) -> str:
    """The text for a service other than mail, which is also set to split a long one."""
    if service.overflow_mode == OverflowMode.UPSTREAM:
        service.overflow_mode = OverflowMode.SPLIT
    text = delivery.body
    if delivery.files:  # some services pass over all but images, or all but the first, without a word
        text += f"\n\n{attachments.listed(delivery)}"
    return _MENTION.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", text)


def _attachment(store: Store, delivery: Delivery, file: ResultFile) -> _Attachment:
    content = b"".join(result_files.content(store, str(delivery.occurrence_id), file))
    return _Attachment(content, name=file.name, mimetype=file.media_type)
