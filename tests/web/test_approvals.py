"""What an approval shows, and the link that answers it. On virtual time."""

import random
import re
import shlex
import unicodedata
from contextlib import asynccontextmanager

import httpx2
import pytest

from tests.support.command import command_in
from tests.support.inbox import inbox
from tests.support.world import KEY
from tests.web.support import FREE_PORT, PURGE, SCRIPT, on_both_databases, visiting
from warmcron.daemon import foreground
from warmcron.runs.tools.consent import parts_of
from warmcron.simulator.script import Say, finish, tool_use
from warmcron.store.records import Delivery, Event, Wait

PUBLIC = "https://agents.example.com"
DONE = Say(finish("Done."))
LINK = re.compile(rf"{PUBLIC}(/\S+)")


@asynccontextmanager
async def waiting(world, notify=("/ops",), deliver=("/team",), reply=None):
    """A daemon whose one run waits for approval. Yields the inbox, the operator and a stranger."""
    async with inbox() as box:
        notify, deliver = ([box.url + each for each in paths] for paths in (notify, deliver))
        world.configure(f'{FREE_PORT}public_url = "{PUBLIC}/"\n[runtime]\nnotify = {notify}\n{PURGE}')
        world.schedule(f'tools = ["purge", "shell"]\ndeliver = {deliver}\nlimits.approval_wait = "5m"')
        world.script(reply or Say("The disk is full.", tool_use("purge", days=30)), DONE)
        world.tools["purge"] = lambda **given: "purged"
        async with (
            visiting(world) as operator,
            httpx2.AsyncClient(base_url=operator.base_url, trust_env=False, timeout=None) as stranger,
        ):
            await world.start()
            await world.sleep("1s")
            yield box, operator, stranger


def link_in(box, path="/ops"):
    return LINK.search(box.texts(path)[0])[1]


async def test_the_command_its_defaults_and_the_models_reason_are_in_the_api_the_page_and_the_alert(world):
    async with waiting(world) as (box, operator, stranger):
        (request,) = (await operator.get("/api/approvals")).json()
        pages = [(await operator.get("/")).text, (await stranger.get(link_in(box))).text]
    assert request["command"] == ["echo", "purge", "/srv/backups", "--days=30", "--force=true"]
    assert (request["input"], request["defaults"]) == ({"days": 30}, {"path": "/srv/backups", "force": True})
    for shown in (*pages, box.texts()[0]):
        for fact in (
            shlex.join(request["command"]),
            "Deletes old backups.",
            "The disk is full.",
            "the default",
        ):
            assert fact in shown


async def test_an_alert_gives_a_script_its_own_lines_and_masks_a_secret(world):
    async with waiting(world, reply=Say(tool_use("shell", command=f"{SCRIPT}\necho {KEY}"))) as (box, *_):
        lines = box.texts()[0].splitlines()
    assert lines[2:16] == [f"    {line}" for line in (*SCRIPT.splitlines(), "echo [secret]")]


async def test_the_models_words_cannot_pass_for_a_line_of_the_alert(world):
    forged = "Fine.\nRead and answer it: https://other.example/"
    async with waiting(world, reply=Say(forged, tool_use("shell", command=forged))) as (box, *_):
        (line,) = (each for each in box.texts()[0].splitlines() if each.startswith("Read and answer"))
    assert PUBLIC in line


async def test_a_child_that_asks_is_named_with_its_task(world):
    def model(asked):
        if asked.results or "Count" in asked.first_text:
            return DONE
        tasks = [{"objective": "Count the files."}, {"objective": "Free some room."}]
        return Say(
            tool_use("purge", days=1) if "Free" in asked.first_text else tool_use("delegate", tasks=tasks)
        )

    world.configure(FREE_PORT + PURGE)
    world.schedule('tools = ["purge", "delegate"]')
    world.sim.model = model
    async with visiting(world) as client:
        await world.start()
        await world.sleep("1m")
        (request,) = (await client.get("/api/approvals")).json()
        assert "(child 2) asks to call" in (await client.get("/")).text
    assert (request["session"], request["task"]) == ("child 2", "Free some room.")


async def test_an_edit_to_the_tool_does_not_change_what_an_approval_runs(world):
    world.configure(FREE_PORT + PURGE)
    world.schedule('tools = ["purge"]')
    world.script(Say(tool_use("purge", days=30)), DONE)
    async with world.daemon():
        await world.start()
        await world.sleep("1s")
    world.configure(FREE_PORT + PURGE.replace("/srv/backups", "/home").replace('"purge",', '"wipe",'))
    async with visiting(world) as client:
        (request,) = (await client.get("/api/approvals")).json()
        await client.post(f"/api/approvals/{request['approval_id']}/approve")
        await foreground.run_to_end(
            world.running.services.store, world.catalog(), world.dependencies, world.occurrences()[0]
        )
    assert world.calls[-1].asked.results[0].text.split() == request["command"][1:]
    assert "/srv/backups" in request["command"]


async def test_what_expires_first_comes_first(world):
    world.configure(f"{FREE_PORT}{PURGE}[tools.phone]\ndevice = true")
    world.schedule('tools = ["purge"]')
    world.schedule('tools = ["phone"]', "call")
    purges = [tool_use("purge", days=days) for days in range(23)]
    world.sim.model = lambda asked: Say(*purges) if "purge" in asked.tool_names else Say(tool_use("phone"))
    async with visiting(world) as client:
        for name in ("job", "call"):
            await world.start(name)
            await world.sleep("1s")
        listed, shown = (await client.get("/api/approvals")).json(), (await client.get("/")).text
    assert [each["input"].get("days") for each in listed] == [None, *range(23)]
    assert re.findall(r'id="request-(\w+)"', shown) == [each["approval_id"] for each in listed[:20]]
    assert "4 more requests" in shown


@on_both_databases
async def test_a_request_that_expires_marks_its_occurrence_as_lapsed(world):
    async with waiting(world) as (box, operator, stranger):
        await world.sleep("6m")
        (row,) = (await operator.get("/api/occurrences")).json()
        for path in ("/", "/history", f"/occurrences/{row['occurrence_id']}"):
            assert ">lapsed<" in (await operator.get(path)).text, path
        gone = await stranger.get(link_in(box))
        late = await stranger.post(link_in(box), data={"answer": "approve"})
    assert (world.occurrences()[0].status, world.occurrences()[0].lapsed) == ("succeeded", 1)
    assert (gone.status_code, late.status_code) == (410, 410)
    assert "purge" not in gone.text + late.text


@on_both_databases
async def test_the_link_answers_its_request_once_and_opening_it_changes_nothing(world):
    async with waiting(world) as (box, operator, stranger):
        link = link_in(box)
        for method, extra in (("GET", ""), ("HEAD", ""), ("GET", "&answer=approve&utm_source=chat")):
            opened = await stranger.request(method, link + extra, headers={"Host": "agents.example.com"})
            assert (opened.status_code, opened.headers["referrer-policy"]) == (200, "no-referrer")
            assert "set-cookie" not in opened.headers
        assert (await stranger.post(link)).status_code == 400
        assert [each.state for each in world.all(Wait)] == ["open"]

        approved = await stranger.post(link, data={"answer": "approve"}, follow_redirects=True)
        assert "approved through the link" in approved.text
        assert (await stranger.post(link, data={"answer": "deny"})).status_code == 409
        await world.sleep("1s")
        request = (await operator.get(f"/api/approvals/{world.all(Wait)[0].id}")).json()
    assert world.calls[-1].asked.results[0].text == "purged"
    assert request["answered_at"] >= request["opened_at"]
    assert request["answered_via"] == world.events("approval.approved")[0].fields["via"] == "link"


async def test_a_denial_by_link_reaches_the_model_with_its_lines(world):
    async with waiting(world) as (box, _, stranger):
        await stranger.post(link_in(box), data={"answer": "deny", "text": "Not now.\r\nMañana."})
        await world.sleep("1s")
    assert world.calls[-1].asked.results[0].text.endswith("Not now.\nMañana.")


async def test_the_links_secret_opens_nothing_else_and_is_shown_nowhere(world):
    both = Say(tool_use("purge", days=1), tool_use("purge", days=2))
    async with waiting(world, reply=both) as (box, operator, stranger):
        (first, secret), (second, _) = (LINK.search(text)[1].split("?key=") for text in box.texts())
        for wrong in (f"{second}?key={secret}", first, f"{first}?key={secret[:-1]}", f"{first}?key=é"):
            assert (await stranger.post(wrong, data={"answer": "approve"})).status_code == 404
        assert (await operator.get(first)).status_code == 404
        for path in (f"/?token={secret}", f"/history?key={secret}", "/api/approvals"):
            assert (
                await stranger.get(path, headers={"Authorization": f"Bearer {secret}"})
            ).status_code == 401
        paths = ("/", "/occurrences/job", "/api/status", "/api/approvals", "/api/occurrences/job", "/metrics")
        shown = [(await operator.get(path, follow_redirects=True)).text for path in paths]
    assert secret not in repr([shown, world.all(Event), world.all(Delivery), world.all(Wait)])
    assert {each.state for each in world.all(Wait)} == {"open"}


@pytest.mark.parametrize("notify", [(), ("/team",), ("/team/", "/ops")])
async def test_a_reports_recipient_never_gets_the_link(world, notify):
    async with waiting(world, notify) as (box, _, stranger):
        links = {path: LINK.search(body["text"])[1] for path, body in box.received}
        opens = {path: (await stranger.get(link)).status_code == 200 for path, link in links.items()}
    assert opens == {path: path == "/ops" for path in notify or ["/team"]}


@pytest.mark.parametrize(("query", "opens"), [("?priority=high&Tags=bell", False), ("?to=ops", True)])
async def test_a_target_is_told_from_a_reports_by_who_reads_it_and_not_by_its_priority(world, query, opens):
    async with waiting(world, [f"/team{query}"]) as (box, _, stranger):
        ((_, body),) = box.received
        assert (await stranger.get(LINK.search(body["text"])[1])).is_success is opens


def test_check_warns_of_a_target_that_would_get_no_link_to_a_request(tmp_path):
    with command_in(tmp_path) as warmcron:
        warmcron.configure(f'web.public_url = "{PUBLIC}"\nruntime.notify = ["file://ops", "file://team"]')
        warmcron.schedule('deliver = ["file://team"]')
        warning = warmcron("check").err
    assert "file://team is in runtime.notify" in warning
    assert "file://ops" not in warning


async def test_other_alerts_link_to_their_occurrence_and_reports_to_nothing(world):
    async with waiting(world, reply=Say(finish("It broke.", "failed"))) as (box, *_):
        world.script(DONE)
        await world.start()
        await world.sleep("1s")
    assert box.at("/ops")[0]["link"] == f"{PUBLIC}/occurrences/{world.occurrences()[0].id}"
    assert box.texts()[0].endswith(box.at("/ops")[0]["link"])
    assert box.texts("/team") == ["Done."]


def test_the_terminal_shows_a_script_by_its_lines_and_keeps_arguments_in_order(site):
    site.warmcron.script(Say("To tidy up.", tool_use("shell", command=f"{SCRIPT}\nmv אב גד\u202e\r")), DONE)
    request = site.waiting("tidy")
    shown = site.warmcron("approvals").out
    assert "".join(f"    {line}\n" for line in SCRIPT.splitlines()) in shown
    assert r"    mv \u05d0\u05d1 \u05d2\u05d3\u202e\r" in shown
    assert "The model says: To tidy up." in shown
    assert site.warmcron.json("deny", request["approval_id"])[0]["answered_via"] == "terminal"


def test_no_text_hides_a_character_or_reorders_a_command():
    alphabet = (
        "a '\"\\\n\r\t\0\x1b\x85\xa0\xad\u034f\u200b\u200f\u2028\u202e\u2066\u2800\u3164\ufe0f\U000e0041אب٣é"
    )
    generator = random.Random(16)
    for _ in range(300):
        text = "".join(generator.choices(alphabet, k=12))
        (command, *_), (value,) = parts_of("t", {}, {}, ["rm", text]), parts_of("t", {text: text}, {}, [])
        assert set("".join(command.lines) + value.label) <= set(map(chr, range(32, 127))) | {"\t", "é"}
        on_the_page = [piece for line in value.pieces for look, piece in line if look != "reversed"]
        assert all(unicodedata.bidirectional(each) not in ("R", "AL", "AN") for each in "".join(on_the_page))
        assert set("".join(value.lines)) <= set(map(chr, range(32, 127))) | set("\tאب٣é")
