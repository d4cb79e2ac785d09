"""The simulator's batches, through the SDK's own methods."""

from decimal import Decimal

import anthropic
import anyio
import pytest

from tests.simulator.support import START, ask, body, connected, marked, user
from warmcron.simulator.batches import NEVER, Batching
from warmcron.simulator.script import Say, turns
from warmcron.simulator.server import Prices, Simulator
from warmcron.simulator.tokens import text_of
from warmcron.simulator.virtual_time import run_in_virtual_time

PRICES = Prices(*map(Decimal, (2, 10, 1, 3, 4)))
CACHED = user(marked(text_of(1000), "1h"))


def played(test, **switches):
    async def main(virtual):
        sim = Simulator(turns(Say("Hello.", seconds=10)), clock=virtual.clock)
        sim.batching = Batching(**switches)
        async with connected(sim) as client:
            return await test(sim, client)

    return run_in_virtual_time(main, start=START)


async def create(client, *bodies):
    requests = [{"custom_id": f"r{at}", "params": each} for at, each in enumerate(bodies)]
    return (await client.messages.batches.create(requests=requests)).id


async def results(client, key):
    while (await client.messages.batches.retrieve(key)).processing_status != "ended":  # noqa: ASYNC110
        await anyio.sleep(100)
    return {each.custom_id: each.result async for each in await client.messages.batches.results(key)}


def test_a_batch_ends_after_its_latency_with_each_result_at_half_price():
    async def test(sim, client):
        key = await create(client, body(CACHED), body(CACHED, stream=True), body(CACHED, max_tokens=0))
        found, batch = await results(client, key), await client.messages.batches.retrieve(key)
        assert [found[f"r{at}"].type for at in range(3)] == ["succeeded", "errored", "errored"]
        assert found["r0"].message.usage.service_tier == "batch"
        assert (batch.ended_at - batch.created_at).total_seconds() == pytest.approx(310)
        assert (batch.request_counts.succeeded, batch.request_counts.errored) == (1, 2)
        assert sim.bill(PRICES) == sim.billed.cost(PRICES) / 2 > 0

    played(test, latency=300)


@pytest.mark.parametrize(
    ("switches", "cancel_after", "ending"),
    [
        ({"latency": NEVER, "expiry": 500}, None, "expired"),
        ({}, 60, "canceled"),
        ({}, 125, "succeeded"),
        ({"cancel_loses": True}, 60, "succeeded"),
    ],
)
def test_only_a_request_that_ran_is_billed(switches, cancel_after, ending):
    async def test(sim, client):
        key = await create(client, body(CACHED))
        if cancel_after:
            await anyio.sleep(cancel_after)
            assert (await client.messages.batches.cancel(key)).processing_status == "canceling"
        assert (await results(client, key))["r0"].type == ending
        assert (sim.bill(PRICES) > 0) == (ending == "succeeded")

    played(test, **switches)


@pytest.mark.parametrize(("hit_rate", "hits"), [(1, [40]), (0, [0]), (0.5, range(10, 31))])
def test_requests_find_the_cache_at_the_hit_rate(hit_rate, hits):
    async def test(sim, client):
        await results(client, await create(client, body(CACHED)))
        await results(client, await create(client, *[body(CACHED)] * 40))
        assert sum(each.billed.cache_read > 0 for each in sim.exchanges) in hits

    played(test, hit_rate=hit_rate)


@pytest.mark.parametrize("shares", [False, True])
def test_live_requests_read_what_a_batch_wrote_only_if_the_cache_is_shared(shares):
    async def test(sim, client):
        await results(client, await create(client, body(CACHED)))
        assert ((await ask(client, CACHED))["usage"]["cache_read_input_tokens"] > 0) == shares

    played(test, shares_cache=shares)


def test_a_malformed_batch_and_an_unknown_one_are_refused():
    async def test(sim, client):
        for requests in ([], [{"custom_id": "a b", "params": {}}], [{"custom_id": "a", "params": {}}] * 2):
            with pytest.raises(anthropic.BadRequestError):
                await client.messages.batches.create(requests=requests)
        with pytest.raises(anthropic.NotFoundError):
            await client.messages.batches.retrieve("msgbatch_none")

    played(test)
