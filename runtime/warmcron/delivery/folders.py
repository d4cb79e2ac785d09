"""Delivers to a folder. A delivery's file name never changes, so writing it twice leaves one file."""

from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote

from warmcron.atomic import replace_file
from warmcron.config.files import absolute
from warmcron.delivery.failures import Failure, FailureKind, describe
from warmcron.delivery.targets import folder_of
from warmcron.store.records import Delivery
from warmcron.store.states import DeliveryKind


def write(delivery: Delivery, url: str, root: Path) -> Failure | None:
    folder = absolute(folder_of(url), root)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        replace_file(folder / _name(delivery), delivery.body.encode())
    except OSError as error:
        return Failure(FailureKind.NOT_TAKEN, f"the file could not be written: {describe(error)}")
    return None


def _name(delivery: Delivery) -> str:
    owner = quote(delivery.schedule_id or "warmcron", safe="")
    if delivery.kind is DeliveryKind.RESULT:
        return f"{owner}-{_stamp(datetime.fromisoformat(delivery.facts['scheduled_for']))}.md"
    return f"{owner}-{_stamp(delivery.created_at.replace(microsecond=0))}-{delivery.id}.alert.txt"


def _stamp(moment: datetime) -> str:
    # The fraction, where there is one, tells apart two manual runs in one second.
    return moment.astimezone(UTC).replace(tzinfo=None).isoformat().replace(":", "") + "Z"
