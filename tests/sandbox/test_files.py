"""What a sandboxed command can read and change."""

import anyio
import pytest

from tests.tools.bench import API_KEY, until
from warmcron.tools.checks import needs_approval
from warmcron.tools.sandbox import files, layout

pytestmark = pytest.mark.anyio


async def test_any_line_runs_at_once_and_can_work_in_the_workspace_and_its_own_temporary_folder(any_box):
    job = any_box.job()
    line = """
        mkdir -p a/b && echo one > a/b/file && mv a/b/file a/ && ln -s file a/link && chmod 750 a/file &&
        touch -d @1000000000 a/file && chgrp "$(id -g)" a/file && tar cf "$TMPDIR/a.tar" a && rm -r a &&
        tar xpf "$TMPDIR/a.tar" && cp -a a b && stat -c '%a %Y' b/file | tail -1 && echo "$HOME"
    """
    assert not needs_approval(job, (await any_box.tools(job))["shell"], {"command": line})
    facts, home = (await any_box.call(job, "shell", command=line)).text.splitlines()
    assert facts == "750 1000000000"
    assert (any_box.workspace / "b/link").read_text() == "one\n"
    assert not await anyio.Path(home).exists()


async def test_it_reaches_no_secret_journal_config_home_or_other_workspace(any_box):
    names = [".env", ".warmcron/journal", "workspaces/other/notes", "../home/.ssh/key", "../beside"]
    paths = [any_box.write(name, "# private\n") for name in names]
    paths += [any_box.root / "config.toml", any_box.root / "schedules/job.toml"]
    ways = {
        "read": "open(P).read()",
        "write": "open(P, 'a')",
        "truncate": "os.truncate(P, 0)",
        "remove": "os.remove(P)",
        "list": "os.listdir(os.path.dirname(P))",
        "add": "open(P + '.new', 'w')",
        "move": "os.rename(P, 'moved')",
        "hard link": "os.link(P, 'linked')",
        "symlink": "os.symlink(P, L); open(L).read()",
        "chmod": "os.chmod(P, 0o777)",
        "chmod by link": "os.chmod(L, 0o777)",
        "chmod by descriptor": "os.chmod('/proc/self/fd/%d' % os.open(P, os.O_PATH), 0o777)",
        "chown": "os.chown(P, -1, os.getgid())",
        "touch": "os.utime(P, (0, 0))",
        "attribute": "os.setxattr(P, 'user.note', b'x')",
    }
    statements = {
        f"{way} {path}": f"P, L = {str(path)!r}, 'link{at}'; {code}"
        for at, path in enumerate(paths)
        for way, code in ways.items()
    }
    outcomes = await any_box.attempts("", **statements)
    assert set(outcomes.values()) <= {"EACCES", "EXDEV", "ENOTSUP", "EOPNOTSUPP"}, outcomes
    assert all(path.stat().st_mtime and path.stat().st_mode & 0o111 == 0 for path in paths)


async def test_what_is_listed_can_be_read_or_written_and_no_more(any_box):
    data, out = any_box.write("../data/prices.csv", "1,2"), any_box.write("../out/old", "")
    outcomes = await any_box.attempts(
        f"data, out = {str(data)!r}, {str(out)!r}",
        '{ read = ["../data"], write = "../out" }',
        read="open(data).read()",
        change="open(data, 'a')",
        chmod="os.fchmod(os.open(data, os.O_RDONLY), 0o777)",
        write="open(out, 'w').write('new'); os.chmod(out, 0o600)",
    )
    assert outcomes == {"read": "ok", "change": "EACCES", "chmod": "EACCES", "write": "ok"}


async def test_a_skills_scripts_run_but_stay_as_they_are(box):
    box.write("skills/count/SKILL.md", "---\ndescription: Counts.\n---\nRun count.sh.")
    box.script("skills/count/count.sh", "echo 42")
    box.write("skills/count/.env", "KEY=private")
    job = box.toolset('tools = ["shell"]\nsandbox = true\nskills = ["skills/count"]')
    line = f"cd {box.root}/skills/count; ./count.sh; cat .env; echo > count.sh"
    output = await box.call(job, "shell", command=line)
    assert "42" in output.text
    assert output.text.count("Permission denied") == 2


async def test_a_config_among_the_systems_programs_stays_hidden(box, monkeypatch):
    monkeypatch.setattr(layout, "_SYSTEM", (*layout._SYSTEM, str(box.top)))
    box.script("../tool/run", "echo ran")
    box.write(".env", "# private")
    box.write("workspaces/other/notes", "private")
    output = await box.sh(
        f"cd {box.top}; tool/run; cat config/.env config/workspaces/other/notes home/.profile"
    )
    assert "ran" in output.text
    assert output.text.count("Permission denied") == 3


async def test_programs_on_the_path_run_without_opening_the_folder_that_holds_them(box):
    box.script("../home/.local/bin/greet", 'cat "$(dirname "$0")/../lib/word"')
    box.write("../home/.local/lib/word", "Hello")
    box.write("../home/.local/share/keyring", "private")
    home = box.environment["HOME"]
    box.environment["PATH"] += f":{home}/.local/bin:{home}"
    output = await box.sh(f"greet; cat {home}/.local/share/keyring {home}/.profile")
    assert "Hello" in output.text
    assert output.text.count("Permission denied") == 2


def test_what_not_everyone_may_read_counts_as_private(tmp_path):
    for name, mode in {"hosts": 0o644, "shadow": 0o640, "ssh/config": 0o644, "ssh/key": 0o600}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).parent.chmod(0o755)
        (tmp_path / name).touch()
        (tmp_path / name).chmod(mode)
    assert set(files.private_in(str(tmp_path))) == {tmp_path / "shadow", tmp_path / "ssh/key"}


async def test_it_gets_only_the_secrets_that_are_listed_and_they_are_masked(box):
    box.environment |= {"LISTED": "listed-value-1", "UNLISTED": "unlisted-value-2"}
    output = await box.sh("env", '{ secrets = ["LISTED"] }')
    assert "LISTED=[secret]" in output.text
    assert "UNLISTED" not in output.text
    assert API_KEY not in output.text
    assert f"WARMCRON_WORKSPACE={box.workspace}\n" in output.text


async def test_a_refusal_says_what_is_allowed_and_other_failures_do_not(box):
    output = await box.sh(
        "cat ../../config.toml 2>&1 | tail", '{ read = ["../data"], hosts = ["example.com"] }'
    )
    for fact in (f"can write {box.workspace}, $TMPDIR", f"{box.top}/data", "to example.com"):
        assert fact in output.text
    assert "sandbox" not in (await box.sh("ls missing")).text


@pytest.mark.parametrize(
    ("line", "setting"),
    [
        ("python3 -c 'import multiprocessing as m; m.Pool(1).map(abs, [1])'", 'write = ["/dev/shm"]'),
        ("ps", 'read = ["/proc"]'),
    ],
)
async def test_a_refusal_names_the_setting_that_lets_a_common_program_run(box, line, setting):
    assert setting in (await box.sh(line)).text
    output = await box.sh(line, f"{{ {setting} }}")
    assert not output.is_error, output.text


async def test_a_temporary_folder_is_cleared_whatever_is_left_in_it(any_box):
    line = f"cd $TMPDIR; mkdir -p a/b; touch a/b/c; ln -s {any_box.root} a/link; chmod 0 a/b a; pwd"
    assert not await anyio.Path((await any_box.sh(line)).text.strip()).exists()
    assert (any_box.root / "config.toml").exists()


async def test_a_file_tool_waits_for_a_command_that_could_swap_a_link_under_it(box):
    job, outputs = box.job(tools='["shell", "read_file"]'), []

    async def read():
        await until((box.workspace / "file").exists)
        outputs.append(await box.call(job, "read_file", path="file"))

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(read)
        await box.call(job, "shell", command="echo during > file; sleep 0.3; echo after > file")
    assert outputs[0].text == "after\n"
