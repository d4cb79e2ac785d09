"""What else uses a folder that a sandbox writes."""

import anyio
import pytest

from tests.sandbox.test_config import ON, load
from tests.tools.bench import until
from warmcron.config.problems import ConfigError


def test_no_delivery_goes_to_a_folder_that_a_model_could_replace_with_a_link(folder):
    with pytest.raises(ConfigError, match=r"deliver: .* replace it with a link"):
        load(folder, f'{ON}deliver = "file://workspaces/job/out"')
    assert load(folder, f'{ON}deliver = ["file://workspaces/job", "file://out"]')


@pytest.mark.anyio
async def test_the_file_tool_of_a_schedule_without_a_sandbox_takes_its_turn_too(box):
    job, outputs = box.job(), []
    reader = box.toolset('tools = ["read_file"]\nworkspace = "workspaces/job"', name="reader")

    async def read():
        await until((box.workspace / "file").exists)
        outputs.append(await box.call(reader, "read_file", path="file"))

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(read)
        await box.call(job, "shell", command="echo during > file; sleep 0.3; echo after > file")
    assert outputs[0].text == "after\n"
