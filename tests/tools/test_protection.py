"""What is locked in a workspace, when the config has many schedules."""

import os

import pytest

from warmcron.errors import WarmcronError
from warmcron.tools.protection import workspace_for

WRITER = 'tools = ["write_file", "shell"]\noptions.shell_allow = ["python check.py"]\n'


def fleet(folder, count, keys=""):
    for number in range(count):
        folder.write(f"schedules/job-{number}.toml", f'every = "1h"\nprompt = "Work."\n{WRITER}{keys}')
    return folder.config(WRITER + keys)


@pytest.mark.parametrize("keys", ["", 'workspace = "."'], ids=["a workspace each", "one for all"])
def test_the_work_grows_no_faster_than_the_schedules(folder, monkeypatch, keys):
    def effort(count):
        """The paths that were resolved, and those that are stored with the runs."""
        config, resolved, resolve = fleet(folder, count, keys), [], os.path.realpath
        with monkeypatch.context() as patch:
            patch.setattr(os.path, "realpath", lambda path: resolved.append(path) or resolve(path))
            stored = sum(len(workspace_for(config, each).locked) for each in config.schedules.values())
        return len(resolved) + stored

    assert effort(20) * 4 >= effort(80)


def test_a_script_that_appears_after_the_config_was_loaded_is_locked(folder):
    config = fleet(folder, 2)
    assert workspace_for(config, config.schedules["job-0"]).writable("check.py")
    folder.write("workspaces/job-1/check.py", "")
    workspace = workspace_for(config, config.schedules["job-1"])
    for name, why in (("check.py", "tool code"), ("json.py", "could import it")):
        with pytest.raises(WarmcronError, match=why):
            workspace.writable(name)
    assert workspace_for(config, config.schedules["job-0"]).writable("json.py")
