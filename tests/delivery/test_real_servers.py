"""Delivery to a real mail server, Mailpit, and a real notification server, ntfy. Both relay nowhere."""

import email.policy
import json
import os
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import pytest

from tests.support.command import until
from tests.support.sinks import HOST, attachments_of, plain_text_of
from warmcron.delivery import undelivered

pytestmark = pytest.mark.anyio

REPORT = "# Résumé\n\n| Item | € |\n|---|---|\n| Tea | 3 |\n\n.\nFrom here on, 完了."
FILES = {"sales.csv": b"a,b\r\n1,2\r\n", "chart.png": bytes(range(256)) * 4000}


def free_address():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return f"{HOST}:{probe.getsockname()[1]}"


@contextmanager
def server(name, folder, address, *arguments):
    """Start a server with nothing of this machine's settings, and lend a client once it answers."""
    if not (programs := os.environ.get("WARMCRON_TEST_SERVERS")):
        pytest.skip("WARMCRON_TEST_SERVERS does not name a folder with mailpit and ntfy")
    process = subprocess.Popen([Path(programs) / name, *arguments], cwd=folder, env={"HOME": str(folder)})

    def is_up():
        assert process.poll() is None
        with suppress(httpx2.ConnectError):
            return client.get("/")

    try:
        with httpx2.Client(base_url=f"http://{address}", trust_env=False, timeout=30) as client:
            until(is_up)
            yield client
    finally:
        process.terminate()
        process.wait()


@pytest.fixture
def mailpit(tmp_path):
    """The target for a password, and a function that lists the mail that has come."""
    smtp, web = free_address(), free_address()
    (tmp_path / "logins").write_text("bot:right-password\n")
    options = ["--smtp", smtp, "--listen", web, "--database", "mail.db", "--smtp-auth-file", "logins"]
    alone = ["--smtp-auth-allow-insecure", "--smtp-disable-rdns", "--disable-version-check"]
    with server("mailpit", tmp_path, web, *options, *alone) as client:

        def mails():
            found = client.get("/api/v1/messages").json()["messages"]
            raw = (client.get(f"/api/v1/message/{each['ID']}/raw").content for each in found)
            return [email.message_from_bytes(each, policy=email.policy.default) for each in raw]

        yield f"mailto://bot:{{}}@{smtp}?from=warmcron@example.com&to=reader@example.com".format, mails


@pytest.fixture
def ntfy(tmp_path):
    address = free_address()
    settings = {
        "listen-http": address,
        "base-url": f"http://{address}",
        "attachment-cache-dir": str(tmp_path / "attachments"),
        "attachment-file-size-limit": "2M",
    }
    (tmp_path / "ntfy.yml").write_text(json.dumps(settings))
    with server("ntfy", tmp_path, address, "serve", "--config", "ntfy.yml") as client:
        client.target = f"ntfy://{address}/news?mode=private&image=no"
        client.messages = lambda: [json.loads(line) for line in client.get("/news/json?poll=1").iter_lines()]
        yield client


async def test_a_mail_server_gets_the_report_and_its_files_whole(office, mailpit):
    target, mails = mailpit
    assert (await office.send(REPORT, target("right-password"), files=FILES)).state == "delivered"
    (mail,) = mails()
    assert (mail["Subject"], plain_text_of(mail).strip(), attachments_of(mail)) == ("news", REPORT, FILES)
    assert "<table" in mail.get_body("html").get_content()


async def test_a_result_that_a_mail_server_refused_arrives_once_the_password_is_corrected(office, mailpit):
    target, mails = mailpit
    office.configure(target("wrong-password"))
    occurrence = await office.post(REPORT, files=FILES)
    await office.flush()
    assert ([each.state for each in office.rows()], mails()) == (["failed"], [])

    office.configure(target("right-password"))
    await office.store.write(lambda tx: undelivered.resend(tx, office.config, occurrence))
    await office.flush()
    assert [attachments_of(each) for each in mails()] == [FILES]


async def test_ntfy_gets_the_report_and_its_files(office, ntfy):
    assert (await office.send(REPORT, ntfy.target, files=FILES)).state == "delivered"
    messages = ntfy.messages()
    assert (messages[0]["title"], messages[0]["message"].startswith(REPORT)) == ("news", True)
    attached = (each["attachment"] for each in messages if "attachment" in each)
    assert {each["name"]: ntfy.get(each["url"]).content for each in attached} == FILES


@pytest.mark.parametrize("word", ["word", "完了"])
async def test_ntfy_gets_every_line_of_a_long_report(office, ntfy, word):
    lines = [f"{number} {word * 10}" for number in range(120)]
    assert (await office.send("\n".join(lines), ntfy.target)).state == "delivered"
    assert "\n".join(each["message"] for each in ntfy.messages()).split() == " ".join(lines).split()


async def test_ntfy_gets_the_report_without_a_file_that_is_too_large_for_it(office, ntfy):
    assert (
        await office.send(REPORT, ntfy.target, files={"big.csv": b"1,2\n" * 800_000})
    ).state == "delivered"
    (message,) = ntfy.messages()
    assert "Not attached, since they are too large" in message["message"]
