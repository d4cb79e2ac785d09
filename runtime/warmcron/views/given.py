"""What an occurrence was given before the model's first call: its event, and its sources' news."""

from dataclasses import dataclass
from typing import Any

from warmcron.store import payloads
from warmcron.store.payloads import Payload
from warmcron.store.records import Occurrence
from warmcron.store.transaction import Tx
from warmcron.views import events


@dataclass(frozen=True)
class SourceView:
    source: str
    news: str | None  # how much, as in "3 new entries"
    error: str | None


def payload_of(tx: Tx, occurrence: Occurrence) -> Payload | None:
    return payloads.load(tx, occurrence.payload) if occurrence.payload and not occurrence.pruned else None


def sources_of(tx: Tx, occurrence_id: str) -> tuple[list[SourceView], int]:
    """The sources that failed, those with news and some with none, and how many more had none."""
    read: dict[str, Any] = {"sources": 0, "news": {}, "unchanged": []}
    errors: dict[str, str] = {}
    wanted = events.EventFilter(occurrence_id, names=["sources.read", "source.failed"])
    for event in events.newest(tx, wanted, None):
        if name := event.fields.get("source"):
            errors[name] = event.fields["detail"].removeprefix(f"{name}: ")
        else:
            read |= event.fields
    names = dict.fromkeys([*errors, *read["news"], *read["unchanged"]])
    listed = [SourceView(name, read["news"].get(name), errors.get(name)) for name in names]
    return listed, max(read["sources"] - len(listed), 0)
