"""Logs, and other files."""

import bz2
import gzip
import lzma
import os
import re
import shutil
import time
import tracemalloc
from compression import zstd

import pytest

from tests.sources.support import body_of, paged_through, shown, watch
from warmcron.runs.tools.outputs import PAGE_CHARS
from warmcron.sources import logs


class Log:
    def __init__(self, world):
        self.world, self.path = world, world.root / "app.log"
        self._modified = time.time() - 300
        watch(world, "file://app.log")

    def add(self, text, name="app.log"):
        """Each write gets a time of its own, as it would between real runs."""
        with (self.world.root / name).open("ab") as file:
            file.write(text if isinstance(text, bytes) else text.encode())
        self._modified += 1
        os.utime(self.world.root / name, (self._modified, self._modified))

    def move(self, new, old="app.log"):
        (self.world.root / old).rename(self.world.root / new)

    def pack(self, name):
        source = self.world.root / name
        source.with_name(f"{name}.gz").write_bytes(gzip.compress(source.read_bytes()))
        shutil.copystat(source, f"{source}.gz")
        source.unlink()

    async def news(self, status="report"):
        return body_of(await shown(self.world, status))


@pytest.fixture
def log(world):
    return Log(world)


async def test_a_log_gives_its_appended_lines_repeats_too_and_waits_for_a_line_to_end(log):
    log.add("")
    assert await log.news() is None
    log.add("one\ntwo\nthr")
    assert await log.news() == "one\ntwo"
    assert await log.news() is None
    log.add("ee\ntwo\n")
    assert await log.news() == "three\ntwo"


async def test_the_last_words_of_a_writer_that_died_in_mid_line_come_in_the_end(log):
    log.add("FATAL out of mem")
    assert await log.news() is None
    os.utime(log.path, (time.time() - 3600,) * 2)
    assert await log.news() == "FATAL out of mem"


@pytest.mark.parametrize(
    "name", ["app.log.1", "app.log-20270105", "app.1.log", "app-2027-01-05.log", "app.log.bak"]
)
@pytest.mark.parametrize("how", ["rename", "copytruncate", "compress"])
async def test_rotation_loses_no_line_and_repeats_none(log, name, how):
    log.add("old\n", "app.log.9")
    log.add("a\n")
    assert await log.news() == "a"
    log.add("b\n")
    if how == "copytruncate":
        log.add(log.path.read_text(), name)
        log.path.write_text("")
    else:
        log.move(name)
    if how == "compress":
        log.pack(name)
    log.add("c\nand more than there was before\n")
    assert await log.news() == "b\nc\nand more than there was before"
    assert await log.news() is None


async def test_several_rotations_between_runs_and_late_writes_to_a_rotated_file_are_read(log):
    log.add("a\n")
    await log.news()
    for line, name in [("b\n", "app.log.3"), ("c\n", "app.log.2"), ("d\n", "app.log.1")]:
        log.add(line)
        log.move(name)
    log.pack("app.log.3")
    log.add("")
    log.add("not of this log\n", "app-2.log")
    assert await log.news() == "b\nc\nd"
    log.add("e\n", "app.log.1")
    log.add("f\n")
    assert await log.news() == "e\nf"


@pytest.mark.parametrize(("suffix", "module"), [("bz2", bz2), ("xz", lzma), ("zst", zstd)])
async def test_the_rest_of_a_rotated_file_is_read_however_it_is_packed(log, suffix, module):
    log.add("a\n")
    await log.news()
    log.path.unlink()
    log.add(module.compress(b"a\nb\n"), f"app.log.1.{suffix}")
    log.add("c\n")
    assert await log.news() == "b\nc"


async def test_a_damaged_rotated_file_is_mentioned_and_does_not_stop_the_log(world, log):
    log.add("a\n")
    await log.news()
    log.path.unlink()
    log.add(gzip.compress(b"a\nlost\n")[:-10], "app.log.1.gz")
    log.add("b\n")
    message = await shown(world)
    assert (body_of(message), "lines may be missing" in message) == ("b", True)
    assert await log.news() is None


async def test_binary_data_that_is_spilled_into_a_log_does_not_end_its_watch(world, log):
    watch(world, '{ url = "file://app.log", match = "ERROR" }')
    log.add(b"INFO started\n" + bytes(range(256)) * 3 + b"\nERROR after it\n")
    assert await log.news() == "ERROR after it"


async def test_copies_of_a_log_that_goes_on_repeat_nothing(log):
    log.add("a\n")
    log.add("a\n", "app.log.2")
    log.add("b\n")
    await log.news()
    log.pack("app.log.2")
    os.utime(log.path.with_name("app.log.2.gz"))  # as many programs that pack their own logs do
    log.add("c\n")
    assert await log.news() == "c"


async def test_a_rotated_log_that_is_not_made_again_yet_is_no_failure_but_a_deleted_one_is(world, log):
    log.add("a\n")
    await log.news()
    log.add("b\n")
    log.move("app.log.1")
    assert [await log.news(), await log.news()] == ["b", None]
    log.add("c\n")
    assert await log.news() == "c"
    log.path.unlink()
    assert "does not exist" in await shown(world)


async def test_the_warning_of_lost_lines_waits_for_a_run_that_reports(world, log):
    log.add("a\n")
    await log.news()
    log.path.write_text("")
    assert await log.news() is None
    for status, is_warned in [("failed", True), ("report", True), ("report", False)]:
        log.add("b\n")
        assert ("truncated or replaced" in await shown(world, status)) == is_warned


async def test_show_all_includes_the_new_lines_that_a_rotation_took_away(world, log):
    watch(world, '{ url = "file://app.log", show = "all" }')
    log.add("a\n")
    await log.news()
    log.add("b\n")
    log.move("app.log.1")
    log.add("c\n")
    assert [await log.news("failed"), await log.news()] == ["b\nc"] * 2
    log.add("d\n")
    assert await log.news() == "c\nd"


async def test_half_a_line_is_read_once_its_file_is_rotated(log):
    log.add("half")
    assert await log.news() is None
    log.move("app.log.1")
    log.add("next\n")
    assert await log.news() == "half\nnext"


async def test_a_new_log_that_begins_as_the_old_did_is_new_and_a_copy_is_not(log):
    log.add("ERROR again\n")
    await log.news()
    log.move("app.log.1")
    log.add("ERROR again\n")
    assert await log.news() == "ERROR again"
    log.add(log.path.read_text(), "app.log.20270105")
    assert await log.news() is None


async def test_a_truncated_log_starts_over_with_a_warning_and_a_hole_is_no_text(world, log):
    log.add("first\nsecond\n")
    await log.news()
    log.path.write_text("")
    assert await log.news() is None
    log.add("third\n")
    assert await log.news() == "third"
    log.path.write_bytes(bytes(3000) + b"fourth\n")
    message = await shown(world)
    assert (body_of(message), "truncated or replaced" in message) == ("fourth", True)


async def test_lines_that_a_failed_run_was_shown_outlast_their_file(log):
    log.add("a\n")
    assert await log.news("failed") == "a"
    log.path.write_text("b\n")
    assert await log.news() == "a\nb"
    assert await log.news() is None


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
async def test_a_log_from_windows_is_read_in_its_encoding(log, encoding):
    first, second = "Müller owes 5 € for the café", "Grüße aus Köln, für später"
    data = f"{first}\r\n{second}\r\n".encode(encoding)
    log.add(data[:-9])
    assert await log.news() == first
    log.add(data[-9:])
    assert await log.news() == second


async def test_a_backlog_shows_its_end_can_be_paged_through_and_costs_one_run(world, log):
    log.add("".join(f"line {n} of the log\n" for n in range(6000)))
    first, rest = await paged_through(world)
    assert len(first) < PAGE_CHARS + 1000
    assert re.findall(r"line (\d+) of", rest + first) == [str(n) for n in range(6000)]
    assert f"{rest.count('line'):,} earlier lines" in first
    assert await log.news() is None


async def test_a_log_of_a_gigabyte_takes_little_memory_and_says_what_is_left_out(world):
    path = world.root / "events.txt"  # its size alone makes it a log
    with path.open("wb") as file:
        file.write(b"the start\n" * 200_000)
        file.seek(1_000_000_000)
        file.write(b"nearly the end\n" * 100_000 + b"the end\n")
    watch(world, "file://events.txt")
    tracemalloc.start()
    message = await shown(world)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000_000
    assert re.search(r"(?s)after 1,000,5\d\d,\d+ bytes of older.*\nthe end\n</source>", message)
    with path.open("a") as file:
        file.write("one more\n")
    assert body_of(await shown(world)) == "one more"


async def test_match_searches_further_back_than_is_kept_and_other_lines_are_no_news(world, log):
    watch(world, '{ url = "file://app.log", match = "^ERROR" }')
    log.add("ERROR early\n" + f"INFO no ERROR {'x' * 1000}\n" * 3000 + "ERROR late\n")
    assert await log.news() == "ERROR early\nERROR late"
    log.add("INFO more\n")
    assert await log.news() is None


async def test_a_secret_is_masked_also_where_an_endless_line_is_cut(world, log, monkeypatch):
    monkeypatch.setattr(logs, "_BLOCK", 50)
    (world.root / ".env").write_text("API_TOKEN=hunter-two-three-four-five-six-seven")
    log.add("x" * 83 + "hunter-two-three-four-five-six-seven" + "y" * 100 + "\n")
    assert re.sub(r"[xy\n]|\[.*?\]", "", await log.news()) == ""


async def test_any_other_file_gives_a_diff_and_needs_no_last_line_end(world):
    watch(world, "file://my%20status.json")
    for text, news in [
        ('{"db": "up"}', '{"db": "up"}'),
        ('{"db": "down"}', '- {"db": "up"}\n+ {"db": "down"}'),
    ]:
        (world.root / "my status.json").write_text(text)
        assert body_of(await shown(world)) == news
    assert await shown(world) is None


async def test_log_overrides_what_a_name_suggests_and_show_all_repeats_a_log(world):
    watch(world, '{ url = "file://feed.txt", log = true, show = "all" }')
    for text, news in [("a\nb", "a"), ("a\nbc", None), ("a\nbc\n", "a\nbc")]:
        (world.root / "feed.txt").write_text(text)
        assert body_of(await shown(world)) == news


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "does not exist"),
        (os.mkfifo, "not a regular file"),
        (lambda path: path.write_bytes(b"%PDF-1.7\n" + bytes(range(256)) * 9), "binary data"),
    ],
)
@pytest.mark.parametrize("name", ["app.log", "notes.txt"])
async def test_a_file_that_cannot_be_read_is_a_failure_with_its_cause(world, make, cause, name):
    watch(world, f"file://{name}")
    make(world.root / name)
    assert cause in await shown(world)


async def test_a_link_to_the_secrets_that_appears_after_the_config_was_checked_is_not_followed(world):
    (world.root / ".env").write_text("PLAIN=not to be shown")
    watch(world, "file://notes.txt", more='gate = ["ln", "-s", ".env", "notes.txt"]')
    message = await shown(world)
    assert ("off limits" in message, "not to be shown" in message) == (True, False)


async def test_a_rotation_is_followed_in_a_folder_whose_listing_was_kept(log, monkeypatch):
    monkeypatch.setattr(logs, "_STAMP_SECONDS", -1)  # as if the folder had last changed long ago
    log.add("one\n")
    log.add("another's\n", "app2.log.1")
    assert await log.news() == "one"
    log.add("two\n")
    log.move("app.log.1")
    log.add("three\n")
    assert await log.news() == "two\nthree"
