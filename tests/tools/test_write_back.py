"""What the model was shown in place of a file's bytes never reaches a file or a tool."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warmcron.config.masking import Masker
from warmcron.errors import WarmcronError
from warmcron.simulator.script import Say, finish, tool_use
from warmcron.tools.checks import input_problem
from warmcron.tools.files.reading import read_file
from warmcron.tools.files.writing import edit_file, write_file
from warmcron.tools.tool import Tool
from warmcron.tools.workspace import Workspace

KEY = "-----BEGIN KEY-----\nMIIEvQIBADANBgkqhkiG9w0B\n-----END KEY-----"
SECRETS = ["postgres", "hunter2-hunter2", KEY]
COMPOSE = b"services:\n  db:\n    image: postgres:16\n"


class File:
    """One file, as a model sees and changes it."""

    def __init__(self, folder, data):
        self.workspace, self.path = Workspace(folder.resolve()), folder / "it"
        self.path.write_bytes(data)

    def seen(self):
        text = Masker(SECRETS)(read_file(self.workspace, "it").text)
        return (text.partition("\n")[2] if text.startswith("[warmcron") else text).replace("\r\n", "\n")

    def write(self, content, **more):
        write_file(self.workspace, SECRETS, "it", content, **more)
        return self.path.read_bytes()

    def edit(self, old, new):
        edit_file(self.workspace, SECRETS, "it", old, new)
        return self.path.read_bytes()


@pytest.fixture
def compose(world):
    world.configure()
    world.schedule('tools = ["read_file", "write_file", "edit_file", "remember"]')
    (world.root / ".env").write_text("DB_PASSWORD=postgres\n")
    path = world.root / "workspaces/job/compose.yml"
    path.parent.mkdir(parents=True)
    path.write_bytes(COMPOSE)
    return path


async def test_a_run_that_writes_back_what_it_read_keeps_the_masked_value(world, compose):
    def model(asked):
        if asked.turn == 0:
            return Say(tool_use("read_file", path="compose.yml"))
        if asked.turn == 1:
            return Say(tool_use("write_file", path="compose.yml", content=asked.results[0].text + "# new\n"))
        return Say(finish("The image is [secret]:16."))

    world.sim.model = model
    occurrence = await world.run()

    assert "image: [secret]:16" in world.calls[1].asked.results[0].text
    assert compose.read_bytes() == COMPOSE + b"# new\n"
    assert (occurrence.status, occurrence.result) == ("succeeded", "The image is [secret]:16.")


async def test_a_run_is_refused_a_stray_mask_and_the_way_forward_works(world, compose):
    world.script(
        Say(
            tool_use("write_file", path="compose.yml", content="services:\n  db:\n    image: [secret]:17\n"),
            tool_use("write_file", path="copy.yml", content="image: [secret]:16\n"),
            tool_use("read_file", path="[secret].yml"),
        ),
        Say(
            tool_use("edit_file", path="compose.yml", old_text="[secret]:16", new_text="[secret]:17"),
            tool_use("remember", text="It is [secret]:17."),
        ),
        Say(finish("Done.")),
    )
    await world.run()

    refused, accepted = (world.calls[turn].asked.results for turn in (1, 2))
    assert [each.is_error and "hidden from you" in each.text for each in refused] == [True] * 3
    assert "edit_file" in refused[0].text
    assert [each.is_error for each in accepted] == [False, False]
    assert compose.read_bytes() == COMPOSE.replace(b"16", b"17")
    assert list(compose.parent.iterdir()) == [compose]


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.sampled_from(["", "Café Zoë", "user: postgres", "a", "hunter2-hunter2 postgres", KEY]), max_size=8
    ),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"]),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(0, 8),
    st.booleans(),
)
def test_a_line_is_added_and_every_other_byte_stays(tmp_path_factory, lines, encoding, end, at, edits):
    def data(lines):
        return "".join(f"{line}\n" for line in ["first line", *lines]).replace("\n", end).encode(encoding)

    file = File(tmp_path_factory.mktemp("it"), data(lines))
    seen = file.seen()
    cut = len(Masker(SECRETS)(data(lines[:at]).decode(encoding)).replace("\r\n", "\n"))
    new = f"{seen[:cut]}new\n{seen[cut:]}"
    assert (file.edit(seen, new) if edits else file.write(new)) == data([*lines[:at], "new", *lines[at:]])


@pytest.mark.parametrize(
    "data",
    [
        "Zoë\n".encode() + b"bad \xff byte\nZo\xc3\xab \xe2\x82\n",
        b"one long enough line\nnul \0 byte\n",
        b"a\r\n\nb\n\r\nc\r\n\nd\n",
        "名前,価格\nりんご,100円\n".encode("cp932") + b"\xfb\xfc\x8b\xb4\n",  # a kanji that has two codes
    ],
)
def test_bytes_that_the_model_cannot_see_or_type_stay(tmp_path, data):
    file = File(tmp_path, data)
    assert file.write("new\n" + file.seen()) == b"new\n" + data


def test_an_edit_beside_a_mark_keeps_what_it_stands_for(tmp_path):
    file = File(tmp_path, b"\xc3\xab \xff x=postgres y=1\r\nz=2\r\n")
    assert file.edit("\ufffd x=[secret] y=1\nz", "\ufffd x=[secret] y=5\nw=0\nz") == (
        b"\xc3\xab \xff x=postgres y=5\r\nw=0\r\nz=2\r\n"
    )


def test_lines_that_look_alike_get_their_own_values_or_are_refused(tmp_path):
    data = b"a:\n  password: postgres\nb:\n  password: hunter2-hunter2\n"
    file = File(tmp_path, data)
    with pytest.raises(WarmcronError, match="hidden from you"):
        file.write("c:\n  password: [secret]\nd:\n")
    assert file.write(file.seen().replace("b:", "  port: 1\nb:")) == data.replace(b"b:", b"  port: 1\nb:")


@pytest.mark.parametrize(
    "content",
    [
        "password: [secret]\n",
        "caf\ufffd\n",
        "[warmcron: Lines 1 to 1 of 9.]\npassword: changeme\n",
        'password: changeme\n[Cut at 32000 of 40000 characters; read_output with id "a" has the rest.]',
        "pass[... cut ...]",
    ],
)
def test_a_mark_that_the_file_does_not_explain_is_refused(tmp_path, content):
    file = File(tmp_path, b"password: changeme\n")
    for change in (lambda: file.write(content), lambda: file.edit("password: changeme", content)):
        with pytest.raises(WarmcronError, match="was not changed"):
            change()
    assert file.path.read_bytes() == b"password: changeme\n"


def test_a_file_that_really_holds_the_mask_stays_editable(tmp_path):
    file = File(tmp_path, b"Logs show [secret].\n")
    assert file.write("We print [secret], then [secret].\n") == b"We print [secret], then [secret].\n"
    file = File(tmp_path, b"Logs show [secret].\nuser: postgres\n")
    assert file.edit("Logs show [secret].", "See [secret]!") == b"See [secret]!\nuser: postgres\n"
    with pytest.raises(WarmcronError, match="hidden from you"):
        file.write("See [secret]!\nowner: [secret]\n")


def test_a_character_that_the_encoding_lacks_is_refused_until_the_file_is_converted(tmp_path):
    file = File(tmp_path, "Café,postgres\r\n".encode("cp1252"))
    with pytest.raises(WarmcronError, match="convert"):
        file.write(file.seen() + "✓\n")
    assert file.write(file.seen() + "✓\n", convert=True) == "Café,postgres\n✓\n".encode()


@pytest.mark.parametrize(
    "value", ["echo [secret] > x", {"rows": [{"url": "https://x/%5Bsecret%5D"}]}, ["\ufffd"]]
)
def test_no_tool_that_changes_things_is_handed_a_mark(value):
    tool = Tool("desk__save", {"input_schema": {"type": "object"}})
    assert "was not called: body holds" in input_problem(tool, {"body": value})
    assert input_problem(tool, {"body": json.dumps(["secret"])}) is None
