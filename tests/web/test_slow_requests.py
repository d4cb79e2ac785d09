"""Which connections the server gives up on."""

import anyio
import pytest

from tests.support.events import hooked, sending
from warmcron.web.access import published
from warmcron.web.site import Site


async def test_a_silent_connection_is_dropped_and_one_that_waits_for_its_answer_is_not(world, monkeypatch):
    write = Site.write

    async def slowly(site, work, *more, **options):
        await anyio.sleep(200)
        return await write(site, work, *more, **options)

    monkeypatch.setattr(Site, "write", slowly)
    hooked(world)
    async with sending(world) as post:
        port = int(published(world.store.state_dir).address.rpartition(":")[2])
        async with await anyio.connect_tcp("127.0.0.1", port) as silent:
            await silent.send(b"GET / HT")
            await post(status=202)
            with pytest.raises((anyio.EndOfStream, anyio.BrokenResourceError)):
                await silent.receive()
