"""A result's data and files, at each kind of target."""

import json
import random
from base64 import b64decode
from hashlib import sha256

import pytest
from apprise.plugins.email import base
from apprise.plugins.email.smtp import AppriseSMTPController

from tests.support.sinks import Answer, SmtpSink, attachments_of, plain_text_of
from warmcron.delivery import courier
from warmcron.delivery.targets import problems_of
from warmcron.store.result_files import CHUNK_BYTES

pytestmark = pytest.mark.anyio

FILES = {
    "chart.png": random.Random(1).randbytes(CHUNK_BYTES + 1),
    "Grüße 1.csv": b"a,b\r\n1,2\n",
    "empty.txt": b"",
}
DATA = {"total": 19.99, "id": 10**20 + 1}


async def test_a_webhook_gets_the_same_data_and_files_at_each_try_across_a_restart(office, hook):
    hook.answer(503)
    await office.send('A "report".', hook.url, data=DATA, files=FILES)
    office.restart()
    await office.flush(minutes=1)
    first, second = hook.received
    assert (first.body, second.headers["Content-Type"]) == (second.body, "application/json")
    assert (second.json["text"], second.json["data"], second.files) == ('A "report".', DATA, FILES)
    facts = {
        "media_type": "image/png",
        "size": CHUNK_BYTES + 1,
        "sha256": sha256(FILES["chart.png"]).hexdigest(),
    }
    assert facts.items() <= second.json["files"][0].items()


async def test_a_folder_gets_the_text_the_data_and_a_folder_of_files(office):
    await office.send("Text.", "file://reports", data=DATA, files=FILES)
    folder, data, text = sorted((office.root / "reports").iterdir())
    assert (data.name, text.name) == (f"{folder.name}.json", f"{folder.name}.md")
    assert (text.read_text(), json.loads(data.read_text())) == ("Text.", DATA)
    assert {each.name: each.read_bytes() for each in folder.iterdir()} == FILES


async def test_a_folder_keeps_no_part_of_a_file_from_a_try_that_was_killed(office):
    (folder := office.root / "reports/news-2027-03-01T070000.001000Z").mkdir(parents=True)
    (folder / ".warmcron-b669a3e5601e38d8").write_text("Half of a fi")
    await office.send("Text.", "file://reports", files=FILES)
    assert {each.name for each in folder.iterdir()} == set(FILES)


async def test_a_link_in_the_place_of_the_folder_of_files_is_not_followed(office):
    for name in ("reports", "elsewhere"):
        (office.root / name).mkdir()
    (office.root / "reports/news-2027-03-01T070000.001000Z").symlink_to(office.root / "elsewhere")
    row = await office.send("Text.", "file://reports", files=FILES)
    assert (row.state, list((office.root / "elsewhere").iterdir())) == ("pending", [])


async def test_mail_has_the_text_as_written_its_rendering_and_the_files(office, smtp):
    text = "# Sales\n\n**Up**, see [the shop](https://example.com/a_b).\n\n| a | b |\n|---|--:|\n| x | 1 |"
    smtp.answer(451)
    await office.send(text, smtp.url, files=FILES)
    office.restart()
    await office.flush(minutes=1)
    mail = smtp.received[1]
    assert (plain_text_of(mail), attachments_of(mail)) == (text, FILES)
    html = mail.get_body("html").get_content()
    for part in (
        "<h1>Sales</h1>",
        "<strong>Up</strong>",
        'href="https://example.com/a_b"',
        'align="right">1<',
    ):
        assert part in html
    assert next(mail.iter_attachments()).get_content_type() == "image/png"


async def test_each_recipient_gets_the_files_and_no_overflow_mode_cuts_them(office, smtp):
    await office.send("word " * 10_000, f"{smtp.url},second@example.com&overflow=truncate", files=FILES)
    assert [attachments_of(each) for each in smtp.received] == [FILES, FILES]


async def test_an_apprise_that_connects_another_way_mails_no_stand_in_for_a_file(office, smtp, monkeypatch):
    await office.send("Text.", smtp.url)
    monkeypatch.setattr(base, "AppriseSMTPController", AppriseSMTPController)
    row = await office.send("Text.", smtp.url, files=FILES)
    assert (row.state, len(smtp.received), "cannot mail files" in row.error) == ("pending", 1, True)


async def test_mail_is_plain_if_its_url_says_so_and_shows_the_data_if_there_is_no_text(office, smtp):
    await office.send("", f"{smtp.url}&format=text", data=DATA)
    assert json.loads(smtp.received[0].get_content()) == DATA


async def test_a_mail_server_that_finds_the_files_too_large_still_gets_the_report(office):
    with SmtpSink(size_limit=100_000) as smtp:
        row = await office.send("Text.", smtp.url, files=FILES)
    (mail,) = smtp.received
    assert (row.state, attachments_of(mail)) == ("delivered", {})
    assert plain_text_of(mail) == (
        "Text.\n\nNot attached, since they are too large for this target: chart.png, Grüße 1.csv, empty.txt. "
        f"To get them: warmcron show {row.occurrence_id} --save FOLDER"
    )
    assert "delivery.files_refused" in [each.event for each in office.events()]


async def test_a_webhook_that_finds_the_files_too_large_still_gets_the_data(office, hook):
    hook.answer(413)
    row = await office.send("Text.", hook.url, data=DATA, files=FILES)
    sent = hook.received[1].json
    assert (row.state, sent["data"], sent["files"]) == ("delivered", DATA, [])
    assert "Not attached, since they are too large" in sent["text"]


async def test_a_service_that_takes_attachments_gets_them_and_their_names(office, hook):
    await office.send("Text.", f"json://{hook.address}", files=FILES)
    sent = hook.received[0].json
    assert {each["filename"]: b64decode(each["base64"]) for each in sent["attachments"]} == FILES
    assert "Attached: chart.png, Grüße 1.csv, empty.txt." in sent["message"]


@pytest.mark.parametrize("url", ["gotify://{}/token", "mmost://{}/token"])
async def test_a_service_that_takes_none_tells_its_reader_and_no_name_mentions_anyone(office, hook, url):
    row = await office.send("Text.", url.format(hook.address), files={"@channel.txt": b"a"})
    text = hook.received[0].json.get("message") or hook.received[0].json["text"]
    assert "Not attached, since this service takes no files: @\u200bchannel.txt." in text
    assert row.state == "delivered"


async def test_sends_in_flight_share_one_allowance_for_files_and_text_goes_past(office, hook, monkeypatch):
    monkeypatch.setattr(courier, "MAX_BYTES", 15)
    hook.answer(Answer(held=True))
    for text in ("first", "second"):
        await office.post(text, hook.url, files={"a.txt": b"0123456789"})
    async with office.serving():
        await hook.arrival(1)
        await office.post("text", hook.url)
        await hook.arrival(2)
        assert [each.state for each in office.rows()][:2] == ["sending", "pending"]
        hook.release()
        assert [each.json["text"] for each in await hook.arrival(3)] == ["first", "text", "second"]


async def test_an_attachment_in_a_url_is_refused_where_it_would_be_ignored(office, smtp):
    office.configure(
        f"{smtp.url}&attach=report.pdf", "ntfy://127.0.0.1/topic?attach=https://example.com/a.png"
    )
    (problem,) = problems_of(office.config, office.config.schedules["news"])
    assert "attach= would attach nothing" in str(problem)
    row = await office.send("Text.", f"{smtp.url}&attach=report.pdf")
    assert (row.state, smtp.received) == ("failed", [])
