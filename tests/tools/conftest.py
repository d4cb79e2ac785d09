import pytest

from tests.tools.bench import Bench


@pytest.fixture
def folder(tmp_path):
    """A bench whose toolbox is not open."""
    root = tmp_path.resolve() / "home"
    root.mkdir()
    return Bench(root)


@pytest.fixture
async def bench(folder):
    async with folder.toolbox:
        yield folder
