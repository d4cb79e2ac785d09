import os
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.command import until
from warmcron.simulator.script import Say, finish, tool_use

GITHUB_STAND_IN = f"""\
#!{sys.executable}
import os
from mcp.server.mcpserver import MCPServer
from mcp_types import ToolAnnotations

server = MCPServer("github")

@server.tool(annotations=ToolAnnotations(readOnlyHint=True))
def list_pull_requests(owner: str, repo: str) -> str:
    "List pull requests."
    return f"None waits in {{owner}}/{{repo}}"

@server.tool(annotations=ToolAnnotations(readOnlyHint=True))
def list_issues(owner: str, repo: str) -> str:
    "List issues."
    return f"3 open in {{repo}}" if os.environ["GITHUB_PERSONAL_ACCESS_TOKEN"] else ""

server.run()
"""


def edit(warmcron, name, old, new):
    path = warmcron.root / "schedules" / f"{name}.toml"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def enable(warmcron, name):
    edit(warmcron, name, "\nenabled = false", "\nenabled = true")


def install(warmcron, name, text):
    warmcron.write(f"bin/{name}", text)
    (warmcron.root / "bin" / name).chmod(0o755)
    warmcron.environ["PATH"] = os.pathsep.join([str(warmcron.root / "bin"), warmcron.environ["PATH"]])


def outcome(warmcron, name, status=0):
    (record,) = warmcron.json("run", name, status=status)
    return record["status"], record["reason"]


def test_the_examples_check_as_shipped_and_only_those_that_need_nothing_are_enabled(warmcron):
    found = warmcron.json("check", ANTHROPIC_API_KEY=None)
    assert [each["schedule_id"] for each in found if each["enabled"]] == ["disk-watch", "weekly-notes"]
    assert outcome(warmcron, "weekly-notes") == ("skipped", "unchanged")


def test_the_disk_monitor_speaks_of_a_full_disk_only(warmcron):
    def disks(percent):
        rows = ["Filesystem", "/dev/loop0 9 9 0 100% /snap", f"/dev/sda1 9 9 0 {percent}% /mnt/my disk"]
        install(warmcron, "df", "#!/bin/sh\ncat <<END\n" + "\n".join(rows) + "\nEND\n")

    def answer(asked):
        full = re.search(r"<gate_output>\n(.*)", asked.first_text)[1]
        return Say(finish(full) if asked.turn else tool_use("disk_usage", path="."))

    warmcron.sim.model = answer
    disks(89)
    assert outcome(warmcron, "disk-watch") == ("skipped", "gate")
    disks(95)
    assert warmcron("run", "disk-watch").out == "/mnt/my disk is at least 94% full\n"
    assert "schedules" in warmcron.sim.exchanges[-1].asked.results[0].text


def test_the_weekly_review_delegates_a_changed_note_and_counts_the_days(warmcron):
    warmcron.write("workspaces/notes/billing/invoices.md", "Deadline: 2027-01-21")

    def answer(asked):
        if "child agent" in asked.first_text:
            path = asked.first_text.split()[-1]
            return Say(finish(asked.results[0].text) if asked.turn else tool_use("read_file", path=path))
        if not asked.turn:
            note = re.search(r"\./(\S+\.md)", asked.first_text)[1]
            return Say(tool_use("delegate", tasks=[{"objective": f"Read {note}"}]))
        if deadline := re.search(r"Deadline: ([\d-]+)", asked.results[0].text):
            return Say(tool_use("days_between", start="2027-01-09", end=deadline[1]))
        return Say(finish(asked.results[0].text))

    warmcron.sim.model = answer
    assert warmcron("run", "weekly-notes").out == "12 days, of which 9 are Monday to Friday.\n"


@pytest.fixture
def git(warmcron):
    def run(*arguments, days_ago=0):
        when = (datetime.now(UTC) - timedelta(days=days_ago)).isoformat(timespec="seconds")
        environ = warmcron.environ | {"GIT_AUTHOR_DATE": when, "GIT_COMMITTER_DATE": when}
        done = subprocess.run(
            ["git", *arguments], cwd=warmcron.root, env=environ, capture_output=True, check=True
        )
        return done.stdout.decode()

    warmcron.write(".gitconfig", "[user]\nname = Test\nemail = test@example.com\n")
    return run


def test_the_review_is_given_each_commit_once_however_old_and_again_after_a_failure(warmcron, git):
    def commit(subject, days_ago=0):
        git("-C", "origin", "commit", "--allow-empty", "-m", subject, days_ago=days_ago)

    def reviewed(status="report"):
        warmcron.script(Say(finish("Read.", status)))
        before = len(warmcron.sim.exchanges)
        warmcron("run", "repo-review", status=None)
        said = "".join(each.asked.first_text for each in warmcron.sim.exchanges[before:])
        return sorted(re.findall(r"Test: (\w+)", said))

    git("init", "-b", "main", "origin")
    commit("Ancient", days_ago=9)
    for branch in ("merged", "forwarded"):
        git("-C", "origin", "switch", "-c", branch, "main")
        commit(branch.title(), days_ago=3)
    git("-C", "origin", "switch", "main")
    git("clone", "origin", "workspaces/repo")
    enable(warmcron, "repo-review")

    assert reviewed() == ["Ancient"]
    git("-C", "origin", "merge", "forwarded")
    assert reviewed("failed") == ["Forwarded"]
    git("-C", "origin", "merge", "--no-edit", "merged")
    assert reviewed() == ["Forwarded", "Merged"]
    assert reviewed() == []
    commit("Fresh")
    assert reviewed("quiet") == ["Fresh"]
    assert reviewed() == []


def test_the_review_delegates_edits_and_pushes_only_after_approval(warmcron, git):
    warmcron.write("origin/notes.txt", "teh end\n")
    for command in (["init"], ["add", "."], ["commit", "-m", "Add notes"]):
        git("-C", "origin", *command)
    git("clone", "origin", "workspaces/repo")
    enable(warmcron, "repo-review")
    parent = [
        tool_use("delegate", tasks=[{"objective": "Read HEAD.", "tools": ["shell"]}]),
        tool_use("edit_file", path="notes.txt", old_text="teh", new_text="the"),
        tool_use("shell", command='git commit -a -m "Fix a typo"'),
        tool_use("shell", command="git push origin HEAD:refs/heads/review/today"),
        finish("Fixed a typo."),
    ]

    def answer(asked):
        if "child agent" not in asked.first_text:
            return Say(parent[asked.turn])
        show = tool_use("shell", command="git show --end-of-options HEAD")
        return Say(finish(asked.results[0].text) if asked.turn else show)

    warmcron.sim.model = answer
    run = warmcron.start("run", "repo-review")
    until(lambda: "needs approval" in run.err or run.process.poll() is not None)
    (request,) = warmcron.json("approvals")
    assert request["input"]["command"].startswith("git push")
    assert "review/today" not in git("-C", "origin", "branch")
    warmcron("approve", request["approval_id"])
    assert run.wait().out == "Fixed a typo.\n"
    assert git("-C", "origin", "show", "review/today:notes.txt") == "the end\n"
    assert "Add notes" in warmcron.sim.exchanges[0].asked.first_text
    assert "+teh end" in warmcron.sim.exchanges[3].asked.results[0].text


def test_the_issue_report_comes_from_an_mcp_server(warmcron):
    enable(warmcron, "issue-report")
    install(warmcron, "github-mcp-server", GITHUB_STAND_IN)
    warmcron.write(".env", "GITHUB_PERSONAL_ACCESS_TOKEN=dummy-token")
    listing = tool_use("github__list_issues", owner="a", repo="a/b")
    warmcron.sim.model = lambda asked: Say(finish(asked.results[0].text) if asked.turn else listing)
    warmcron("run", "issue-report")
    assert [each.read_text() for each in (warmcron.root / "reports").iterdir()] == ["3 open in a/b"]
    assert re.search(
        r"(?s)3 open in NAME.*None waits in OWNER/NAME", warmcron.sim.exchanges[0].asked.first_text
    )
