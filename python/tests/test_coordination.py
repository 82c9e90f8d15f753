"""Locks, semaphores, events, queues and variables."""

import asyncio
import os
import pickle
import signal
import subprocess
import sys
from contextlib import ExitStack
from subprocess import PIPE

import pytest
from dashboard import api

from callsheet import ActorDied, Client, Event, Lock, Queue, Semaphore, Variable, wait
from callsheet._coordination.link import ACTOR_NAME


def waiters(client):
    return sum(actor["parked"] for actor in api(client, "actors")["actors"] if actor["state"] == "alive")


def stored(client, key_id):
    return bool(client._connection.holdings([key_id]))


def test_a_lock_keeps_tasks_from_losing_updates(client):
    def add_one(lock, total):
        with lock:
            total.set(total.get() + 1)

    lock, total = Lock(), Variable()
    total.set(0)
    client.gather([client.submit(add_one, lock, total, pure=False) for _ in range(6)])
    assert total.get() == 6
    assert not lock.locked()


def test_a_waiter_that_timed_out_takes_nothing(client):
    lock, queue = Lock("timed"), Queue()
    assert lock.acquire()
    assert not Lock("timed").acquire(timeout="10ms")
    assert not pickle.loads(pickle.dumps(lock)).acquire(blocking=False)
    lock.release()
    assert not lock.locked()
    with pytest.raises(RuntimeError, match="Released too often"):
        lock.release()
    with pytest.raises(TimeoutError):
        queue.get(timeout=0.01)
    queue.put(1)
    assert queue.get(timeout=0) == 1


def test_a_semaphore_counts_its_leases(client):
    semaphore = Semaphore(2, "database")
    assert [semaphore.acquire(timeout=0) for _ in range(3)] == [True, True, False]
    assert client.submit(Semaphore.get_value, semaphore).result() == 2
    with pytest.raises(ValueError, match="max_leases=2"):
        Semaphore(3, "database").acquire()
    semaphore.close()
    assert semaphore.get_value() == 0


def test_more_tasks_than_slots_can_wait_for_an_event(client):
    event, arrivals = Event(), Queue()
    futures = client.map(lambda i: arrivals.put(i) or event.wait(), range(3))
    assert sorted(arrivals.get(batch=3)) == [0, 1, 2]
    assert not event.is_set() and not event.wait(0.01)
    event.set()
    assert client.gather(futures) == [True] * 3
    event.clear()
    assert not event.is_set()


def test_a_full_queue_holds_back_its_producer(client):
    queue = Queue("narrow", maxsize=2)
    producer = client.submit(lambda: [Queue("narrow").put(i) for i in range(6)])
    assert [queue.get() for _ in range(4)] == [0, 1, 2, 3]
    producer.result()
    with pytest.raises(TimeoutError, match="full"):
        queue.put(9, timeout=0.01)
    with pytest.raises(ValueError, match="never fits"):
        queue.get(batch=3)
    assert queue.qsize() == 2
    assert (queue.get(batch=True), queue.get(batch=True)) == ([4, 5], [])


def test_a_closed_queue_drops_its_values(client):
    first, second = Queue("closing"), Queue("closing")
    first.put(1)
    first.close()
    assert second.qsize() == 1
    second.close()
    assert second.qsize() == 0


def test_futures_outlive_their_client_and_are_freed_when_replaced(cluster, client, eventually):
    with Client(cluster) as other:
        future = other.submit(bytes, 1 << 20)
        wait(future)
        task = future._remote.id()
        Variable("best").set(future)
        Queue("results").put({"nested": other.scatter(7)})
    assert Queue("results").get()["nested"].result() == 7
    assert client.submit(len, Variable("best").get()).result() == 1 << 20
    assert stored(client, task)
    Variable("best").delete()
    eventually(lambda: not stored(client, task))
    with pytest.raises(TimeoutError, match="no value"):
        Variable("best").get(timeout=0)


def test_a_lock_is_freed_when_its_holder_dies_or_closes(cluster, client):
    class Holder:
        def hold(self, lock):
            self.lock = lock
            lock.acquire()
            return os.getpid()

    lock, holder = Lock(), client.submit(Holder, actor=True).result()
    pid = holder.hold(lock).result()
    assert lock.locked()
    os.kill(pid, signal.SIGKILL)
    with Client(cluster):
        borrowed = Lock(lock.name)
        assert borrowed.acquire(timeout=30)
    assert lock.acquire(timeout=20)
    lock.release()


@pytest.mark.parametrize("victim", ["executor", "worker"])
def test_a_lock_is_freed_when_its_holder_dies_on_another_machine(victim):
    class Holder:
        def hold(self, lock):
            self.lock = lock
            lock.acquire()
            return os.getpid()

    def move_away():
        from callsheet import _processes

        _processes._space = lambda: "another machine"

    with Client(n_workers=1, threads_per_worker=1, restart_workers=False, dashboard_address=None) as client:
        doomed, kept = Lock(), Lock()
        assert not doomed.locked()
        client.cluster.scale(2)
        client.wait_for_workers(2)
        client.run(move_away, workers="worker-1")
        holders = [client.submit(Holder, actor=True, workers="worker-1").result() for _ in range(2)]
        holders[0].hold(kept).result()
        pid = holders[1].hold(doomed).result()
        os.kill(pid if victim == "executor" else client.cluster.workers["worker-1"].pid, signal.SIGKILL)
        assert doomed.acquire(timeout=30)
        assert kept.acquire(timeout=30) if victim == "worker" else kept.locked()


def test_a_lock_is_freed_when_a_client_is_killed_on_another_machine():
    program = """
import sys
from callsheet import Client, Lock, _processes

_processes._space = lambda: "another machine"
client, lock = Client(scheduler_file=sys.argv[1]), Lock(sys.argv[2])
print(lock.acquire(), flush=True)
sys.stdin.read()
"""
    with Client(n_workers=1, threads_per_worker=1, dashboard_address=None) as client, ExitStack() as stack:
        holders = {}
        for name in ("kept", "doomed"):
            command = [sys.executable, "-c", program, client.scheduler_file, name]
            holders[name] = stack.enter_context(subprocess.Popen(command, stdin=PIPE, stdout=PIPE))
            assert holders[name].stdout.readline() == b"True\n"
        holders["doomed"].kill()
        assert Lock("doomed").acquire(timeout=30)
        assert Lock("kept").locked()


def test_a_cancelled_task_takes_no_item(client, eventually):
    queue = Queue()
    getter = client.submit(queue.get)
    eventually(lambda: waiters(client) == 1)
    getter.cancel()
    eventually(lambda: waiters(client) == 0)
    queue.put("kept")
    assert queue.get(timeout=20) == "kept"


def test_an_item_that_cannot_be_read_stays_in_the_queue(client):
    class Unreadable:
        def __reduce__(self):
            return int, ("not a number",)

    queue = Queue()
    queue.put(Unreadable())
    with pytest.raises(TypeError, match="Could not deserialize"):
        queue.get()
    assert queue.qsize() == 1


def test_an_abandoned_await_takes_nothing(cluster):
    async def main():
        async with Client(cluster, asynchronous=True):
            queue, lock = await Queue(), Lock()
            async with lock:
                for waiting in (queue.get(), lock.acquire()):
                    with pytest.raises(TimeoutError):
                        await asyncio.wait_for(waiting, 0.02)
            await queue.put(1)
            return await queue.get(timeout=20), await lock.locked()

    assert asyncio.run(main()) == (1, False)


def test_lost_state_is_an_error_once(client):
    variable = Variable()
    variable.set(1)
    client.cancel(client.get_actor(ACTOR_NAME))
    with pytest.raises(ActorDied, match="lost its state"):
        variable.get()
    variable.set(2)
    assert variable.get() == 2


def test_a_queue_that_starts_afresh_keeps_its_maxsize(client):
    queue = Queue(maxsize=1)
    client.cancel(client.get_actor(ACTOR_NAME))
    with pytest.raises(ActorDied, match="lost its state"):
        queue.get()
    queue.put(1)
    with pytest.raises(TimeoutError, match="full"):
        queue.put(2, timeout=0)
