"""What the terminal says of a broken file and of a full disk."""

import resource
import shutil
import subprocess

import pytest

from tests.support.command import PROGRAM, until

pytestmark = pytest.mark.usefixtures("existing_journal")


def words(text):
    return " ".join(text.split())


def test_one_broken_file_leaves_the_others_running_and_fails_the_check(warmcron):
    warmcron.schedule(name="good")
    warmcron.schedule("delivr = []", name="bad")
    assert "warmcron check" in warmcron("run", "good").err
    assert "delivr" in warmcron("run", "bad", status=2).err
    assert "delivr" in warmcron("check", status=2).err
    assert warmcron("next", "good").out
    daemon = warmcron.daemon()
    until(lambda: daemon.events("schedule.broken"))
    (shown,) = warmcron.json("status")
    assert {each["schedule_id"]: each["state"] for each in shown["schedules"]} == {
        "bad": "broken",
        "good": "active",
    }
    assert "A mistake keeps bad from running" in words(warmcron("status").out)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux limits another process")
def test_status_says_when_the_daemon_cannot_write(warmcron):
    warmcron.schedule(when='every = "1s"')
    daemon = warmcron.daemon()
    until(lambda: daemon.events("occurrence.queued"))
    before = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (1, before[1]))
    until(lambda: "cannot write to the journal" in words(warmcron("status").out))
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, before)
    until(lambda: "cannot write" not in words(warmcron("status").out))


def test_status_says_when_the_disk_is_full(warmcron):
    private = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"], check=False).returncode:
        pytest.skip("this user cannot have a mount of their own")
    warmcron.schedule()
    shutil.move(warmcron.root / ".warmcron", warmcron.root / "saved")
    fill = "mkdir .warmcron && mount -t tmpfs -o size=2m disk .warmcron && cp saved/* .warmcron"
    script = f'{fill} && {{ cat /dev/zero > .warmcron/filler; "$@" status; }}'
    done = subprocess.run(
        [*private, "sh", "-c", script, "sh", *PROGRAM],
        cwd=warmcron.root,
        env=warmcron.environ,
        capture_output=True,
        text=True,
        check=False,
    )
    assert "is full, so nothing can run" in words(done.stdout + done.stderr)
