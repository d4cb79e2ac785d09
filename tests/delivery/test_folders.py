import pytest

from warmcron.delivery.outbox import Audience, post_alert

pytestmark = pytest.mark.anyio


def files(folder):
    return {path.name: path.read_bytes().decode() for path in folder.iterdir()}


@pytest.mark.parametrize("target", ["file://my reports/news", "file://{root}/my%20reports/news"])
async def test_each_result_is_a_file_that_holds_exactly_its_text(office, target):
    office.configure(target.format(root=office.root))
    await office.send("  Grüße\r\n")
    await office.send("second")
    assert files(office.root / "my reports/news") == {
        "news-2027-03-01T070000.001000Z.md": "  Grüße\r\n",
        "news-2027-03-01T070000.002000Z.md": "second",
    }


async def test_an_alert_gets_a_file_of_its_own(office):
    for text in ("one", "two"):
        await office.store.write(lambda tx, t=text: post_alert(tx, Audience(["file://out"], "news"), t))
    await office.flush()
    written = files(office.root / "out")
    assert sorted(written.values()) == ["one", "two"]
    assert all(
        name.startswith("news-2027-03-01T070000Z-") and name.endswith(".alert.txt") for name in written
    )


async def test_a_folder_that_cannot_be_written_is_tried_again(office):
    (office.root / "out").touch()
    row = await office.send("report", "file://out")
    assert (row.state, row.error) == ("pending", "the file could not be written: File exists")
    (office.root / "out").unlink()
    await office.flush(minutes=1)
    assert list(files(office.root / "out").values()) == ["report"]


async def test_a_tilde_that_names_no_user_is_part_of_the_folder_s_name(office):
    await office.send("report", "file://~no-such-user")
    assert list(files(office.root / "~no-such-user").values()) == ["report"]
