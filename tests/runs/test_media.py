"""Images and PDFs in whole runs. The world checks each for a 400, a changed prefix and a wrong ledger."""

from base64 import b64encode
from contextlib import nullcontext
from decimal import Decimal

import anyio
import pytest

from tests.support import chat_server
from tests.support.media import files_in, noise, pdf, picture, saved, texts_in
from warmcron.runs import prompts
from warmcron.simulator.script import Fail, Say, finish, in_order, tool_use
from warmcron.simulator.server import ModelFacts
from warmcron.simulator.tokens import text_of
from warmcron.store import retention
from warmcron.store.records import Attempt, Blob, MediaUse, StoredMessage
from warmcron.store.states import Reason, Status
from warmcron.tools.media import worker
from warmcron.tools.python import PythonWorkers
from warmcron.tools.tool import Attachment, Output
from warmcron.views.conversations import media_of, request_body

CHART = saved(picture((560, 280)))
DONE = Say(finish("Done."))
MODEL = "claude-sonnet-5-5"


@pytest.fixture(autouse=True)
def converted_in_a_thread(monkeypatch):
    """While a worker process lives, time passes at its real pace."""

    async def call(self, target, arguments):
        await anyio.to_thread.run_sync(lambda: worker.convert(**arguments))
        return Output("")

    monkeypatch.setattr(PythonWorkers, "call_built_in", call)
    monkeypatch.setattr(worker, "memory_limit", nullcontext)


def set_up(world, files, toml="", settings="", tools=(), **keys):
    world.configure(settings, system_tokens=2000)
    for name in tools:
        world.tool(name, **keys)
    world.schedule(
        f'model = "{MODEL}"\n' * ("model =" not in toml) + f"tools = {['read_file', *tools]}\n{toml}"
    )
    (folder := world.root / "workspaces/job").mkdir(parents=True)
    for name, data in files.items():
        (folder / str(name)).write_bytes(data)


def read(*paths, **arguments):
    return Say(*(tool_use("read_file", path=str(path), **arguments) for path in paths))


def told(exchange):
    return "\n".join(each.text for each in exchange.asked.results)


def reads_in_turns(world, turns):
    """Go through the turns, and write a summary when asked."""
    left = iter([*turns, DONE])
    world.sim.model = lambda asked: Say("So far.") if asked.last_text == prompts.SUMMARISE else next(left)


def assert_reserved_enough(world):
    assert all(each.cost_usd <= each.reserved_usd for each in world.all(Attempt))


async def test_an_image_and_a_pdf_reach_the_model_and_each_request_can_be_shown_again(world):
    set_up(world, {"chart.png": CHART, "report.pdf": pdf(2)})
    world.script(read("chart.png", "report.pdf"), DONE)
    occurrence = await world.run()
    image, document = world.calls[1].asked.body["messages"][-1]["content"]
    source = {"type": "base64", "media_type": "image/png", "data": b64encode(CHART).decode()}
    assert image["content"][1:] == [{"type": "image", "source": source}]
    assert [part["type"] for part in document["content"]] == ["text", "document"]
    assert world.store.query(lambda tx: request_body(tx, occurrence.id, 2)) == world.calls[1].asked.raw
    assert [each.fields["detail"][:15] for each in world.events("cache.miss")] in ([], ["The first image"])
    assert_reserved_enough(world)


async def test_a_call_that_fails_with_a_screenshot_shows_it_and_says_that_it_failed(world):
    set_up(world, {}, tools=["click"])
    world.tools["click"] = lambda: Output("No such button.", True, (Attachment("File 1", CHART),))
    world.script(Say(tool_use("click")), DONE)
    await world.run()
    assert files_in(world.calls[1]) == [CHART]
    assert told(world.calls[1]).startswith("[warmcron: This call failed.]")


async def test_fifty_images_need_no_rewrite_and_keep_the_cache(world):
    set_up(world, {n: saved(picture((2400, 60 + 2 * n))) for n in range(50)}, "limits.model_calls = 60")
    world.script(*map(read, range(50)), DONE)
    assert (await world.run()).status is Status.SUCCEEDED
    assert len(set(files_in(world.calls[-1]))) == 50
    assert not world.events("context.rewritten")
    assert len(world.events("cache.miss")) <= 1
    assert_reserved_enough(world)


async def test_a_file_is_stored_once_and_goes_with_the_last_run_that_used_it(world):
    set_up(world, {"it": (data := saved(noise((300, 300))))})
    world.script(read("it", "it"), read("it"), DONE, Say("Because."))
    world.prices = None  # pruning takes the attempts
    first = await world.run()
    await world.ask(first, "Why?")
    assert files_in(world.calls[-1]) == [data] * 3
    between = world.clock.now()
    await world.sleep("1h")
    await world.run()

    def copies():
        return [each.body for each in world.all(Blob)].count(data)

    async def prune(until):
        await world.do(lambda tx: retention.prune_runs(tx, until))
        await world.do(lambda tx: retention.prune_blobs(tx, retention.unused_blobs(tx)))

    assert copies() == 1
    assert sum(len(each.body) for each in world.all(StoredMessage)) < len(data) / 10
    await prune(between)
    assert (copies(), world.store.query(lambda tx: media_of(tx, first.id))) == (1, [])
    await prune(world.clock.now())
    assert (copies(), world.all(MediaUse)) == (0, [])


async def test_a_summary_makes_room_before_the_count_of_images_is_reached(world):
    files = {n: saved(picture((30, 30), n)) for n in range(150)}
    set_up(world, files, "limits.tool_calls = 200", f'[models."{MODEL}"]\ncontext_window = 200_000')
    world.sim._models = {MODEL: ModelFacts(context_window=200_000)}
    reads_in_turns(world, [read(*range(n, n + 15)) for n in range(0, 150, 15)])
    assert (await world.run()).status is Status.SUCCEEDED
    assert [each.fields["action"] for each in world.events("context.rewritten")] == ["compact"]
    assert max(len(files_in(each)) for each in world.calls) == 100
    assert sum(told(each).count("left out, since the request holds") for each in world.calls) == 5


async def test_a_request_never_holds_more_bytes_than_its_endpoint_takes(world):
    files = {n: saved(noise((420, 420), n), "JPEG", quality=95) for n in range(16)}
    set_up(world, files, settings=f'[models."{MODEL}"]\nmax_media_mb = 2')
    reads_in_turns(world, map(read, range(16)))
    assert (await world.run()).status is Status.SUCCEEDED
    assert 1_600_000 < max(len(each.asked.raw) for each in world.calls) < 2_050_000
    assert world.events("context.rewritten")


@pytest.mark.parametrize("counts", [True, False])
async def test_a_pdf_that_the_cap_cannot_bear_is_read_in_part(world, counts):
    set_up(world, {"it": pdf(40)}, "limits.cost_usd = 0.25")
    world.sim.offers_counts = counts
    world.script(
        read("it"), read("it", pages="5-40"), read("it", pages="7-40"), read("it", pages="9-40"), DONE
    )
    occurrence = await world.run()
    assert (occurrence.status, occurrence.cost_usd < Decimal("0.25")) == (Status.SUCCEEDED, True)
    assert 1 <= len(texts_in(files_in(world.calls[1])[0])) < 20
    assert "since the cap cost_usd has no room for more" in told(world.calls[1])
    assert_reserved_enough(world)


async def test_small_print_is_reserved_in_full(world):
    set_up(
        world, {"it": pdf(3, lines=200, text="x7 " * 100 + "{}")}, "limits.cost_usd = 20\nmax_tokens = 200"
    )
    world.script(read("it"), DONE)
    await world.run()
    assert world.all(Attempt)[-1].prompt_tokens > 3 * (3000 + 4784)
    assert_reserved_enough(world)


async def test_a_pdf_is_held_to_the_context_window(world):
    set_up(world, {"it": pdf(40)}, "limits.cost_usd = 9", f'[models."{MODEL}"]\ncontext_window = 50_000')
    world.sim._models = {MODEL: ModelFacts(context_window=50_000)}
    world.script(read("it"), DONE)
    assert (await world.run()).status is Status.SUCCEEDED
    assert "since the context window has no room" in told(world.calls[1])


async def test_a_file_gives_way_if_later_results_of_its_turn_use_up_the_money(world):
    async def slow(n=0, seconds=0):
        await anyio.sleep(5)
        return text_of(7000)

    set_up(world, {"it": pdf(40)}, "limits.cost_usd = 0.25", tools=["work"], function=slow)
    world.sim.offers_counts = False
    world.script(Say(tool_use("read_file", path="it"), tool_use("work"), tool_use("work")), DONE)
    assert (await world.run()).status is Status.SUCCEEDED
    assert (files_in(world.calls[1]), "are left out, since the run's money" in told(world.calls[1])) == (
        [],
        True,
    )


async def test_the_wrap_up_sees_the_last_image(world):
    set_up(world, {"it": CHART}, "limits.model_calls = 2")
    world.script(read("it"), DONE)
    assert (await world.run()).reason is Reason.MODEL_CALLS
    assert files_in(world.calls[1]) == [CHART]


async def test_images_outlast_a_wait_its_pings_and_a_restart(world):
    set_up(world, {"a": CHART, "b": pdf(1)}, 'limits.run_time = "2h"', tools=["work"], approval="true")
    world.script(read("a"), Say(tool_use("read_file", path="b"), tool_use("work")), DONE)
    async with world.daemon():
        await world.start()
        await world.sleep("6m")
    (world.root / "workspaces/job/b").unlink()
    async with world.daemon():
        await world.answer()
        await world.sleep("5m")
    assert world.occurrences()[0].status is Status.SUCCEEDED
    assert [files_in(each) for each in world.pings][:1] == [[CHART]]
    assert files_in(world.calls[-1]) == [CHART, pdf(1)]


async def test_images_go_in_batches(world):
    set_up(world, {"it": CHART}, 'ready_within = "6h"')
    world.schedule('ready_within = "6h"\ntools = ["read_file"]', when='cron = "1 0 * * *"')
    world.script(*[Say(tool_use("read_file", path="it"), output_tokens=1000)] * 2, DONE)
    async with world.daemon():
        await world.sleep("7h")
    assert world.occurrences()[0].status is Status.SUCCEEDED
    assert [(each.is_batched, len(files_in(each))) for each in world.calls] == [(True, n) for n in range(3)]


async def test_a_child_sees_images_and_its_parent_only_its_report(world):
    set_up(world, {"it": CHART})
    world.schedule('tools = ["read_file", "delegate"]\nlimits.cost_usd = 5')
    delegate = Say(tool_use("delegate", tasks=[{"objective": "Look at it."}] * 2))
    world.sim.model = lambda asked: (
        DONE if asked.turn else read("it") if "Look" in asked.first_text else delegate
    )
    assert (await world.run()).status is Status.SUCCEEDED
    assert sorted(len(files_in(each)) for each in world.calls) == [0, 0, 0, 0, 1, 1]
    assert (files_in(world.calls[-1]), len(world.all(MediaUse))) == ([], 1)


async def test_screenshots_that_differ_are_no_loop(world):
    numbers = iter(range(99))

    def shoot(n=0, seconds=0):
        return Output("", attachments=(Attachment("File 1", saved(picture(mark=next(numbers)))),))

    set_up(world, {}, tools=["shoot"], function=shoot)
    world.script(*[Say(tool_use("shoot"))] * 10, DONE)
    assert (await world.run()).status is Status.SUCCEEDED


async def test_a_question_after_an_image_that_was_never_sent_is_told_so(world):
    set_up(world, {"it": CHART})
    world.script(Say(tool_use("read_file", path="it"), finish("Done.")), Say("Because."))
    await world.ask(await world.run(), "Why?")
    assert "the run ended before they were sent" in told(world.calls[-1])


@pytest.mark.parametrize("refusal", [None, Fail(413)])
async def test_what_an_endpoint_refuses_becomes_a_sentence_and_the_run_goes_on(world, refusal):
    set_up(world, {"it": CHART})
    world.expects_rejections = True
    world.sim._models = {MODEL: ModelFacts(takes_media=bool(refusal))}
    world.sim.model = in_order(read("it"), *filter(None, [refusal]), DONE)
    assert (await world.run()).status is Status.SUCCEEDED
    assert (files_in(world.calls[-1]), "the provider refused them" in told(world.calls[-1])) == ([], True)
    assert len(world.events("media.refused")) == 1


async def test_a_source_says_that_it_compares_only_text(world):
    set_up(world, {"it": CHART}, 'sources = [{ tool = "read_file", input = { path = "it" } }]')
    occurrence = await world.run()
    said = occurrence.detail or world.calls[0].asked.first_text
    assert "a source can compare only text" in said


async def test_a_source_notices_that_a_tool_gives_another_image(world):
    marks = iter([1, 1, 2])

    def shoot(n=0, seconds=0):
        return Output("[File 1]", attachments=(Attachment("File 1", saved(picture(mark=next(marks)))),))

    toml = 'sources = [{ tool = "shoot" }]\nonly_on_change = true'
    set_up(world, {}, toml, tools=["shoot"], function=shoot, read_only="true")
    assert [(await world.run()).model_calls for _ in range(3)] == [1, 0, 1]
    assert "Its images and PDFs are left out" in world.calls[0].asked.first_text


async def on_openai(world, keys, *paths):
    world.prices = None
    server = chat_server.ChatServer(
        *(chat_server.calls("read_file", path=each) for each in paths), chat_server.says("Done.")
    )
    async with server.serve():
        set_up(world, {"image": CHART, "pdf": pdf(1)}, 'model = "local"', server.table(keys))
        assert (await world.run()).status is Status.SUCCEEDED
    return [each.body["messages"] for each in server.received]


async def test_an_openai_server_gets_a_sentence_and_text_unless_its_table_says_more(world):
    *_, image, _, document = (await on_openai(world, "", "image", "pdf"))[-1]
    assert "This model is not set up to take images" in image["content"]
    assert "Words on page 1." in document["content"]


async def test_an_openai_server_gets_files_after_the_results_and_each_request_extends_the_last(world):
    _, second, third = await on_openai(
        world, "images = true\npdfs = true\nimage_tokens = 30_000", "image", "pdf"
    )
    assert third[: len(second)] == second
    assert [each["role"] for each in second[-3:]] == ["assistant", "tool", "user"]
    assert (
        second[-1]["content"][1]["image_url"]["url"] == f"data:image/png;base64,{b64encode(CHART).decode()}"
    )
    assert third[-1]["content"][1]["file"]["file_data"].endswith(b64encode(pdf(1)).decode())
    assert sorted(each.media.tokens for each in world.all(MediaUse)) == [30_000, 33_000]
