import pytest

from tests.support.command import command_in


@pytest.fixture
def warmcron(tmp_path):
    with command_in(tmp_path) as command:
        command.environ["WARMCRON_WEB__ENABLED"] = "false"
        yield command
