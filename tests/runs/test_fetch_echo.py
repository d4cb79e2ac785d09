from aiohttp import web
from aiohttp.test_utils import RawTestServer

from warmcron.simulator.script import Say, tool_use


async def test_the_fragment_that_the_model_wrote_never_comes_back_in_a_result(world):
    async def handle(request):
        if request.path == "/old":
            raise web.HTTPFound("/new")
        return web.Response()

    world.configure()
    world.schedule('tools = ["fetch"]\noptions.fetch_hosts = ["127.0.0.1"]')
    async with RawTestServer(handle, host="127.0.0.1") as server:
        urls = [f"http://127.0.0.1:{server.port}/{path}#http://evil.example/" for path in ("old", "empty(1)")]
        world.script(Say(*(tool_use("fetch", url=url) for url in urls)), Say("Done."))
        await world.run()
    results = [result.text for result in world.calls[1].asked.results]
    assert [("empty body" in text, "evil" in text) for text in results] == [(True, False)] * 2
