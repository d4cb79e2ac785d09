import asyncio

import pytest

from tests.support.site import Site
from warmcron.tools.fetch import download, fetcher


@pytest.fixture
def site(monkeypatch):
    """Virtual time stands still during a download, since the site answers from a thread in real time."""
    real = download.download

    async def unhurried(*arguments):
        with asyncio.get_running_loop().holding():
            return await real(*arguments)

    monkeypatch.setattr(fetcher, "download", unhurried)
    with Site() as site:
        yield site
