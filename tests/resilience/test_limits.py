"""Input far past a stated limit is refused in words, by a real process that has little memory and CPU."""

import gzip
import resource
import sys

import pytest

from tests.support.media import pdf, picture, saved
from tests.support.results import report
from tests.support.site import Page, Site
from warmcron.simulator.script import Say, tool_use

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can cap another process")

HUGE = 4_000_000_000
MEMORY_BYTES, CPU_SECONDS = 700_000_000, 120  # for each process; the second only ends a runaway
BOMB = gzip.compress(bytes(10_000_000)) * (HUGE // 10_000_000)


def capped(warmcron, *arguments):
    running = warmcron.start(*arguments)
    resource.prlimit(running.process.pid, resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.prlimit(running.process.pid, resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    result = running.wait()
    assert "Traceback" not in result.err, result.err[-3000:]
    return result


def huge_file(path, start):
    """All but its start is a hole, which takes no disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(start)
        file.truncate(HUGE)


def test_each_source_that_is_too_large_fails_with_its_limit_and_the_others_are_read(warmcron):
    huge_file(warmcron.root / "dump.txt", b"A line.\n" * 1000)
    (warmcron.root / "rows.txt").write_text("x\n" * 20_000_000)
    warmcron.write("workspaces/job/dump.txt", f"{'x' * 99}\n" * 20_000)
    warmcron.write("notes.txt", "All is well.")
    warmcron.configure(
        '[tools.chatty]\ncommand = ["seq", "2000000"]\ndescription = "Counts."\nread_only = true'
    )
    with Site() as site:
        site.pages["/bomb"] = Page(gzip.compress(bytes(100_000_000)), headers={"Content-Encoding": "gzip"})
        causes = {
            '{ url = "file://dump.txt", log = false }': "It is over 100,000,000 bytes.",
            '"file://rows.txt"': "It has over 2,000,000 lines",
            '{ command = ["yes"] }': "It printed over 100,000,000 bytes.",
            '{ tool = "chatty" }': "Its result is over a megabyte",
            '{ tool = "read_file", input.path = "dump.txt" }': "Its result is over a megabyte",
            f'"{site.url}/bomb"': "is over 10,000,000 bytes",
            '"file://notes.txt"': "All is well.",
        }
        warmcron.schedule(f"sources = [{', '.join(causes)}]\n{site.allowed}")
        assert capped(warmcron, "run", "job").status == 0

    paragraphs = warmcron.sim.exchanges[0].asked.first_text.split("<source>\n")[1:]
    for cause, paragraph in zip(causes.values(), paragraphs, strict=True):
        assert cause in paragraph[:1000]


def test_huge_files_are_read_in_part_or_refused_and_the_run_goes_on(warmcron):
    workspace = warmcron.root / "workspaces/job"
    huge_file(workspace / "a.png", saved(picture())[:33] + b"\x7f\xff\xff\xffjuNk")
    huge_file(workspace / "b.webp", b"RIFF\xf0\xff\xff\xefWEBPVP8 ")
    (workspace / "c.pdf").write_bytes(pdf(5000))
    (workspace / "d.gz").write_bytes(BOMB)
    warmcron.configure()
    warmcron.schedule('tools = ["read_file"]\nlimits.cost_usd = 5')
    reads = Say(*(tool_use("read_file", path=name) for name in ("a.png", "b.webp", "c.pdf")))
    warmcron.script(
        reads, report(files=["a.png", "d.gz"]), report(files=list(map(str, range(200)))), report()
    )

    assert capped(warmcron, "run", "job").status == 0

    results = [each.text for exchange in warmcron.sim.exchanges for each in exchange.asked.results]
    png, webp, pages, attached, many = results
    assert "cannot be shown" in png
    assert "cannot be shown" in webp
    assert "is a PDF of 5,000 pages. This is pages 1 to 20" in pages
    assert "a.png is too large: the files together may have 25,000,000 bytes." in attached
    assert "d.gz unpacks to over 250,000,000 bytes" in attached
    assert "too long, and the limit is 20" in many


def test_check_refuses_sources_and_inputs_that_fill_a_whole_file(warmcron):
    warmcron.configure()
    warmcron.schedule(f"sources = {[f'file://{number}' for number in range(100_000)]}", "reader")
    warmcron.schedule(f"inputs.text = '{'x' * 7_000_000}'\nfor_each = {list(map(str, range(5000)))}", "wordy")

    result = capped(warmcron, "check")

    assert result.status == 2
    said = " ".join(result.err.split())
    for limit in ("the limit is 500", "the limit is 32,000"):
        assert limit in said
