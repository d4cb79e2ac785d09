import json
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from mimetypes import guess_file_type

import anyio
import pytest

from tests.support.sinks import SmtpSink, WebhookSink
from warmcron.clock import Clock
from warmcron.config.loader import load
from warmcron.delivery.courier import Courier
from warmcron.delivery.outbox import post_result
from warmcron.store import result_files
from warmcron.store.records import Delivery, Event, Occurrence, ResultFile, new_id
from warmcron.store.states import DeliveryKind, Status
from warmcron.store.store import Store


class Office:
    """A config and a store with one schedule, `news`, on a clock that the test moves. It masks nothing."""

    def __init__(self, root):
        self.root = root
        self.now = datetime(2027, 3, 1, 7, tzinfo=UTC)
        self.timeout = timedelta(seconds=30)
        self.store = self.open_store()
        self.configure()

    def open_store(self):
        return Store(self.root / "state", Clock(now=lambda: self.now))

    def configure(self, *deliver, notify=(), extra="", **environment):
        path = self.root / "config.toml"
        path.write_text(
            f"[runtime]\nnotify = {json.dumps(notify)}\n"
            f'[schedules.news]\nevery = "1h"\nprompt = "Report."\ndeliver = {json.dumps(deliver)}\n{extra}'
        )
        self.config = load(path, environment)

    def restart(self):
        self.store.close()
        self.store = self.open_store()

    def courier(self, store=None):
        return Courier(store or self.store, lambda: self.config, self.timeout)

    async def occurrence(self, text="", data=None, files=None):
        """`files` has each file's content by its name."""
        self.now += timedelta(milliseconds=1)
        occurrence = Occurrence(
            id=new_id(), schedule_id="news", scheduled_for=self.now, status=Status.SUCCEEDED, result=text
        )
        contents = {
            ResultFile(name, guess_file_type(name)[0], len(body), sha256(body).hexdigest()): body
            for name, body in (files or {}).items()
        }
        occurrence.data, occurrence.files = data, tuple(contents)

        def add(tx):
            for file, body in contents.items():
                for at in result_files.offsets(file):
                    result_files.add_chunk(
                        tx, occurrence.id, file, at, body[at : at + result_files.CHUNK_BYTES]
                    )
            return tx.add(occurrence)

        return await self.store.write(add)

    async def post(self, text, *targets, **result):
        occurrence = await self.occurrence(text, **result)
        targets = targets or self.config.schedules["news"].deliver
        await self.store.write(lambda tx: post_result(tx, occurrence, targets))
        return occurrence

    async def flush(self, **later):
        self.now += timedelta(**later)
        await self.courier().flush("news")

    async def send(self, text, *targets, **result):
        await self.post(text, *targets, **result)
        await self.flush()
        return self.rows()[-1]

    @asynccontextmanager
    async def serving(self):
        async with anyio.create_task_group() as group:
            group.start_soon(self.courier().serve)
            yield
            group.cancel_scope.cancel()

    def rows(self, kind=DeliveryKind.RESULT):
        rows = self.store.query(lambda tx: tx.find_by(Delivery, kind=kind))
        return sorted(rows, key=lambda row: row.created_at)

    def events(self):
        return sorted(self.store.query(lambda tx: tx.where(Event)), key=lambda event: event.id)


@pytest.fixture
def office(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    office = Office(tmp_path)
    yield office
    office.store.close()


@pytest.fixture
def hook():
    with WebhookSink() as sink:
        yield sink


@pytest.fixture
def ops():
    with WebhookSink() as sink:
        yield sink


@pytest.fixture
def smtp():
    with SmtpSink() as sink:
        yield sink
