import pytest

from tests.tools.bench import running, until
from warmcron.errors import WarmcronError
from warmcron.tools.process_pool import IDLE_TIME

pytestmark = pytest.mark.anyio

PID = "import os\ndef it():\n    return os.getpid()\n"
HANGS = """
    import os, pathlib, subprocess, time
    def it():
        child = subprocess.Popen(["sleep", "600"])
        pathlib.Path("pids").write_text(f"{os.getpid()} {child.pid}\\n")
        time.sleep(600)
"""


def function(bench, code):
    bench.write("mine.py", code)
    return bench.toolset('tools = ["it"]', '[tools.it]\npython = "mine:it"')


async def test_the_schema_comes_from_the_signature_and_the_docstring(bench):
    code = '''
        from __future__ import annotations
        from datetime import date

        def it(day: date, title: int = 2):
            """Name a weekday.

            Args:
                day: Which day.
            """
            return {"weekday": day.strftime("%A"), "title": title}
    '''
    toolset = function(bench, code)
    definition = (await bench.tools(toolset))["it"].definition
    assert definition["description"] == "Name a weekday."
    assert definition["input_schema"]["required"] == ["day"]
    assert definition["input_schema"]["properties"] == {
        "day": {"type": "string", "format": "date", "description": "Which day."},
        "title": {"type": "integer", "default": 2},
    }
    assert (await bench.call(toolset, "it", day="2027-01-04")).text == '{"weekday":"Monday","title":2}'


async def test_an_async_function_may_print_and_read_without_harm(bench):
    code = """
        import os, sys
        print("at import")
        async def it():
            print('{"text": "wrong"}', flush=True)
            os.system("echo from a child")
            return "right" + sys.stdin.read()
    """
    assert (await bench.call(function(bench, code), "it")).text == "right"


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("raise KeyError('k')", "KeyError: 'k' (mine.py, line 3)"),
        ("sys.exit(4)", "SystemExit: 4"),
        ("os._exit(5)", "exit status 5"),
    ],
)
async def test_a_failure_is_an_error_and_the_next_call_works(bench, statement, cause):
    toolset = function(
        bench, f"import os, sys\ndef it(fail: bool):\n    if fail: {statement}\n    return 'fine'"
    )
    output = await bench.call(toolset, "it", fail=True)
    assert output.is_error
    assert cause in output.text
    assert (await bench.call(toolset, "it", fail=False)).text == "fine"


@pytest.mark.parametrize("code", ["def it(:", "def other(): ...", "import absent", "def it(*names): ..."])
async def test_a_function_that_cannot_load_is_named_and_works_once_mended(bench, code):
    with pytest.raises(WarmcronError, match=r"tool it .*mine:it"):
        await bench.tools(function(bench, code))
    assert (await bench.call(function(bench, "def it(): return 'mended'"), "it")).text == "mended"


async def test_a_worker_is_reused_until_it_has_been_idle(bench):
    toolset = function(bench, PID)
    pid = int((await bench.call(toolset, "it")).text)
    assert int((await bench.call(toolset, "it")).text) == pid
    bench.ahead += IDLE_TIME
    await until(lambda: not running(pid))
    assert int((await bench.call(toolset, "it")).text) != pid


async def test_calls_run_in_parallel(bench):
    code = """
        import pathlib, time
        def it(me: str, other: str):
            pathlib.Path(me).touch()
            for _ in range(3000):
                if pathlib.Path(other).exists():
                    return "met"
                time.sleep(0.01)
    """
    inputs = [{"me": "a", "other": "b"}, {"me": "b", "other": "a"}]
    assert [output.text for output in await bench.together(function(bench, code), "it", inputs)] == [
        "met"
    ] * 2


async def test_a_timeout_kills_the_worker_and_its_children(bench):
    assert "timed out" in (await bench.timed_out(function(bench, HANGS), "it")).text
    assert not running(*await bench.pids())


async def test_cancelling_kills_the_worker_and_its_children(bench):
    await bench.cancelled(function(bench, HANGS), "it")
    assert not running(*await bench.pids())


async def test_one_tools_secrets_never_reach_another(bench):
    bench.environment["TOKEN"] = "only-for-a"
    bench.write("mine.py", "import os\nSEEN = dict(os.environ)\ndef it(): return SEEN")
    settings = '[tools.a]\npython = "mine:it"\nsecrets = ["TOKEN"]\n[tools.b]\npython = "mine:it"'
    toolset = bench.toolset('tools = ["a", "b"]', settings)
    assert '"TOKEN":"[secret]"' in (await bench.call(toolset, "a")).text
    seen = (await bench.call(toolset, "b")).text
    assert "TOKEN" not in seen
    assert "ANTHROPIC" not in seen


async def test_a_worker_is_reused_only_under_the_same_policy_and_the_same_secret_values(bench):
    bench.environment |= {"A": "first-token", "B": "other-token"}
    bench.write("mine.py", PID)

    async def worker(policy):
        toolset = bench.toolset('tools = ["it"]', f'[tools.it]\npython = "mine:it"\n{policy}')
        return (await bench.call(toolset, "it")).text

    first = await worker('secrets = ["A", "B"]')
    assert await worker('secrets = ["B", "A"]') == first
    assert await worker('secrets = ["A", "B"]\nenv.REGION = "eu"') != first
    bench.environment["A"] = "second-token"
    assert await worker('secrets = ["A", "B"]') != first


async def test_an_edit_to_a_tool_or_to_what_it_imports_is_picked_up(bench):
    bench.write("lib/words.py", "WORD = 'one'")
    toolset = function(bench, "def it():\n    from lib.words import WORD\n    return WORD")
    assert (await bench.call(toolset, "it")).text == "one"
    bench.write("lib/words.py", "WORD = 'two'")
    assert (await bench.call(toolset, "it")).text == "two"
    bench.write("mine.py", "def it(word: str): return word")
    assert (await bench.call(toolset, "it", word="three")).text == "three"


async def test_a_huge_or_malformed_result_comes_back_as_bounded_text(bench):
    output = await bench.call(function(bench, r"def it(): return '\ud800' + '\U0001f600' * 3_000_000"), "it")
    assert len(output.text.encode()) < 1_000_100
    assert "cut here" in output.text


async def test_closing_the_toolbox_leaves_no_worker_and_passes_an_error_on_as_it_is(folder):
    pids = []

    async def work():
        async with folder.toolbox:
            pids.append(int((await folder.call(function(folder, PID), "it")).text))
            raise KeyError

    with pytest.raises(KeyError):
        await work()
    assert not running(*pids)


async def test_a_shared_worker_tells_each_call_its_own_schedule_and_workspace(bench):
    code = """
        import os
        def it():
            names = ("WARMCRON_SCHEDULE", "WARMCRON_WORKSPACE", "REGION")
            return " ".join([str(os.getpid()), *(os.environ[name] for name in names)])
    """
    bench.write("mine.py", code)
    settings = '[tools.it]\npython = "mine:it"\nenv = { REGION = "eu-west-1" }'
    workers = set()
    for name in ("one", "two"):
        pid, *seen = (await bench.call(bench.toolset('tools = ["it"]', settings, name), "it")).text.split()
        assert seen == [name, str(bench.root / "workspaces" / name), "eu-west-1"]
        workers.add(pid)
    assert len(workers) == 1
