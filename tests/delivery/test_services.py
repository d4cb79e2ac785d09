import pytest

from tests.support.sinks import Answer, closed_port, mail_url

pytestmark = pytest.mark.anyio


async def test_a_report_arrives_by_mail_whole_and_as_plain_text(office, smtp):
    text = "Bcc: other@example.com\n\n<b>Grüße</b> @all :smile: \\n\n.\n" + "word " * 20_000 + "end"
    row = await office.send(text, smtp.url)
    (mail,) = smtp.received
    assert (mail["Subject"], mail["Bcc"], mail.get_content_type()) == ("news", None, "multipart/alternative")
    assert (mail.get_body("plain").get_content().splitlines(), row.state) == (text.splitlines(), "delivered")


@pytest.mark.parametrize(
    ("code", "first", "last"), [(451, "pending", "delivered"), (550, "failed", "failed")]
)
async def test_mail_is_retried_only_after_a_passing_refusal(office, smtp, code, first, last):
    smtp.answer(code)
    row = await office.send("report", smtp.url)
    office.restart()
    await office.flush(minutes=1)
    assert (row.state, office.rows()[0].state) == (first, last)
    assert str(code) in row.error


async def test_mail_that_is_not_acknowledged_is_unknown_and_is_not_sent_again(office, smtp, ops):
    office.configure(f"{smtp.url}&cto=1", notify=[ops.url])
    smtp.answer(Answer(held=True))
    row = await office.send("report")
    await office.flush(hours=1)
    assert (row.state, len(smtp.received)) == ("unknown", 1)
    assert "may not have reached mailto://…" in ops.received[0].json["text"]


async def test_mail_that_one_recipient_has_is_not_sent_again(office, smtp):
    smtp.answer(250, 451)
    assert (await office.send("report", f"{smtp.url},second@example.com")).state == "unknown"


@pytest.mark.parametrize("url", [mail_url, "json://{}".format])
async def test_a_service_that_is_down_is_tried_again(office, url):
    with closed_port() as address:
        row = await office.send("report", url(address))
    assert (row.state, row.error) == ("pending", "the connection could not be opened: Connection refused")


@pytest.mark.parametrize(
    ("answer", "state"),
    [
        (200, "delivered"),
        (429, "pending"),
        (502, "pending"),
        (404, "failed"),
        (Answer(307, {"Location": "/elsewhere"}), "failed"),
        (504, "unknown"),
        (Answer(held=True), "unknown"),
    ],
)
async def test_a_services_answer_decides_what_happens_next(office, hook, answer, state):
    hook.answer(answer)
    row = await office.send("report", f"json://{hook.address}?rto=1")
    assert (row.state, len(hook.received)) == (state, 1)


async def test_a_report_mentions_nobody_in_a_chat(office, hook):
    links = "a@example.com https://example.com/@a"
    await office.send(f"@channel _@bob <!here> <@123> x@everyone {links}", f"mmost://{hook.address}/token")
    text = hook.received[0].json["text"]
    assert not any(each in text for each in ("@channel", "@bob", "<!here", "<@123", "@everyone"))
    assert links in text


async def test_a_long_report_is_split_and_not_cut(office, hook):
    words = [f"word{number}" for number in range(1000)]
    await office.send(" ".join(words), f"mmost://{hook.address}/token")
    assert len(hook.received) > 1
    assert [w for each in hook.received for w in each.json["text"].split() if w.startswith("word")] == words


async def test_a_report_that_arrived_in_part_is_unknown(office, hook):
    hook.answer(200, 503)
    assert (await office.send("word " * 1000, f"mmost://{hook.address}/token")).state == "unknown"
