"""Tasks that run again, and actors whose calls are replayed."""

import asyncio
import os
import random
import signal
import time

import dask
import dask.array as da
import dask.bag as db
import numpy as np
import pandas as pd
import pytest

from callsheet import ActorDied, Client, get_client, read_only
from callsheet._actor import Interface
from callsheet._replay import is_same


def classes():
    """Made here, so that they are pickled whole."""

    class Counter:
        total = 0

        def __init__(self):
            self.weights = np.zeros(200_000)

        def add(self, amount):
            self.total += amount
            return self.total

        def reset(self):
            self.total = 0

        def get(self):
            return self.total

        def get_weights(self):
            return self.weights

        def copy_weights(self):
            return self.weights[: self.total].copy()

        @read_only
        def peek(self):
            return self.total

    class Dice:
        def __init__(self):
            self.rolls = []

        def roll(self):
            import numpy

            self.rolls.append((random.random(), numpy.random.random()))

        def stamp(self):
            self.rolls.append(time.time())
            return self.rolls[-1]

        def faces(self):
            return {object() for _ in range(3)}, np.full(10_000, np.nan)

        @read_only
        def pid(self):
            return os.getpid()

    def crash_once(marker):
        if not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    return Counter, Dice, crash_once


Counter, Dice, crash_once = classes()


def test_a_rerun_gets_its_first_replies_but_reads_afresh_what_is_marked_or_large(client, tmp_path):
    def step(counter):
        seen = counter.get().result(), counter.peek().result(), counter.total, len(counter.get_weights().result())
        added = counter.add(5).result()
        crash_once(tmp_path / "crashed")
        return seen, added

    counter = client.submit(Counter, actor=True).result()
    assert client.submit(step, counter).result() == ((0, 5, 5, 200_000), 5)
    assert counter.total == 5


def test_the_nested_tasks_of_a_rerun_repeat_no_update(client, tmp_path):
    def parent(counter):
        inner = get_client()
        inner.gather(inner.map(lambda amount, counter: counter.add(amount).result(), [1, 10], counter=counter))
        crash_once(tmp_path / "crashed")

    counter = client.submit(Counter, actor=True).result()
    client.submit(parent, counter).result()
    assert counter.total == 11


def test_a_nested_task_keeps_its_place_though_others_are_submitted_in_one_attempt_only(client, tmp_path):
    def parent(counter):
        inner = get_client()
        if not (tmp_path / "crashed").exists():
            inner.submit(abs, -1).result()
        inner.gather(inner.map(lambda amount: counter.add(amount).result(), [1, 10]))
        crash_once(tmp_path / "crashed")

    counter = client.submit(Counter, actor=True).result()
    client.submit(parent, counter).result()
    assert counter.total == 11


@pytest.mark.parametrize("collection", ["delayed", "array", "bag"])
def test_the_tasks_of_a_nested_graph_repeat_no_update_though_its_keys_are_random(client, tmp_path, collection):
    def parent(counters):
        def add(number, _=None):
            counters[int(number) % 2].add(10 ** int(number)).result()
            return np.zeros(1)

        if collection == "delayed":
            graph = dask.delayed(len)([dask.delayed(add)(number) for number in range(12)])
        elif collection == "array":
            graph = da.arange(12, chunks=1).map_blocks(lambda b, _: add(b[0]), os.urandom(8), meta=np.zeros(0)).sum()
        else:
            graph = db.from_sequence(range(12), npartitions=12).map(add, os.urandom(8)).count()
        graph.compute()
        crash_once(tmp_path / "crashed")

    counters = [client.submit(Counter, actor=True).result() for _ in range(2)]
    client.submit(parent, counters).result()
    assert [counter.total for counter in counters] == [10101010101, 101010101010]


def test_a_rerun_joins_a_call_that_is_still_under_way(client, tmp_path, eventually):
    class Slow:
        def __init__(self):
            self.begun, self.gate = 0, asyncio.Event()

        async def work(self):
            self.begun += 1
            await self.gate.wait()
            return self.begun

        async def open(self):
            self.gate.set()

    def step(slow):
        call = slow.work()
        assert slow.begun
        crash_once(tmp_path / "crashed")
        slow.open()
        return call.result()

    assert client.submit(step, client.submit(Slow, actor=True).result()).result() == 1


def test_a_rerun_that_calls_another_method_fails_with_the_remedy(client, tmp_path):
    def step(counter):
        if (tmp_path / "crashed").exists():
            counter.reset()
        else:
            counter.add(1).result()
            crash_once(tmp_path / "crashed")

    counter = client.submit(Counter, actor=True).result()
    with pytest.raises(RuntimeError, match=r"was then `add` and is now `reset`.*`once`"):
        client.submit(step, counter).result()
    assert counter.total == 1


def test_a_call_that_has_been_made_is_not_shown_as_cancelled(client):
    call = client.submit(Counter, actor=True).result().add(1)
    client.cancel([call])
    assert (call.cancel(), call.cancelled(), call.result()) == (False, False, 1)


def test_only_a_method_that_plainly_changes_nothing_is_a_getter():
    class Tricky(Counter):
        @property
        def ticket(self):
            return self.add(1)

        def through_property(self):
            return self.ticket

        def through_call(self):
            return self.queue.get()

        def in_place(self, update):
            weights = self.weights
            weights += update

    assert Interface.of(Tricky).getters == ("copy_weights", "get", "get_weights", "peek")


def test_the_global_random_generators_come_back_with_a_logged_actor(client):
    dice = client.submit(Dice, actor=True, durability="logged").result()
    for _ in range(2):
        client.checkpoint(dice)
        dice.roll()
        dice.faces()
        before = dice.rolls
        os.kill(dice.pid().result(), signal.SIGKILL)
        assert dice.rolls == before


def test_a_replay_with_other_replies_fails_and_leaves_its_backup_on_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with Client(n_workers=2, dashboard_address=None, silence_logs=True) as client:
        dice = client.submit(Dice, actor=True, actor_name="dice", durability="logged").result()
        client.checkpoint(dice)
        dice.stamp().result()
        os.kill(dice.pid().result(), signal.SIGKILL)
        with pytest.raises(ActorDied, match="`Dice::stamp` gave another reply"):
            dice.stamp().result()
        assert len(client.restore("dice", durability="checkpointed").rolls) == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda n: {"a": [n, float("nan")], "b": {n, "text"}},
        lambda n: np.array([[n, np.nan]]).T,
        lambda n: pd.DataFrame({"x": [n, None], "y": ["a", "b"]}),
        lambda n: ValueError(np.float32(n)),
    ],
)
def test_replies_are_compared_by_value(make):
    assert is_same(make(1), make(1))
    assert not is_same(make(1), make(2))
