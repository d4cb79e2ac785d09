import shutil
from functools import partial

import pytest

from tests.examples.reader import ROOT, Reader
from tests.support.command import command_in


@pytest.fixture
def warmcron(tmp_path):
    """The shipped config and schedules, as a user who has copied them has them."""
    shutil.copy(ROOT / "config.toml", tmp_path)
    shutil.copytree(ROOT / "schedules", tmp_path / "schedules")
    with command_in(tmp_path) as command:
        yield command


@pytest.fixture
def follow(tmp_path):
    """`follow(PAGE)` gives a reader who has run `warmcron init`, and saved the page's example."""
    with command_in(tmp_path) as command:
        yield partial(Reader, command)
