"""What a delivery's files mean for any target: the time that they need, and the words for those it lacks."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import timedelta

from warmcron.store.records import Delivery, ResultFile

Content = Callable[[ResultFile], Iterator[bytes]]  # yields a file's chunks, and blocks

_BYTES_A_SECOND = 100_000  # a slow uplink, with room for Base64


def time_to_send(delivery: Delivery) -> timedelta:
    return timedelta(seconds=delivery.file_bytes // _BYTES_A_SECOND)


def left_out(delivery: Delivery, cause: str) -> Delivery:
    """The delivery without its files, and with a last paragraph that says where they are."""
    note = f"Not attached, since {cause}: {_names(delivery)}. To get them: {_command(delivery)}"
    body = "\n\n".join(filter(None, (delivery.body, note)))
    return replace(delivery, body=body, facts=delivery.facts | {"files": []}, file_bytes=0)


def listed(delivery: Delivery) -> str:
    return f"Attached: {_names(delivery)}. If one is missing here: {_command(delivery)}"


def _names(delivery: Delivery) -> str:
    return ", ".join(each.name for each in delivery.files)


def _command(delivery: Delivery) -> str:
    return f"warmcron show {delivery.occurrence_id} --save FOLDER"
