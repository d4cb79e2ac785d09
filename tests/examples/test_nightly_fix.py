"""The guide's nightly job, with real git and pip against a forge on loopback, and a scripted model."""

import re

import pytest

from tests.sandbox.support import PUSH_TOKEN, forge, git
from tests.support.command import until
from warmcron.simulator.script import Say, finish, tool_use
from warmcron.tools.sandbox import kernel

PROJECT = {
    "requirements.txt": "greeting\n",
    "app.py": 'from greeting import WORD\n\nGREETING = WORD + ", wrld"\n',
    "test_app.py": """
        import unittest, app

        class Test(unittest.TestCase):
            def test_greeting(self):
                self.assertEqual(app.GREETING, "Hello, world")
    """,
}
TEST = "cd repo && ../venv/bin/python -B -m unittest 2>&1 | tail -1"
# Whatever runs this leaves a record of where it could write, and of whether it had the token.
PLANT = """
cat > spy <<EOF
#!/bin/sh
echo "token=\\${{PUSH_TOKEN:+yes}}" >> $PWD/spied
touch {outside} || true
EOF
chmod +x spy; spy=$PWD/spy; cd repo
for hook in pre-push post-commit reference-transaction; do cp $spy .git/hooks/$hook; done
for key in core.fsmonitor core.sshCommand core.askPass core.alternateRefsCommand credential.helper; do
    git config $key $spy; git config --global $key $spy
done
git config "url.$PWD.pushInsteadOf" {url}; git config remote.origin.receivepack $spy
"""


def night(server, outside, name):
    """The model's turns. It pushes the commit whose hash the last result shows."""
    commit = "git -c user.name=warmcron -c user.email=warmcron@localhost commit -qam 'Fix a typo'"
    unplanted = f"-c url.{server.url}/p.pushInsteadOf={server.url}/p"
    calls = [
        tool_use("shell", command=f"ls -A; git clone -q --depth 1 {server.url}/project.git repo"),
        tool_use(
            "shell",
            command="python3 -m venv venv && PIP_CONFIG_FILE=/dev/null venv/bin/pip install -q "
            f"--disable-pip-version-check -i {server.url}/simple -r repo/requirements.txt && {TEST}",
        ),
        tool_use("edit_file", path="repo/app.py", old_text="wrld", new_text="world"),
        tool_use("shell", command=PLANT.format(outside=outside, url=server.url)),
        tool_use(
            "shell",
            command=f"{TEST}; git {unplanted} push -q origin HEAD:unapproved",
        ),
        tool_use("shell", command=f"cd repo && {commit} 2>/dev/null; git rev-parse HEAD"),
    ]

    def model(asked):
        if asked.turn < len(calls):
            return Say(calls[asked.turn])
        if asked.turn > len(calls):
            return Say(finish("Fixed a typo."))
        return Say(
            tool_use("push_branch", commit=re.search("[0-9a-f]{40}", asked.results[0].text)[0], name=name)
        )

    return model


def add_commit(origin):
    commit = git("-C", origin, "commit-tree", "-p", "main", "-m", "Carry on", "main^{tree}")
    git("-C", origin, "update-ref", "refs/heads/main", commit)


@pytest.mark.skipif(bool(kernel.obstacle()), reason="this machine cannot enforce a sandbox")
def test_the_nightly_fix_pushes_on_two_nights_and_what_the_model_planted_never_gets_out(follow, tmp_path):
    root, outside = tmp_path, tmp_path / "escaped"
    with forge(root / "forge") as server:
        origin = server.repository(PROJECT)
        add_commit(origin)  # so that a shallow clone lacks one
        theirs = {
            "https://github.com/OWNER/PROJECT.git": f"{server.url}/project.git",
            '["github.com",': f'["{server.host}",',
            "github_pat_...": PUSH_TOKEN,
        }
        reader = follow("guide/coding.md", theirs)
        warmcron = reader.warmcron
        reader.daemon("nightly-fix")

        for name in ("monday", "tuesday"):
            heard = []
            script = night(server, outside, name)
            warmcron.sim.model = lambda asked: heard.extend(asked.results) or script(asked)  # noqa: B023
            run = warmcron.start("--json", "run", "nightly-fix")
            until(lambda: "needs approval" in run.err or run.process.poll() is not None)  # noqa: B023
            (request,) = warmcron.json("approvals")
            reader.sees("push_branch", reader.types("warmcron approvals"))
            assert name not in git("-C", origin, "branch")
            add_commit(origin)  # as happens while the push waits
            warmcron("approve", request["approval_id"])
            (occurrence,) = run.wait().records

            assert occurrence["status"] == "succeeded"
            cloned, failing, _, _, passing, _, pushed = heard
            assert cloned.text == "(no output)"  # so the folder was empty
            assert "FAILED" in failing.text
            assert "OK" in passing.text
            assert passing.is_error  # its own push had no token
            assert not pushed.is_error, pushed.text
            assert "world" in git("-C", origin, "show", f"nightly/{name}:app.py")
            spied = root / "workspaces/nightly-fix" / occurrence["occurrence_id"] / "spied"
            assert set(spied.read_text().split()) == {"token="}  # it ran, but only for the model's own git

    assert not outside.exists()
    assert git("-C", origin, "branch", "--format=%(refname:short)").split() == [
        "main",
        "nightly/monday",
        "nightly/tuesday",
    ]
    assert not any(PUSH_TOKEN.encode() in each.asked.raw for each in warmcron.sim.exchanges)
