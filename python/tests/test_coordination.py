"""Locks, semaphores, events, queues and variables."""

import asyncio
import os
import pickle
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import PurePath
from subprocess import PIPE

import pytest

from callsheet import Client, Event, Lock, Queue, Semaphore, Variable, get_client, wait


@pytest.fixture
def own():
    """A cluster whose processes a test may kill."""
    with Client(n_workers=1, threads_per_worker=1, dashboard_address=None, silence_logs=True) as client:
        yield client


def kill_the_worker(client):
    (worker,) = client._workers()
    os.kill(worker["pid"], signal.SIGKILL)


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


def test_a_lock_is_freed_when_its_holders_worker_dies(own):
    lock = Lock()
    assert own.submit(lambda: vars(sys).setdefault("held", lock).acquire()).result()
    assert lock.locked()
    kill_the_worker(own)
    assert lock.acquire(timeout=30)


def test_a_lock_is_freed_when_its_client_is_killed(client):
    program = """
import sys
from callsheet import Client, Lock

client, lock = Client(scheduler_file=sys.argv[1]), Lock(sys.argv[2])
print(lock.acquire(), flush=True)
sys.stdin.read()
"""
    with ExitStack() as stack:
        holders = {}
        for name in ("kept", "doomed"):
            command = [sys.executable, "-c", program, client.scheduler_file, name]
            holders[name] = stack.enter_context(subprocess.Popen(command, stdin=PIPE, stdout=PIPE))
            assert holders[name].stdout.readline() == b"True\n"
        holders["doomed"].kill()
        assert Lock("doomed").acquire(timeout=30)
        assert Lock("kept").locked()


def test_a_cancelled_task_takes_no_item(client, eventually):
    def take(queue, lock):
        with lock:
            queue.get()

    queue, lock = Queue(), Lock()
    getter = client.submit(take, queue, lock)
    eventually(lock.locked)
    getter.cancel()
    eventually(lambda: not lock.locked())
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


def test_equal_names_are_one_object(client):
    part = "".join(["pa", "rt"])
    Variable((part, part, 1, frozenset([0, 8]), PurePath("a"))).set("found")
    assert Variable(("part", part, 1.0, frozenset([8, 0]), PurePath("a"))).get(timeout=0) == "found"
    Event(1).set()
    assert not Event("1").is_set() and not Event((1,)).is_set()


def test_they_need_no_worker():
    with Client(n_workers=0, dashboard_address=None), Lock():
        Queue("alone").put(1)
        assert Queue("alone").get() == 1


def test_state_and_waiters_outlive_the_scheduler_and_every_worker(own):
    lock, queue, variable, began, go = Lock(), Queue(maxsize=2), Variable(), Event(), Event()
    assert lock.acquire()
    queue.put("first")
    variable.set(own.submit(bytes, 1 << 20))
    waiter = own.submit(lambda: began.set() or (go.wait(), queue.put("second")))
    began.wait()
    os.kill(own._status()["scheduler_pid"], signal.SIGKILL)
    go.set()
    waiter.result()
    kill_the_worker(own)
    assert len(variable.get().result()) == 1 << 20
    assert go.is_set() and not own.submit(lock.acquire, False).result()
    with pytest.raises(TimeoutError, match="full"):
        queue.put("third", timeout=0)
    assert queue.get(batch=True) == ["first", "second"]
    lock.release()
    assert own.submit(lock.acquire, False).result()


def test_timeouts_hold_while_the_scheduler_is_frozen(own):
    lock, queue, scheduler = Lock(), Queue(), own._status()["scheduler_pid"]
    os.kill(scheduler, signal.SIGSTOP)
    try:
        assert not lock.acquire(timeout=0.01)
        with pytest.raises(TimeoutError, match="may have stored"):
            queue.put(1, timeout=0)
    finally:
        os.kill(scheduler, signal.SIGCONT)
    assert not lock.locked()


def test_a_task_that_runs_again_repeats_no_update(client, tmp_path):
    def relay(inbox, outbox, total, lock):
        with lock:
            total.set(total.get() + 1)
        with pytest.raises(TimeoutError):
            inbox.get(timeout=0, batch=9)
        taken = [inbox.get(), *inbox.get(batch=2)]
        outbox.put({"some", "words", *taken})
        get_client().submit(outbox.put, "nested").result()
        if not (tmp_path / "crashed").exists():
            (tmp_path / "crashed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        outbox.put("last")
        return taken

    inbox, outbox, total = Queue(), Queue(), Variable()
    total.set(0)
    for number in range(4):
        inbox.put(number)
    assert client.submit(relay, inbox, outbox, total, Lock()).result() == [0, 1, 2]
    assert outbox.get(batch=True) == [{"some", "words", 0, 1, 2}, "nested", "last"]
    assert (inbox.get(batch=True), total.get()) == ([3], 1)


def test_a_lost_result_repeats_no_put_even_after_a_restart_of_the_scheduler(own):
    queue = Queue()
    result = own.submit(lambda: queue.put("once") or bytes(1 << 20))
    wait(result)
    os.kill(own._status()["scheduler_pid"], signal.SIGKILL)
    kill_the_worker(own)
    assert own.submit(len, result).result() == 1 << 20
    assert queue.get(batch=True) == ["once"]


def test_a_repeated_put_of_another_value_is_an_error(client):
    def produce(queue):
        queue.put(os.urandom(16))
        raise KeyError

    queue = Queue()
    with pytest.raises(RuntimeError, match="puts another value"):
        client.submit(produce, queue, retries=1).result()
    assert queue.qsize() == 1
