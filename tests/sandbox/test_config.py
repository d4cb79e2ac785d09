"""What is refused before anything runs, and what `check` says."""

import sys

import pytest

from tests.support.command import command_in
from warmcron.config.problems import ConfigError
from warmcron.errors import WarmcronError
from warmcron.runs.validation import load_catalog
from warmcron.tools.sandbox import client, kernel

SHELL = 'tools = ["shell"]\n'
ON = f"{SHELL}sandbox = true\n"
USES_PUSH = 'tools = ["shell", "push"]\nsandbox = true'
FRESH_PUSH = f"{USES_PUSH}\nfresh_workspace = true"
WRITES = 'tools = ["shell", "push"]\nsandbox.write = "../project"\nfresh_workspace = true'
PUSH = 'tools.push.command = ["true"]'
OTHER = 'schedules.b = { every = "1h", prompt = "x", '
CD = 'cd "$WARMCRON_WORKSPACE"'
GATE = f"gate = ['sh', '-c', '{CD} && git fetch']"


def load(folder, schedule, settings=""):
    folder.config(schedule, settings)
    return load_catalog(folder.root / "config.toml", folder.environment)


@pytest.mark.parametrize(
    ("schedule", "settings", "message"),
    [
        ('sandbox = "strict"', "", "sandbox: must be true, false or a table"),
        ('sandbox.host = ["example.com"]', "", 'sandbox.host: unknown key. Did you mean "hosts"'),
        ('sandbox.hosts = ["https://example.com/"]', "", "sandbox.hosts: .* is not a host"),
        ('sandbox.secrets = ["UNSET"]', "", "sandbox.secrets: the environment variable UNSET is not set"),
        ('sandbox.secrets = ["ANTHROPIC_API_KEY"]', "", "sandbox.secrets: .* is never given to a tool"),
        ('sandbox.read = ["."]', "", "sandbox.read: .* cannot keep back a part of a folder"),
        ('sandbox.read = [".env"]', "", "sandbox.read: .* is off limits"),
        ('sandbox.read = [".warmcron/journal.db"]', "", "sandbox.read: .* is off limits"),
        ('sandbox.read = ["workspaces/job/out"]', "", "sandbox.read: .* replace it with a link"),
        ('sandbox.write = ["schedules"]', "", "sandbox.write: a model could change"),
        ('sandbox.write = ["../home"]', "", "sandbox.write: .* holds the home folder"),
        ('sandbox.write = ["workspaces"]', "", "sandbox.write: .* holds another workspace"),
        (f'{ON}workspace = "."', "", "workspace: .* cannot keep back a part of a folder"),
        (f'{ON}gate = ["sh", "workspaces/job/gate.sh"]', "", "workspace: a model could change .*gate.sh"),
        (ON + GATE, "", "gate: it runs git outside the sandbox"),
        (USES_PUSH, 'tools.push.command = ["git", "-C", "{workspace}", "push"]', "Give it sandbox = true"),
        (USES_PUSH, 'tools.push.command = ["make", "-C", "workspaces/job"]', "runs make outside the sandbox"),
        (FRESH_PUSH, 'tools.push.command = ["sh", "{workspace}/build.sh"]', "runs build.sh outside"),
        (USES_PUSH, f"tools.push.command = ['sh', '-c', '{CD} && ./build.sh']", "runs build.sh outside"),
        (f"{ON}gate = ['sh', '-c', '{CD} && python3 changed.py']", "", "gate: it runs changed.py outside"),
        (WRITES, 'tools.push.command = ["make", "-C", "../project/docs"]', "runs make outside"),
        (f'{WRITES}\ngate = ["git", "-C", "../project", "fetch"]', PUSH, "gate: it runs git outside"),
        (ON, f'{OTHER}gate = ["git", "-C", "workspaces/job/repo", "log"] }}', "the shell of job writes"),
        (f'{SHELL}sandbox.write = "workspaces/b"', f'{OTHER}tools = "shell" }}', "Give it a sandbox too"),
        (
            ON,
            'schedules.b = { every = "1h", prompt = "x", tools = "shell", workspace = "workspaces/job" }',
            "too",
        ),
        ("", 'tools.push = { python = "a:b", sandbox = true }', "push.sandbox: holds only a command"),
        (
            "",
            'mcp.far = { url = "https://example.com", sandbox = true }',
            "far.sandbox: holds only a command",
        ),
        ("", 'tools.push = { command = ["true"], sandbox.secrets = ["A"] }', "It belongs beside sandbox"),
    ],
)
def test_a_sandbox_that_would_not_hold_is_a_mistake(folder, schedule, settings, message):
    with pytest.raises(ConfigError, match=message):
        load(folder, schedule, settings)


@pytest.mark.parametrize(
    ("typed", "is_on"), [("true", True), ('" Yes"', True), ("{}", True), ('"off"', False)]
)
def test_the_switch_is_taken_as_people_type_it(folder, typed, is_on):
    catalog = load(folder, f"{SHELL}sandbox = {typed}", "defaults.sandbox.hosts = 'example.com'")
    assert bool(catalog.config.schedules["job"].sandbox) is is_on


@pytest.mark.parametrize("start", ['"./push.sh"', '"sh", "push.sh", "https://example.com/upload.php"'])
def test_a_script_beside_the_config_may_be_handed_a_file_from_the_workspace(folder, start):
    folder.script("push.sh", "")
    assert load(folder, USES_PUSH, f'tools.push.command = [{start}, "{{workspace}}/report.html"]')


def test_a_gate_may_use_git_in_a_fresh_workspace(folder):
    assert load(folder, f"{ON}fresh_workspace = true\n{GATE}").config.schedules["job"].gate


@pytest.mark.parametrize(("abi", "why"), [(0, "Landlock is off"), (3, "the kernel has Landlock ABI 3")])
@pytest.mark.anyio
async def test_a_kernel_that_cannot_enforce_it_runs_nothing(box, monkeypatch, abi, why):
    job = box.job()  # as another node would have stored it
    shell = (await box.tools(job))["shell"]
    monkeypatch.setattr(kernel, "abi", lambda: abi)
    with pytest.raises(ConfigError, match=f"sandbox: this machine cannot enforce a sandbox: {why}"):
        load(box, ON)
    assert why in (await box.toolbox.call(job, shell, {"command": "touch ran"})).text
    assert not (box.workspace / "ran").exists()
    assert load(box, SHELL)


@pytest.mark.anyio
async def test_a_sandbox_that_fails_its_trial_fails_before_the_model_is_called(box, monkeypatch):
    refusing = (
        "import warmcron.tools.sandbox.fork_server as it; it.syscalls.install = lambda _: 1 / 0; it.main()"
    )
    monkeypatch.setattr(client, "FORK_SERVER", (sys.executable, "-c", refusing))
    with pytest.raises(
        WarmcronError, match=r"The sandbox cannot be used.* cannot be set up: division by zero"
    ):
        await box.tools(box.job())


def test_check_says_what_is_allowed_what_enforces_it_and_what_stays_outside(tmp_path):
    with command_in(tmp_path) as warmcron:
        warmcron.configure("""
            tools.clock.command = ["date"]
            tools.build = { command = ["make", "-C", "{workspace}"], sandbox = true }
            tools.push.command = ["git", "-C", "{workspace}", "push"]
        """)
        warmcron.schedule('tools = ["build", "push"]', "without-shell")
        warmcron.schedule('tools = ["shell", "clock"]\nsandbox = { hosts = "example.com", read = "missing" }')
        said = " ".join(warmcron("check").out.split())
    assert "For shell: The sandbox can write" in said
    assert "to example.com." in said
    assert f"Landlock ABI {kernel.abi()}" in said
    assert "missing, which does not exist" in said
    assert "nor follow its links: clock." in said
    assert "push runs git outside the sandbox, and so would run any hook or code that build leaves" in said


@pytest.mark.parametrize("module", ["calendar", "anyio", "helpers"])
def test_a_workspace_may_not_stand_in_for_a_module_of_a_python_tool(folder, module):
    folder.write("helpers.py", "")
    settings = 'tools.push.python = "mine:push"'
    with pytest.raises(ConfigError, match=f"workspace: a Python tool would import .* the module {module}"):
        load(folder, f'{USES_PUSH}\nworkspace = "{module}"', settings)
    assert load(folder, f'{USES_PUSH}\nworkspace = "work"', settings)
    assert load(folder, f'{FRESH_PUSH}\nworkspace = "{module}"', settings)
    assert load(folder, f'{ON}workspace = "{module}"')
