"""The guide's deployment, but for the steps that need root: the user, the unit and the proxy."""

import os
import shutil
import tarfile
from urllib.parse import urlsplit

import pytest

from tests.support.command import KEY, PATIENCE
from tests.support.sinks import WebhookSink
from tests.web.support import Visitor
from warmcron.simulator.script import Say, finish, tool_use


def tidy(asked):
    return Say(finish(asked.results[0].text) if asked.turn else tool_use("delete_reports", days=365))


@pytest.mark.skipif(not shutil.which("sqlite3"), reason="sqlite3 is not on PATH")
def test_secrets_come_from_files_a_phone_approves_and_the_backup_restores(follow, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    with WebhookSink() as phone:
        theirs = {
            "/etc/warmcron": str(outside),
            "/var/backups": str(outside),
            "sudo -u warmcron sqlite3": "sqlite3",
            "sk-ant-...": KEY,
            "tgram://BOT_TOKEN/CHAT_ID": phone.url,
        }
        reader = follow("guide/deploying.md", theirs)
        warmcron, reader.sim.model = reader.warmcron, tidy
        del warmcron.environ["ANTHROPIC_API_KEY"], warmcron.environ["WARMCRON_SECRETS_DIR"]
        reader.add("reports/old.md", "Old news.")
        os.utime(old := reader.root / "reports/old.md", (0, 0))
        site = Visitor(warmcron, reader.daemon("tidy"))
        run = warmcron.start(*reader.block("run tidy", "sh").split()[1:])
        (alert,) = phone.wait_for(timeout=PATIENCE)
    reader.sees("asks to call", alert.json["text"])

    link = urlsplit(alert.json["link"])
    path, proxied = f"{link.path}?{link.query}", {"Host": link.netloc, "Origin": f"https://{link.netloc}"}
    assert "+365" in site.ask(path, headers={"Host": link.netloc}).text
    assert old.exists()
    assert site.ask(path, "POST", headers=proxied, data={"answer": "approve"}).status_code == 303
    assert (run.wait().out.strip(), old.exists()) == ("reports/old.md", False)

    reader.reports("tidy*.md")
    reader.types("VACUUM")
    with tarfile.open(outside / "warmcron.tar.gz") as archive:
        archive.extractall(restored := outside / "restored")
    (restored / ".warmcron").mkdir()
    (restored / "journal-backup.db").rename(restored / ".warmcron/journal.db")
    (ended,) = warmcron.json("--config", restored / "config.toml", "history")
    assert ended["status"] == "succeeded"
