"""A sandbox's time, memory and processes, and the processes around it."""

import os
import signal

import anyio
import pytest

from tests.support.command import command_in
from tests.support.command import until as eventually
from tests.tools.bench import running, until
from warmcron.simulator.script import Say, tool_use
from warmcron.tools.sandbox.boundary import MAX_PROCESSES

pytestmark = pytest.mark.anyio

# One in the background, one that makes itself a daemon, and one that ignores SIGTERM.
LEAVE_THREE = """
    sleep 600 & echo $! > started
    (setsid sleep 600 & echo $! >> started)
    (trap '' TERM; exec setsid sleep 600) & echo $! >> started
    echo $(cat started) > pids
"""
PIDS = "workspaces/job/pids"


async def test_nothing_outlives_its_call(any_box):
    assert not (await any_box.sh(LEAVE_THREE)).is_error
    pids = await any_box.pids(PIDS)
    assert len(pids) == 3
    assert not running(*pids)


async def test_a_process_that_keeps_changing_its_id_and_its_group_ends_too(box):
    hopper = """
        import os, signal, time
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        until = time.time() + 30
        while time.time() < until:
            if os.fork():
                os._exit(0)
            os.setsid()
    """
    box.write("workspaces/job/hopper.py", hopper)
    os.mkfifo(box.workspace / "held")
    held = os.open(box.workspace / "held", os.O_RDONLY | os.O_NONBLOCK)
    assert not (await box.sh("python3 -I hopper.py > held", '{ timeout = "20s" }')).is_error
    assert os.read(held, 1) == b""  # so no process has it open for writing
    os.close(held)


@pytest.mark.parametrize("how", ["timed_out", "cancelled"])
async def test_nothing_outlives_a_call_that_is_stopped(box, how):
    (box.root / "pids").symlink_to(PIDS)
    job = box.job('{ timeout = "50m" }')
    output = await getattr(box, how)(job, "shell", command=f"{LEAVE_THREE} wait")
    assert how == "cancelled" or "timed out after 3000 s" in output.text
    assert not running(*await box.pids())


def test_nothing_outlives_a_daemon_that_is_killed(tmp_path):
    with command_in(tmp_path) as warmcron:
        warmcron.configure()
        warmcron.schedule('tools = ["shell"]\nsandbox = true')
        warmcron.script(Say(tool_use("shell", command=f"echo $TMPDIR > folder; {LEAVE_THREE} wait")))
        run, written = warmcron.start("run", "job"), tmp_path / PIDS
        pids = eventually(lambda: written.exists() and written.read_text().split())
        run.stop(signal.SIGKILL)
        eventually(lambda: not running(*map(int, pids)))
        eventually(lambda: not os.path.lexists(written.with_name("folder").read_text().strip()))


async def test_a_process_outside_can_be_neither_read_nor_signalled_nor_slowed(any_box):
    async with await anyio.open_process(
        ["sleep", "600"], user=any_box.user, start_new_session=True
    ) as outside:
        try:
            ways = {
                "environment": "open('/proc/%d/environ' % pid).read()",
                "command": "open('/proc/%d/cmdline' % pid).read()",
                "memory": "open('/proc/%d/mem' % pid)",
                "descriptors": "os.readlink('/proc/%d/fd/1' % pid)",
                "signal": "os.kill(pid, 0)",
                "group": "os.killpg(pid, 0)",
                "limit": "resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))",
                "nice": "os.setpriority(os.PRIO_PROCESS, pid, 19)",
                "pin": "os.sched_setaffinity(pid, os.sched_getaffinity(0))",
            }
            outcomes = await any_box.attempts(f"import resource; pid = {outside.pid}", **ways)
        finally:
            outside.kill()
    assert "ok" not in outcomes.values(), outcomes
    assert (await any_box.sh("kill -0 $PPID || cat /proc/$PPID/environ")).is_error  # its supervisor


async def test_listing_proc_shows_processes_and_still_no_environment_but_its_own(any_box):
    outcomes = await any_box.attempts(
        "",
        '{ read = ["/proc"] }',
        own="open('/proc/self/environ').read()",
        command=f"open('/proc/{os.getpid()}/cmdline').read()",
        environment=f"open('/proc/{os.getpid()}/environ').read()",
        files=f"open('/proc/{os.getpid()}/root{any_box.root}/config.toml').read()",
    )
    assert outcomes == {"own": "ok", "command": "ok", "environment": "EACCES", "files": "EACCES"}


async def test_it_can_signal_and_tune_its_own_processes(any_box):
    line = """
        timeout 0.05 sleep 600; echo $?
        sleep 600 & renice -n 15 -p $! > /dev/null && prlimit --pid $! --nofile=9:9 && kill $!
        wait $! 2>&-; echo $?
    """
    assert (await any_box.sh(line)).text.split() == ["124", "143"]


async def test_root_keeps_no_capability(box):
    assert "CapEff:\t0000000000000000" in (await box.sh("exec cat /proc/self/status")).text


async def test_memory_is_bounded_for_one_process_and_for_all_together(any_box):
    hog = "python3 -c 'import time; held = b\"x\" * {}_000_000; time.sleep(600)'"
    alone = await any_box.sh(hog.format(200), "{ memory_mb = 100 }")
    assert "stopped for using over 100 MB of memory" in alone.text
    together = await any_box.sh(f"{hog.format(60)} & {hog.format(60)}; wait", "{ memory_mb = 100 }")
    assert together.is_error
    assert "stopped for using over 100 MB of memory" in together.text


async def test_memory_that_is_only_reserved_does_not_count(box):
    """AddressSanitizer reserves terabytes, and each thread 8 MB."""
    outcomes = await box.attempts(
        "import mmap", "{ memory_mb = 100 }", reserve="mmap.mmap(-1, 300_000_000, mmap.MAP_PRIVATE)"
    )
    assert outcomes == {"reserve": "ok"}


async def test_processes_are_bounded(box):
    output = await box.sh(f"for n in $(seq {MAX_PROCESSES + 50}); do sleep 600 & echo $! >> pids; done; wait")
    assert f"stopped for using over {MAX_PROCESSES} processes" in output.text
    assert not running(*await box.pids(PIDS))


async def test_calls_run_side_by_side_and_cannot_see_each_others_temporary_folders(box):
    line = """
        echo $TMPDIR > folder-{0}; touch $TMPDIR/file
        until [ -s folder-{1} ]; do sleep 0.01; done; ls $(cat folder-{1}); touch done-{0}
        until [ -e done-{1} ]; do sleep 0.01; done
    """
    outputs = await box.together(
        box.job(), "shell", [{"command": line.format(*pair)} for pair in ("ab", "ba")]
    )
    assert all("Permission denied" in each.text for each in outputs)


async def test_a_fork_server_that_has_died_is_replaced(box):
    await box.sh("true")
    server = box.toolbox._launcher._fork_server._process
    server.kill()
    await until(lambda: server.returncode is not None)
    assert (await box.sh("echo again")).text == "again\n"


async def test_a_command_can_start_threads_and_processes_but_no_user_namespace(box):
    setup = """
        import ctypes, subprocess, threading
        libc, stack = ctypes.CDLL(None, use_errno=True), ctypes.create_string_buffer(1 << 20)
        def clone(flags):
            middle = ctypes.c_void_p(ctypes.addressof(stack) + (1 << 19))
            if libc.clone(libc._exit, middle, flags | signal.SIGCHLD, None) < 0:
                raise OSError(ctypes.get_errno(), "clone")
    """
    assert await box.attempts(
        setup,
        thread="threading.Thread().start()",
        program="subprocess.run(['true'], check=True)",
        process="clone(0)",
        unshare="os.unshare(os.CLONE_NEWUSER)",
        namespace="clone(os.CLONE_NEWUSER)",
    ) == {"thread": "ok", "program": "ok", "process": "ok", "unshare": "EPERM", "namespace": "EPERM"}
