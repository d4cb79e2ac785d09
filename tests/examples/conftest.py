import shutil

import pytest

from tests.support.command import command_in
from warmcron.cli.demo.stage import examples


@pytest.fixture
def warmcron(tmp_path):
    """The shipped config and schedules, as a user who has copied them has them."""
    shutil.copy(examples() / "config.toml", tmp_path)
    shutil.copytree(examples() / "schedules", tmp_path / "schedules")
    with command_in(tmp_path) as command:
        yield command
