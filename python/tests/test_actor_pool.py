"""Actors that serve a model: calling them, restarting them, and pools of them."""

import asyncio
import itertools
import os
import signal
import time

import pytest

from callsheet import ActorDied, ActorPool


@pytest.fixture
def model():
    class Model:
        def __init__(self, seen, factor=2):
            self.seen, self.factor = seen, factor

        def __call__(self, value):
            self.seen.append(value)
            return value * self.factor

        def pid(self, seconds=0):
            time.sleep(seconds)
            return os.getpid()

        def die_once(self, marker):
            if marker is not None and not marker.exists():
                marker.touch()
                os._exit(1)
            return marker

        def die(self, _):
            os._exit(1)

    return Model


def test_only_an_actor_that_has_call_is_callable(client, model):
    assert client.submit(model, [], actor=True).result()(4).result() == 8
    assert client.submit(lambda: model([]), actor=True).result()(value=1).result() == 2
    assert not callable(client.submit(dict, actor=True).result())


def test_a_restarted_actor_is_made_again_from_its_first_arguments(client, model):
    factor = client.submit(int, "3")
    actor = client.submit(model, [0], factor, actor=True, durability="restarted").result()
    del factor
    for _ in range(2):
        assert (actor(5).result(), actor.seen) == (15, [0, 5])
        os.kill(actor.pid().result(), signal.SIGKILL)
        assert actor.seen == [0]
    assert client.recoveries(actor).count == 2


def test_a_pool_maps_an_endless_stream_in_order_and_reads_little_ahead(client, model):
    source = itertools.count()
    with ActorPool(model, [[]], {"factor": 3}, size=2) as pool:
        results = pool.map(source)
        assert list(itertools.islice(results, 500)) == list(range(0, 1500, 3))
        assert next(source) <= 500 + 32
        with pytest.raises(RuntimeError, match="another map"):
            next(pool.map([1]))
        results.close()
        assert sorted(pool.map(range(50), ordered=False)) == list(range(0, 150, 3))
        assert list(pool.map([])) == []
    assert pool.size == 0


def test_a_pool_sends_a_lost_batch_again_but_not_for_ever(client, model, tmp_path):
    batches = [None, tmp_path / "a", None, None, tmp_path / "b", None]
    with ActorPool(model, [[]], retries=1) as pool:
        assert list(pool.map(batches, method="die_once")) == batches
        with pytest.raises(ActorDied):
            list(pool.map([1], method="die"))
        assert list(pool.map([1])) == [2]


def test_a_pool_blames_no_batch_for_the_deaths_that_others_cause(client, model, tmp_path):
    class Overlapping(model):
        async def wait_or_die(self, marker):
            await asyncio.sleep(0.3 if marker is None else 0)
            return self.die_once(marker)

    batches = [None, tmp_path / "a", tmp_path / "b"]
    with ActorPool(Overlapping, [[]], retries=1) as pool:
        assert list(pool.map(batches, method="wait_or_die")) == batches
    with ActorPool(model, [[]], retries=0) as pool, pytest.raises(ActorDied):
        list(pool.map([tmp_path / "c", None], method="die_once"))


def test_a_pool_grows_while_it_is_busy_and_shrinks_at_rest(client, model, eventually):
    with ActorPool(model, [[]], size=(0, 2), idle_timeout=0.5) as pool:
        pids = set()
        for pid in pool.map(itertools.repeat(0.02), method="pid"):
            pids.add(pid)
            if len(pids) == 2:
                break
        eventually(lambda: pool.size == 0)
        assert list(pool.map([1])) == [2]


def test_a_pools_errors_reach_its_reader(client, model):
    with ActorPool(model, [[]]) as pool:
        with pytest.raises(TypeError, match="not iterable"):
            list(pool.map(5))
        with pytest.raises(TypeError, match="NoneType"):
            list(pool.map([1, None]))
        with pytest.raises(AttributeError, match="no method 'nothing'"):
            list(pool.map([1], method="nothing"))
    with ActorPool(model) as pool, pytest.raises(Exception, match="seen"):
        list(pool.map([1]))
