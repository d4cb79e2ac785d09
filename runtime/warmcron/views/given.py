"""What an occurrence was given before the model's first call: its event, and its sources' news."""

from dataclasses import dataclass

from warmcron.store import payloads
from warmcron.store.payloads import Payload
from warmcron.store.records import Occurrence, Session
from warmcron.store.transaction import Tx
from warmcron.views import events
lazy from warmcron.runs import snapshots


@dataclass(frozen=True)
class SourceView:
    source: str
    news: str | None  # how much, as in "3 new entries"
    error: str | None


def payload_of(tx: Tx, occurrence: Occurrence) -> Payload | None:
    return payloads.load(tx, occurrence.payload) if occurrence.payload and not occurrence.pruned else None


def sources_of(tx: Tx, occurrence: Occurrence) -> list[SourceView]:
    """Each source that it read: those that failed, those with news, and then the rest."""
    logged = events.newest(
        tx, events.EventFilter(occurrence.id, names=["sources.read", "source.failed"]), None
    )
    if not logged:
        return []
    news: dict[str, str] = {
        name: each for event in logged for name, each in event.fields.get("news", {}).items()
    }
    errors: dict[str, str] = {
        name: event.fields["detail"].removeprefix(f"{name}: ")
        for event in logged
        if (name := event.fields.get("source"))
    }
    schedule = snapshots.schedule_if_readable(tx, tx.get(Session, occurrence.session_id).definition)
    named = [tx.mask(each.name) for each in schedule.sources] if schedule else []
    return [
        SourceView(name, news.get(name), errors.get(name)) for name in dict.fromkeys([*errors, *news, *named])
    ]
