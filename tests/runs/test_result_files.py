import gzip
import io
import os
import random
import socket
import tracemalloc
import zipfile
from base64 import b64encode
from contextlib import chdir
from hashlib import sha256

import pytest

from tests.support.results import objections, report, stored_files
from tests.support.world import KEY
from warmcron.daemon.housekeeping import housekeeping
from warmcron.runs.tools import secret_scan, storing
from warmcron.scheduling import control
from warmcron.simulator.script import Say, tool_use
from warmcron.store.records import FileChunk, Occurrence
from warmcron.store.result_files import CHUNK_BYTES, MAX_BYTES
from warmcron.tools.workspace import Workspace

THREE_CHUNKS = random.Random(1).randbytes(2 * CHUNK_BYTES + 5)


@pytest.fixture(autouse=True)
def folder(world):
    world.configure(
        '[runtime]\nretention = "2h"\n[defaults]\ndeliver = ["file://reports"]\nworkspace = "work"'
    )
    world.tool()
    world.schedule('tools = ["write_file"]', when='cron = "0 0 1 1 *"')
    (world.root / "work").mkdir()
    return world.root / "work"


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


def delivered(world):
    return {each.name: each.read_bytes() for each in world.root.glob("reports/*/*")}


async def test_a_file_written_in_the_same_turn_is_stored_and_outlives_the_workspace(world, folder):
    (folder / "empty.txt").touch()
    (folder / "big.bin").write_bytes(THREE_CHUNKS)
    write = tool_use("write_file", path="out/a.csv", content="a,b\n")
    paths = ["out/a.csv", "empty.txt", str(folder / "big.bin"), "empty.txt", "./out/a.csv", "big.bin"]
    world.script(Say(write, tool_use("finish", status="report", files=paths)))
    ended = await world.run()
    (folder / "big.bin").unlink()
    contents = {"a.csv": b"a,b\n", "empty.txt": b"", "big.bin": THREE_CHUNKS}
    assert stored_files(world.store, ended) == delivered(world) == contents
    assert (ended.status, ended.model_calls, ended.files[0].media_type) == ("succeeded", 1, "text/csv")
    assert ended.files[2].sha256 == sha256(THREE_CHUNKS).hexdigest()


async def test_whatever_is_not_a_plain_file_of_the_workspace_goes_back_to_the_model(world, folder):
    outside = world.root / "private.txt"
    outside.write_text("private")
    for name in ("good.txt", ".env"):
        (folder / name).write_text("text")
    (folder / "link").symlink_to(outside)
    (folder / "up").symlink_to(world.root)
    (folder / "loop").symlink_to("loop")
    (folder / "latest.txt").symlink_to("good.txt")
    (folder / "hard").hardlink_to(outside)
    os.mkfifo(folder / "fifo")
    with chdir(folder), socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    with (folder / "sparse").open("wb") as file:
        file.truncate(10**11)
    causes = {
        **dict.fromkeys(["link", "up/private.txt", "../private.txt", str(outside)], "outside the workspace"),
        **dict.fromkeys(["loop", "socket", "fifo/a", "x" * 300], "cannot be read"),
        **dict.fromkeys([".", ""], "is a folder"),
        ".env": "off limits",
        "hard": "hard link",
        "fifo": "not a regular file",
        "sparse": "too large",
        "gone": "not in the workspace",
        "a\0b": "not a path",
    }
    world.script(report(files=["good.txt", *causes]), report(files="good.txt"), report(files=["latest.txt"]))
    assert (await world.run()).status == "succeeded"
    refusals, not_a_list = objections(world)
    for cause, line in zip(causes.values(), refusals.splitlines()[:-1], strict=True):
        assert cause in line
    assert "not of type 'array'" in not_a_list
    assert (delivered(world), len(world.all(FileChunk))) == ({"latest.txt": b"text"}, 1)


@pytest.mark.parametrize("swapped", ["out", "out/a.txt"])
async def test_a_link_that_is_swapped_in_after_the_check_is_not_followed(world, folder, monkeypatch, swapped):
    for place in (folder, world.root):
        (place / "out").mkdir()
        (place / "out/a.txt").write_text(place.name)
    check = Workspace.readable

    def check_and_swap(workspace, path):
        checked = check(workspace, path)
        (folder / swapped).rename(folder / "aside")
        (folder / swapped).symlink_to(world.root / swapped)
        return checked

    monkeypatch.setattr(Workspace, "readable", check_and_swap)
    world.script(report(files=["out/a.txt"]), report())
    assert (await world.run()).files == ()
    assert "cannot be read" in objections(world)[0]


async def test_a_file_with_a_secret_never_enters_the_journal(world, folder):
    contents = {
        "plain": f"key={KEY}".encode(),
        "encoded": b64encode(f"user:{KEY}".encode()),
        "wide": KEY.encode("utf-16"),
        "gzip": gzip.compress(KEY.encode() * 9),
        "sheet": zipped({"a.xml": "clean", "b.xml": KEY * 9}),
        "across": THREE_CHUNKS[: CHUNK_BYTES - 7] + KEY.encode(),
    }
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    (folder / "clean").write_text("clean")
    world.script(report("Here.", files=[*contents, "clean"]))
    ended = await world.run()
    assert (ended.status, ended.reason, ended.model_calls) == ("partial", "invalid_result", 4)
    assert ended.result.startswith("Here.\n\nNot attached: plain holds a secret.")
    assert ended.result.count("holds a secret") == 6
    assert ([each.body for each in world.all(FileChunk)], delivered(world)) == (
        [b"clean"],
        {"clean": b"clean"},
    )


async def test_an_archive_is_attached_unless_it_is_too_large_to_check(world, folder, monkeypatch):
    monkeypatch.setattr(secret_scan, "MAX_UNPACKED_BYTES", 10_000)
    monkeypatch.setattr(secret_scan, "MAX_MEMBERS", 2)
    sound = {"a.zip": zipped({"a": "a"}), "cut.gz": gzip.compress(b"text")[:-9], "odd.zip": b"PK\3\4"}
    bombs = {"bomb.gz": gzip.compress(bytes(20_000)), "many.zip": zipped(dict.fromkeys("abc", ""))}
    for name, content in (sound | bombs).items():
        (folder / name).write_bytes(content)
    world.script(report(files=list(bombs)), report(files=list(sound)))
    await world.run()
    assert (objections(world)[0].count("too many to check"), delivered(world)) == (2, sound)


async def test_the_limits_count_a_results_files_together(world, folder):
    for name in "ab":
        with (folder / name).open("wb") as file:
            file.truncate(MAX_BYTES // 2 + 1)
    world.script(report(files=["a", "b"]), report(files=list(map(str, range(21)))), report())
    await world.run()
    size, count = objections(world)
    assert size.startswith("b is too large: the files together may have 25,000,000 bytes.")
    assert "is too long" in count


async def test_names_are_made_safe_and_distinct(world, folder):
    names = {
        "a/data.csv": "data.csv",
        "b/Data.csv": "Data-2.csv",
        ".htaccess": "_htaccess",
        "-rf": "_rf",
        'x\r\nBcc: "y".txt': "x__Bcc_ _y_.txt",
        "photo\u202egnp.exe": "photo_gnp.exe",
        "Grüße 50%.txt": "Grüße 50%.txt",
        "é" * 120 + ".txt": "é" * 50 + ".txt",
        f"{KEY}.txt": "[secret].txt",
    }
    for path in names:
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_text("text")
    world.script(report(files=list(names)))
    assert [each.name for each in (await world.run()).files] == list(names.values())
    assert set(delivered(world)) == set(names.values())


async def test_a_wrap_up_attaches_what_it_can_and_names_the_rest(world, folder):
    (folder / "a.txt").write_text("a")
    world.schedule('tools = ["work"]\nlimits.model_calls = 2')
    world.script(Say(tool_use("work")), report("So far.", files=["a.txt", "b.txt"]))
    ended = await world.run()
    assert (ended.status, ended.reason, delivered(world)) == ("partial", "model_calls", {"a.txt": b"a"})
    assert ended.result == "So far.\n\nNot attached: b.txt is not in the workspace."


@pytest.mark.parametrize("status", ["quiet", "failed"])
async def test_an_ending_that_sends_nothing_still_keeps_its_files(world, folder, status):
    (folder / "log.txt").write_text("log")
    world.script(report(status=status, files=["log.txt", "gone"]))
    ended = await world.run()
    assert (ended.status, stored_files(world.store, ended), delivered(world)) == (
        status,
        {"log.txt": b"log"},
        {},
    )
    assert "gone is not in the workspace" in ended.detail


def after_the_first_chunk(monkeypatch, work):
    """Do `work` once, in the transaction that stores a second chunk."""
    store_chunk, pending = storing._store_chunk, [work]

    def hooked(file, offset, body, tx, run):
        store_chunk(file, offset, body, tx, run)
        if offset and pending:
            pending.pop()(tx, run)

    monkeypatch.setattr(storing, "_store_chunk", hooked)


@pytest.mark.parametrize("calls", [64, 1])
async def test_a_run_that_is_interrupted_while_storing_starts_that_over_and_calls_no_model(
    world, folder, monkeypatch, calls
):
    def crash(tx, run):
        (folder / "big.bin").write_bytes(b"rewritten")
        raise RuntimeError

    (folder / "big.bin").write_bytes(THREE_CHUNKS)
    world.schedule(f"limits.model_calls = {calls}")
    world.expects_faults = True
    after_the_first_chunk(monkeypatch, crash)
    world.script(report(files=["big.bin"]))
    ended = await world.run()
    assert (len(world.events("run.interrupted")), len(world.calls), len(world.all(FileChunk))) == (1, 1, 1)
    assert (ended.status, delivered(world)) == (
        "partial" if calls == 1 else "succeeded",
        {"big.bin": b"rewritten"},
    )


async def test_a_run_that_is_cancelled_while_storing_leaves_and_sends_nothing(world, folder, monkeypatch):
    (folder / "big.bin").write_bytes(THREE_CHUNKS)
    after_the_first_chunk(
        monkeypatch, lambda tx, run: control.cancel(tx, tx.get(Occurrence, run.session.occurrence_id))
    )
    world.script(report(files=["big.bin"]))
    ended = await world.run()
    assert (ended.status, ended.files, world.all(FileChunk), delivered(world)) == ("cancelled", (), [], {})


async def test_twenty_megabytes_reach_a_folder_in_a_fraction_of_that_memory(world, folder):
    content = random.Random(2).randbytes(20 * 2**20)
    (folder / "big.bin").write_bytes(content)
    await world.run()  # loads all that is loaded late
    world.script(report(files=["big.bin"]))
    tracemalloc.start()
    try:
        await world.run()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert delivered(world) == {"big.bin": content}
    assert peak < len(content) / 2


async def test_retention_takes_files_and_data_but_not_while_they_are_on_their_way(world, folder):
    world.prices = None  # the ledger is being pruned
    world.schedule("result_schema = {}", when='cron = "0 0 1 1 *"')
    (folder / "big.bin").write_bytes(THREE_CHUNKS * 9)
    (world.root / "reports").touch()  # in the folder's way
    world.script(report("", files=["big.bin"], data=[1]))
    async with world.daemon(housekeeping):
        await world.start()
        await world.sleep("5h")
        (waiting,) = world.occurrences()
        assert (waiting.pruned, waiting.data, len(waiting.files)) == (True, [1], 1)
        (world.root / "reports").unlink()
        await world.sleep("5h")
    (pruned,) = world.occurrences()
    assert delivered(world) == {"big.bin": THREE_CHUNKS * 9}
    assert (pruned.data, pruned.files, world.all(FileChunk)) == (None, (), [])


async def test_a_wrap_up_that_could_not_write_its_file_says_that_the_one_attached_may_be_old(world, folder):
    (folder / "a.txt").write_text("Last week's.")
    world.schedule('tools = ["work", "write_file"]\nlimits.model_calls = 2')
    write = tool_use("write_file", path="a.txt", content="This week's.")
    world.script(Say(tool_use("work")), Say(write, *report("Here.", files=["a.txt"]).blocks))
    assert (await world.run()).result.endswith("an attached file may be out of date.")
