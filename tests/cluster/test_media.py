"""An image through a crash and a move to PostgreSQL, in real processes."""

import signal

from tests.cluster.test_setup import ON_SQLITE
from tests.support.command import until
from tests.support.media import files_in, pdf, picture, saved
from warmcron.simulator.script import Say, finish, tool_use


def test_files_outlast_a_crash_and_a_move_and_are_named_in_the_transcript(cluster, warmcron):
    warmcron.configure('[tools.deploy]\ncommand = ["true"]\napproval = true')
    warmcron.schedule('tools = ["read_file", "deploy"]')
    files = {"chart.png": saved(picture()), "report.pdf": pdf(2)}
    (folder := warmcron.root / "workspaces/job").mkdir(parents=True)
    for name, data in files.items():
        (folder / name).write_bytes(data)
    chart, report = (tool_use("read_file", path=name) for name in files)
    warmcron.script(Say(chart), Say(report, tool_use("deploy")), Say(finish("Deployed.")))

    run = warmcron.start("run", "job", **ON_SQLITE)
    until(lambda: sum("media" in each for each in warmcron.json("logs", **ON_SQLITE)) == 2)
    run.stop(signal.SIGKILL)
    for name in files:
        (folder / name).unlink()
    warmcron("move")
    cluster.start()
    warmcron("approve", warmcron.json("approvals")[0]["approval_id"])
    (ended,) = cluster.ended(1)

    assert files_in(warmcron.sim.exchanges[-1]) == list(files.values())
    shown = warmcron("show", ended.id, "--transcript").out
    assert f"[image]\n    chart.png (image/png, {len(files['chart.png'])} bytes, at most 32 tokens)" in shown
    assert "[document]\n    report.pdf (application/pdf, 2 pages, " in shown
