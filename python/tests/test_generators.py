"""Generators, whose items are read while they run."""

import asyncio
import itertools
import os
import pickle
import signal
import time

import numpy as np
import pytest

from callsheet import Client, Event, SerializationError, Variable, get_client


def blocks(count, size):
    for number in range(count):
        yield np.full(size, number)


@pytest.mark.parametrize("size", [0, 10_000, 1_000_000])
@pytest.mark.parametrize("count", [0, 40])
def test_each_item_is_a_future_that_other_tasks_can_take(client, count, size):
    sums = [client.submit(np.sum, block) for block in client.stream(blocks, count, size=size)]
    assert client.gather(sums) == [number * size for number in range(count)]


def test_an_item_can_be_read_while_its_generator_runs(client):
    def two():
        yield "first"
        Event("read").wait()
        yield "second"

    stream = client.submit(two, num_returns="streaming")
    assert next(stream).result() == "first"
    with pytest.raises(TimeoutError, match=r"item 1 of `two`"):
        stream.next(timeout=0.05)
    Event("read").set()
    assert client.gather(list(stream)) == ["second"]
    assert list(stream) == []


def test_a_generator_stays_so_many_items_ahead_and_is_closed_with_its_stream(client, tmp_path, eventually):
    def endless():
        try:
            for number in itertools.count():
                (tmp_path / str(number)).touch()
                yield number
        finally:
            (tmp_path / "closed").touch()

    with client.stream(endless, prefetch=3) as stream:
        taken = [next(stream) for _ in range(5)]
        eventually((tmp_path / "7").exists)
        # Both slots are free for these only once the generator waits.
        assert client.gather([client.submit(int, workers=name, pure=False) for name in client.nthreads()]) == [0, 0]
        assert not (tmp_path / "8").exists()
    eventually((tmp_path / "closed").exists)
    assert client.gather(taken) == [0, 1, 2, 3, 4]


def test_an_item_is_as_it_was_when_it_was_yielded(client):
    def reusing():
        buffer = np.zeros(500_000)
        for _ in range(4):
            buffer += 1
            yield buffer

    assert [block[-1] for block in client.gather(list(client.stream(reusing)))] == [1, 2, 3, 4]


def test_an_exception_comes_after_the_items_before_it(client):
    stream = client.stream(lambda: (1 // number for number in (1, 1, 0, 1)))
    taken = [next(stream), next(stream)]
    with pytest.raises(ZeroDivisionError):
        next(stream)
    assert client.gather(taken) == [1, 1]
    assert list(stream) == []


def test_a_failure_is_mistaken_neither_for_the_end_nor_for_a_wait_that_has_timed_out(client):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(client.stream(lambda: next(iter([]))))
    with pytest.raises(RuntimeError, match="TimeLimitExceeded"):
        client.stream(time.sleep, 60, time_limit=0.01).next(timeout=60)


def test_a_generator_that_waits_for_its_reader_leaves_a_retiring_worker():
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        first = next(iter(client.nthreads()))
        stream = client.stream(blocks, 9, 100_000, prefetch=2, workers=first, allow_other_workers=True)
        items = [next(stream)]
        client.retire_workers([first])
        assert [block[0] for block in client.gather([*items, *stream])] == list(range(9))


def test_async_generators_and_async_readers(client):
    async def letters():
        for letter in "abc":
            await asyncio.sleep(0)
            yield letter

    async def read():
        return [await future async for future in client.stream(letters)]

    assert asyncio.run(read()) == ["a", "b", "c"]


def test_tasks_read_streams_and_yield_futures_on_one_slot():
    def doubled():
        for block in get_client().stream(blocks, 5, 1000, prefetch=1):
            yield get_client().submit(lambda block: 2 * int(block[0]), block)

    with Client(n_workers=1, threads_per_worker=1, dashboard_address=None) as client:
        assert [item.result().result() for item in client.stream(doubled, prefetch=1)] == [0, 2, 4, 6, 8]


def test_a_stream_may_be_larger_than_memory():
    with Client(n_workers=1, threads_per_worker=1, memory_limit="200MB", dashboard_address=None) as client:
        items = list(client.stream(blocks, 50, 1_000_000))
        assert [item.result()[-1] for item in items] == list(range(50))


def test_mistakes_say_what_to_do(client):
    with pytest.raises(SerializationError, match=r"client\.stream"):
        client.submit(blocks, 1, 1).result()
    with pytest.raises(TypeError, match="must yield its items"):
        next(client.stream(int))
    with pytest.raises(ValueError, match="prefetch= must be from 1"):
        client.stream(blocks, 1, 1, prefetch=0)
    with pytest.raises(TypeError, match="pass on its futures"):
        pickle.dumps(client.stream(blocks, 1, 1))


@pytest.mark.parametrize("victim", ["executor", "worker", "scheduler"])
@pytest.mark.parametrize("size", [1, 200_000])
def test_after_a_death_each_item_arrives_once_and_each_update_counts_once(victim, size):
    class Log:
        def __init__(self):
            self.entries = []

        def add(self, entry):
            self.entries.append(entry)

    def logged(log):
        for block in blocks(12, size):
            log.add(int(block[0]))
            Variable("executor").set(os.getpid())
            Variable("worker").set(os.getppid())
            yield block

    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        log = client.submit(Log, actor=True, durability="logged").result()
        stream = client.stream(logged, log, prefetch=2)
        items = [next(stream) for _ in range(5)]
        pid = client._status()["scheduler_pid"] if victim == "scheduler" else Variable(victim).get()
        os.kill(pid, signal.SIGKILL)
        items += stream
        assert [block[0] for block in client.gather(items)] == log.entries == list(range(12))


def test_a_generator_that_yields_other_items_when_it_runs_again_fails(client, tmp_path):
    def clock():
        yield time.time()
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        yield time.time()

    stream = client.stream(clock)
    next(stream)
    with pytest.raises(RuntimeError, match="yields other items than before; make it repeatable"):
        next(stream)
