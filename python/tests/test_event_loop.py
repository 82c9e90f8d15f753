"""Every client has an event loop, on which its calls are awaited."""

import asyncio
import queue
import threading

import pytest

from callsheet import Client, Lock, get_client, wait


def test_calls_are_awaited_on_the_loop_and_block_elsewhere(client):
    async def work(x):
        assert client.asynchronous
        data = await client.scatter(x)
        futures = client.map(pow, [data, data], [2, 3])
        await wait(futures)
        async with Lock():
            return await futures[0].result(), await client.gather(futures), client.nthreads(asynchronous=False)

    assert client.sync(work, 3) == (9, [9, 27], client.nthreads())
    assert not client.asynchronous


def test_one_call_can_be_awaited_on_any_loop(client):
    async def work():
        assert not client.asynchronous
        return await client.gather(
            await asyncio.create_task(client.scatter([1, 2], asynchronous=True)), asynchronous=True
        )

    assert asyncio.run(work()) == [1, 2]


def test_sync_passes_on_errors_and_gives_up_in_time(client):
    async def fail():
        raise SystemExit(3)

    async def block_own_loop():
        client.sync(asyncio.sleep, 0, asynchronous=False)

    with pytest.raises(SystemExit):
        client.sync(fail)
    with pytest.raises(TimeoutError):
        client.sync(asyncio.Event().wait, callback_timeout="10ms")
    with pytest.raises(RuntimeError, match="cannot block"):
        client.sync(block_own_loop)


def test_the_loop_takes_callbacks_and_ends_with_its_client(cluster, eventually):
    threads = queue.SimpleQueue()
    with Client(cluster) as client:
        client.loop.add_callback(lambda: threads.put(threading.current_thread()))
        thread = threads.get()
        assert thread is not threading.current_thread()
    eventually(lambda: not thread.is_alive())
    with pytest.raises(RuntimeError, match="has ended"):
        client.sync(asyncio.sleep, 0)


def test_a_task_that_waits_in_sync_lends_out_its_slot(client):
    def outer():
        async def inner():
            return await get_client().submit(abs, -4, workers="worker-0")

        return get_client().sync(inner)

    assert client.submit(outer, workers="worker-0").result() == 4
