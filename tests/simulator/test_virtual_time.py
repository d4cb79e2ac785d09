import asyncio
import socket
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta

import anyio
import pytest
from apscheduler.schedulers.asyncio import AsyncIOScheduler

from tests.simulator.support import START, ask, connected, marked, user
from warmcron.simulator.script import Broken, Say, turns
from warmcron.simulator.server import Simulator
from warmcron.simulator.tokens import text_of
from warmcron.simulator.virtual_time import run_in_virtual_time


def elapsed_over(work):
    """The virtual time that `work` takes, while a far timer tempts the loop to jump."""

    async def main(virtual):
        with anyio.fail_after(10 * 365 * 86_400):
            await work(virtual)
        return virtual.clock.now() - START

    return run_in_virtual_time(main, start=START)


@pytest.fixture
def busy_machine():
    spin = "import time\nend = time.time() + 60\nwhile time.time() < end: pass"
    hogs = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(3)]
    yield
    for hog in hogs:
        hog.kill()
        hog.wait()


def test_a_sleep_until_next_week_ends_on_the_dot():
    moment = START + timedelta(days=7, microseconds=1)
    assert START + elapsed_over(lambda virtual: virtual.clock.sleep_until(moment)) == moment


def test_timers_still_fire_after_years():
    async def work(_):
        await anyio.sleep(3 * 365 * 86_400)
        with anyio.move_on_after(0.1):
            await anyio.sleep_forever()

    assert elapsed_over(work) == timedelta(days=3 * 365, seconds=0.1)


def test_a_step_moves_the_wall_clock_and_not_the_timers():
    async def main(virtual):
        before = anyio.current_time()
        virtual.step(timedelta(hours=-2))
        return virtual.clock.now() - START, anyio.current_time() - before

    assert run_in_virtual_time(main, start=START) == (timedelta(hours=-2), 0)


def test_a_start_without_a_zone_is_refused():
    with pytest.raises(ValueError, match="no time zone"):
        run_in_virtual_time(anyio.sleep, start=START.replace(tzinfo=None))


@pytest.mark.parametrize(("module", "name"), [(anyio.to_thread, "run_sync"), (asyncio, "to_thread")])
def test_time_stands_still_while_a_thread_works(module, name):
    assert elapsed_over(lambda _: getattr(module, name)(time.sleep, 0.12)) == timedelta(0)


def test_a_child_process_is_waited_for():
    async def main(_):
        with anyio.fail_after(600):
            done = await anyio.run_process([sys.executable, "-c", "import time; time.sleep(0.1); print(7)"])
        await anyio.sleep(86_400)
        return done.stdout

    assert run_in_virtual_time(main, start=START) == b"7\n"


def test_a_child_process_can_be_timed_out():
    async def main(_):
        with anyio.move_on_after(0.1) as scope:
            await anyio.run_process([sys.executable, "-c", "import time; time.sleep(600)"])
        return scope.cancelled_caught

    assert run_in_virtual_time(main, start=START)


def test_a_reader_that_sleeps_on_a_full_socket_does_not_stop_time():
    size = 20_000_000

    async def flood(_, writer):
        writer.write(bytes(size))
        writer.close()

    async def work(_):
        async with await asyncio.start_server(flood, "127.0.0.1", 0) as server:
            reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
            await anyio.sleep(60)
            assert len(await reader.read()) == size
            writer.close()

    assert elapsed_over(work) == timedelta(seconds=60)


def test_apscheduler_fires_by_the_virtual_clock_and_gets_the_real_one_back():
    async def main(virtual):
        fired = []

        async def job():
            fired.append(virtual.clock.now())

        scheduler = AsyncIOScheduler(timezone=UTC)
        scheduler.add_job(job, "cron", hour=9)
        scheduler.start()
        await anyio.sleep(7 * 86_400)
        scheduler.shutdown()
        return fired

    assert run_in_virtual_time(main, start=START) == [START + timedelta(days=n, hours=9) for n in range(7)]
    assert sys.modules["apscheduler.schedulers.base"].datetime is datetime


def test_many_large_streams_take_exactly_their_scripted_time_on_a_busy_machine(busy_machine):
    big = text_of(250_000)
    took = []

    def model(asked):
        return Say(big if len(asked.raw) > len(big) else "ok", seconds=100, output_tokens=9)

    async def session(virtual, client, number):
        await anyio.sleep(number % 7)
        for _ in range(2):
            began = virtual.clock.now()
            await ask(client, user(marked(big if number < 8 else "hi")), stream=True)
            took.append(virtual.clock.now() - began)

    async def main(virtual):
        sim = Simulator(model, clock=virtual.clock, keep_bodies=False)
        async with connected(sim) as client, anyio.create_task_group() as group:
            for number in range(60):
                group.start_soon(session, virtual, client, number)
        return {(exchange.started_at - START).total_seconds() for exchange in sim.exchanges}

    starts = run_in_virtual_time(main, start=START)
    assert took == [timedelta(seconds=100)] * 120
    assert starts == {*range(7), *range(100, 107)}


def test_a_deadline_ends_a_hanging_stream_which_is_still_billed():
    async def work(virtual):
        sim = Simulator(turns(Broken(Say("never", output_tokens=40), "hang")), clock=virtual.clock)
        async with connected(sim) as client:
            with virtual.clock.move_on_at(START + timedelta(seconds=200)):
                await ask(client, user("hi"), stream=True)
            assert virtual.clock.now() == START + timedelta(seconds=200)
        assert sim.billed.output == 40

    assert elapsed_over(work) < timedelta(seconds=201)


def test_time_waits_for_bytes_that_the_kernel_is_holding_back():
    async def greet(_, writer):
        # A corked socket keeps a short write for 200 ms, as a busy kernel might.
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
        writer.write(b"hello\n")
        writers.append(writer)

    async def work(_):
        async with await asyncio.start_server(greet, "127.0.0.1", 0) as server:
            reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
            assert await reader.readline() == b"hello\n"
            for each in (writer, *writers):
                each.close()

    if not hasattr(socket, "TCP_CORK"):
        pytest.skip("needs Linux's TCP_CORK")
    writers = []
    assert elapsed_over(work) == timedelta(0)
