import re

from warmcron.simulator.script import Say, finish, tool_use
from warmcron.store.records import Delivery


def watch(world, *sources, more=""):
    """Write a schedule that waits for news. A source is a URL, or a table in TOML."""
    if not (world.root / "config.toml").exists():
        world.configure()
    listed = ", ".join(each if each.startswith("{") else f'"{each}"' for each in sources)
    world.schedule(f'sources = [{listed}]\nonly_on_change = true\ndeliver = ["file://reports"]\n{more}')


async def shown(world, status="report"):
    """The first message of one more run, which ends so. None if it is skipped as unchanged."""
    world.script(Say(finish("Text.", status)))
    occurrence = await world.run()
    if occurrence.reason == "unchanged":
        return None
    assert occurrence.model_calls, occurrence.detail
    return world.calls[-1].asked.first_text


def body_of(message):
    """What a message shows of its only source, without the name and the note."""
    return message and re.search(r"(?s)<source>\n.*?\]\n(.*)\n</source>", message)[1]


async def paged_through(world):
    """The first message of one more run, and the pages that its last pointer leads to, joined."""
    pages = []

    def model(asked):
        pages.append(asked.results[0].text if asked.results else asked.first_text)
        more = re.findall(r'id "(\w+)" and offset (\d+)', pages[-1])
        return Say(tool_use("read_output", id=more[-1][0], offset=int(more[-1][1])) if more else "Read.")

    world.sim.model = model
    await world.run()
    return pages[0], "".join(page.partition("\n[Cut at")[0] for page in pages[1:])


def alerts(world):
    mails = sorted(world.all(Delivery), key=lambda each: each.created_at)
    return [each.body for each in mails if each.kind == "alert"]
