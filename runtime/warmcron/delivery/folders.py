"""Delivers to a folder. A delivery's file names never change, so writing it twice leaves one copy."""

import json
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote

from warmcron.atomic import DRAFT_PREFIX, replace_file
from warmcron.config.files import absolute
from warmcron.delivery.attachments import Content
from warmcron.delivery.failures import Failure, FailureKind, describe
from warmcron.delivery.targets import folder_of
from warmcron.store.records import Delivery
from warmcron.store.states import DeliveryKind


def write(delivery: Delivery, url: str, root: Path, content: Content) -> Failure | None:
    """Write a delivery's files and data, and last its text, so that whoever sees the text finds the rest."""
    folder = absolute(folder_of(url), root)
    report = folder / _name(delivery)
    attached = report.with_suffix("")
    if delivery.files and attached.is_symlink():  # the folder may lie in a workspace
        return Failure(FailureKind.NOT_TAKEN, f"{attached.name} is a link, which is not followed")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for draft in attached.glob(f"{DRAFT_PREFIX}*") if delivery.files else ():
            draft.unlink(missing_ok=True)  # of a try that was killed
        for file in delivery.files:
            attached.mkdir(exist_ok=True)
            replace_file(attached / file.name, content(file))
        if (data := delivery.facts.get("data")) is not None:
            replace_file(report.with_suffix(".json"), f"{json.dumps(data, indent=2)}\n".encode())
        replace_file(report, delivery.body.encode())
    except OSError as error:
        return Failure(FailureKind.NOT_TAKEN, f"the file could not be written: {describe(error)}")
    return None


def _name(delivery: Delivery) -> str:
    owner = quote(delivery.schedule_id or "warmcron", safe="")
    if delivery.kind is DeliveryKind.RESULT:
        # A rerun has the same due time, and must not replace the first result.
        rerun = f"-{delivery.occurrence_id}" if "repeats" in delivery.facts else ""
        return f"{owner}-{_stamp(datetime.fromisoformat(delivery.facts['scheduled_for']))}{rerun}.md"
    return f"{owner}-{_stamp(delivery.created_at.replace(microsecond=0))}-{delivery.id}.alert.txt"


def _stamp(moment: datetime) -> str:
    # The fraction, where there is one, tells apart two manual runs in one second.
    return moment.astimezone(UTC).replace(tzinfo=None).isoformat().replace(":", "") + "Z"
