"""Actors."""

import asyncio
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

from callsheet import ActorDied, Client, as_completed, get_client, wait


class Log:
    kind = "log"

    def __init__(self, *items):
        self.items = list(items)

    def add(self, item):
        self.items.append(item)
        return len(self.items)

    def divide(self, by):
        return 1 / by

    def crash(self):
        os.abort()


class Gate:
    def __init__(self):
        self.opened = asyncio.Event()
        self.order = []

    async def enter(self, name):
        self.order.append(name)
        await self.opened.wait()
        return 1 / name

    def open(self):
        self.order.append("open")
        self.opened.set()


def test_calls_keep_their_order_and_attributes_can_be_read(client):
    log = client.submit(Log, actor=True).result()
    for number in range(2000):
        log.add(number, separate_thread=False)
    assert (log.items, log.kind) == (list(range(2000)), "log")
    assert not hasattr(log, "missing")
    assert not hasattr(log, "__dask_graph__")


def test_a_calls_future_works_wherever_a_tasks_does(client):
    log = client.submit(Log, client.submit(str, 0), actor=True).result()
    calls = [log.add(client.submit(str, 1)), log.add("2")]
    assert wait(calls).done == set(calls)
    assert client.gather({"calls": calls}) == {"calls": [2, 3]}
    assert client.submit(sum, calls).result() == 5
    assert set(as_completed(calls)) == set(calls)
    assert log.items == ["0", "1", "2"]


def test_waiting_for_tasks_covers_the_calls_that_they_did_not_wait_for(client):
    future = client.submit(Log, actor=True)
    wait(client.map(lambda log, number: log.add(number) and None, [future] * 50, range(50)))
    assert sorted(client.gather(future).items) == list(range(50))


def test_a_reply_is_not_changed_by_later_calls(client):
    class Weights:
        def __init__(self, data):
            self.data = data

        def read(self):
            return self.data

        def add(self, update):
            self.data += update

    weights = client.submit(Weights, np.zeros(200_000), actor=True).result()
    replies = [(weights.read(), weights.add(np.ones(200_000)))[0] for _ in range(5)]
    assert [set(reply.result()) for reply in replies] == [{0}, {1}, {2}, {3}, {4}]


def test_async_methods_start_in_order_and_let_later_calls_run(client):
    gate = client.submit(Gate, actor=True).result()
    good, bad = gate.enter(2), gate.enter(0)
    assert (gate.order, good.done()) == ([2, 0], False)
    gate.open()
    assert good.result() == 0.5
    assert isinstance(bad.exception(), ZeroDivisionError)


def test_a_function_can_make_the_actor(client):
    gate = client.submit(lambda: Gate(), actor=True)
    entered = gate.result().enter(4)
    client.submit(lambda gate: gate.open(), gate).result().result()
    assert entered.result() == 0.25


def test_an_async_call_keeps_its_time_limit_whether_it_awaits_or_blocks(client):
    class Stuck:
        async def wait(self):
            await asyncio.Event().wait()

        async def block(self):
            threading.Event().wait()

        def answer(self):
            return 42

    waiting, blocked = (client.submit(Stuck, actor=True, time_limit=1).result() for _ in range(2))
    cancelled, late = waiting.wait(), [blocked.block(), blocked.block()]
    with pytest.raises(TimeoutError, match="time limit"):
        cancelled.result()
    assert waiting.answer().result() == 42
    for call in late:
        with pytest.raises(TimeoutError, match="event loop is blocked"):
            call.result()


def test_a_named_actor_outlives_its_client_until_it_is_cancelled(cluster, client):
    with Client(cluster) as other:
        other.submit(Log, actor=True, actor_name="shared").result().add("left")
    log = client.get_actor("shared")
    assert log.items == ["left"]
    with pytest.raises(ValueError, match="shared"):
        client.submit(Log, actor=True, actor_name="shared")
    client.cancel(log)
    with pytest.raises(ActorDied):
        log.add(1).result()
    with pytest.raises(LookupError, match="shared.*actor_name="):
        client.get_actor("shared")


def test_errors_of_constructors_methods_and_processes(client):
    with pytest.raises(TypeError, match="unexpected keyword"):
        client.submit(Log, colour="red", actor=True).result()
    log = client.submit(Log, actor=True).result()
    with pytest.raises(ZeroDivisionError):
        log.divide(0).result()
    assert log.divide(2).result() == 0.5
    with pytest.raises(ActorDied):
        log.crash().result()


def test_the_error_of_a_call_that_nobody_waits_for_is_logged(client, capfd):
    gate = client.submit(Gate, actor=True).result()
    # The gate keeps the call from failing before its future has been dropped.
    gate.enter(0)
    gate.open().result()
    gate.enter(1).result()
    assert "ZeroDivisionError" in capfd.readouterr().err


@pytest.mark.parametrize("first", ["import dask", "pass"])
def test_futures_and_handles_are_task_refs_whenever_dask_is_imported(cluster, first):
    program = f"""
import sys
{first}
from callsheet import Client
client = Client(scheduler_file={cluster.scheduler_file!r})
future, actor = client.submit(abs, -1), client.submit(dict, actor=True).result()
assert ("dask" in sys.modules) == {first != "pass"}
from dask.task_spec import TaskRef
assert isinstance(future, TaskRef) and isinstance(actor, TaskRef)
assert future.key.startswith("abs-") and client.submit(str, future).result() == "1"
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_what_goes_through_a_call_ends_with_its_last_holder(client, eventually):
    class Relay:
        kept = None

        def swap(self, new):
            old, self.kept = self.kept, new
            return old

        def process(self):
            return os.getpid()

        def start(self):
            return get_client().submit(np.ones, 1_000_000, pure=False)

    relay, guest = client.submit(Relay, actor=True).result(), client.submit(Relay, actor=True).result()
    guest.swap(7)
    pid = guest.process().result()
    relay.swap({"guest": guest}).result()
    del guest
    assert relay.swap(None).result()["guest"].swap(None).result() == 7
    eventually(lambda: not os.path.exists(f"/proc/{pid}"))
    started = relay.start().result()
    key = started.key
    assert started.result().sum() == 1_000_000 and key in client.who_has()
    del started
    eventually(lambda: key not in client.who_has())
