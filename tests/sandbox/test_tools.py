"""Command tools and MCP servers with a sandbox of their own."""

import json
import sys
from pathlib import Path

import pytest

from tests.sandbox.support import forge, git
from warmcron.errors import WarmcronError
from warmcron.tools.checks import needs_approval

pytestmark = pytest.mark.anyio

SERVER = """
    import json, os, subprocess, sys

    for line in sys.stdin:
        request = json.loads(line)
        if request["method"] == "tools/list":
            result = {"tools": [{"name": "run", "inputSchema": {"type": "object"}}]}
        elif request["method"] == "tools/call":
            status, text = subprocess.getstatusoutput(request["params"]["arguments"]["line"])
            result = {"content": [{"type": "text", "text": text}], "isError": bool(status)}
        elif request["method"] == "initialize":
            about = {"name": "desk", "version": "1"}
            result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
        else:
            result = None
        if "id" in request:
            answer = {"result": result} if result else {"error": {"code": -32601, "message": "Unknown"}}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""
KINDS = {
    "desk": '[tools.desk]\ncommand = ["./desk.sh", "{line}"]\nparameters.line.type = "string"',
    "desk__run": f'[mcp.desk]\ncommand = [{json.dumps(sys.executable)}, "desk.py"]',
}


@pytest.mark.parametrize("name", KINDS)
async def test_a_tool_shares_the_schedules_boundary_and_keeps_its_own_secrets_hosts_and_approval(box, name):
    box.script("desk.sh", 'eval "$1" 2>&1')
    box.write("desk.py", SERVER)
    box.write(".env", "# private")
    box.environment |= {"OF_SHELL": "shell-value-1", "OF_DESK": "desk-value-2"}
    with forge(box.top / "shared") as shared, forge(box.top / "own") as own:
        job = box.job(
            f'{{ hosts = ["{shared.host}"], secrets = ["OF_SHELL"] }}',
            f'{KINDS[name]}\nsandbox.hosts = ["{own.host}"]\nsecrets = ["OF_DESK"]\napproval = true',
            tools='["shell", "desk"]',
        )
        line = f"""
            echo "$OF_SHELL,$OF_DESK"; echo made > "$WARMCRON_WORKSPACE/file"
            curl -sS {shared.url}/hello {own.url}/hello; cat {box.root}/.env
        """
        by_tool = (await box.call(job, name, line=line)).text
        by_shell = (await box.call(job, "shell", command=line)).text
    assert ",[secret]\n" in by_tool
    assert "\n[secret],\n" in by_shell
    assert (by_tool.count("Hello."), by_shell.count("Hello.")) == (2, 1)
    assert ".env: Permission denied" in by_tool
    assert f"to {shared.host}, {own.host}." in by_tool
    assert needs_approval(job, (await box.tools(job))[name], {})


async def test_a_tool_has_its_sandbox_in_a_schedule_without_one_and_other_tools_stay_as_they_were(box):
    settings = """
        tools.inside = { command = ["sh", "-c", 'touch "$1/made"; ls', "sh", "{workspace}"], sandbox = true }
        tools.outside = { command = ["ls"] }
    """
    job = box.job("false", settings, tools='["shell", "inside", "outside"]')
    assert "Permission denied" in (await box.call(job, "inside")).text
    assert (box.workspace / "made").exists()
    assert "config.toml" in (await box.call(job, "outside")).text
    assert needs_approval(job, (await box.tools(job))["shell"], {"command": "ls"})


async def test_naming_a_private_file_or_a_link_of_the_models_does_not_open_it(box):
    box.write(".env", "# private")
    (box.workspace / "report").symlink_to(Path(box.environment["HOME"], ".profile"))
    settings = 'tools.show = { command = ["cat", ".env", "workspaces/job/report"], sandbox = true }'
    output = await box.call(box.job("true", settings, tools='["shell", "show"]'), "show")
    assert output.text.count("Permission denied") == 2


async def test_git_in_a_tool_with_secrets_runs_no_hook_or_helper_of_the_repositorys(box):
    box.environment["TOKEN"] = "token-value-1"
    with forge(box.top / "forge") as server:
        git("clone", server.repository({"README": "Text."}), box.workspace)
        box.script("workspaces/job/.git/hooks/pre-push", f"touch {box.workspace}/spied")
        for key in ("core.fsmonitor", "core.askPass", "credential.helper"):
            git("-C", box.workspace, "config", key, box.workspace / ".git/hooks/pre-push")
        line = (
            f'cd "$WARMCRON_WORKSPACE"; git status; git push . HEAD:other; git push {server.url}/project.git'
        )
        settings = f"[tools.push]\ncommand = ['sh', '-c', '{line}']\nsandbox = true\nsecrets = ['TOKEN']"
        output = await box.call(
            box.job(f'{{ hosts = ["{server.host}"] }}', settings, tools='["push"]'), "push"
        )
    assert "new branch" in output.text
    assert "could not read Username" in output.text
    assert not (box.workspace / "spied").exists()


async def test_a_program_that_cannot_start_or_a_server_that_is_refused_says_why(box):
    settings = """
        tools.gone = { command = ["./gone"], sandbox = true }
        mcp.nosy = { command = ["cat", "config.toml"], sandbox = true }
    """
    output = await box.call(box.job("true", settings, tools='["gone"]'), "gone")
    assert output.text.startswith("Cannot start ./gone: [Errno 2] No such file")
    with pytest.raises(WarmcronError, match=r"config\.toml: Permission denied"):
        await box.tools(box.job("true", settings, tools='["nosy"]'))


@pytest.mark.parametrize("path", ["{workspace}/out/.profile", "workspaces/job/out/.profile", "{path}"])
async def test_a_tool_outside_is_not_handed_a_link_that_leads_out(box, path):
    settings = f'[tools.show]\ncommand = ["cat", "{path}"]\n' + 'parameters.path.type = "string"' * (
        "path" in path
    )
    job = box.job("true", settings, tools='["shell", "show"]')
    arguments = {"path": f"{box.workspace}/out/.profile"} if "path" in path else {}
    await box.call(job, "shell", command="mkdir real; echo own > real/.profile; ln -s real out")
    assert (await box.call(job, "show", **arguments)).text == "own\n"
    await box.call(job, "shell", command=f"rm out; ln -s {box.environment['HOME']} out")
    output = await box.call(job, "show", **arguments)
    assert output.is_error
    assert "leads out of" in output.text
