"""A result that cannot be pickled stays in its executor."""

import os
import signal
import threading
import weakref

import dask
import pytest

from callsheet import Client, Event, LocalCluster, SerializationError, get_client, get_worker, wait


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=2, threads_per_worker=2, dashboard_address=":0", silence_logs=True) as cluster:
        yield cluster


@pytest.fixture
def make():
    return lambda: {"lock": threading.Lock(), "pid": os.getpid(), "worker": get_worker().name}


@pytest.fixture
def is_at_home():
    return lambda value, *others: value["pid"] == os.getpid()


def test_its_dependents_run_where_it_is(client, make, is_at_home):
    value = client.submit(make, workers="worker-0")
    elsewhere = client.submit(bytes, 1_000_000, workers="worker-1")
    inner = client.submit(dict, value)
    assert all(client.gather(client.map(is_at_home, [value, inner] * 50, [elsewhere] * 100, range(100))))
    assert (value.status, value.type) == ("finished", dict)
    with pytest.raises(SerializationError, match=r"_thread\.lock.*pass its future to a task"):
        value.result()


def test_graphs_pass_it_on(client, make, is_at_home):
    assert all(dask.compute(*map(dask.delayed(is_at_home), [dask.delayed(make)()] * 3, range(3))))


def test_it_is_freed_with_its_future(client, tmp_path, eventually):
    def make():
        weakref.finalize(value := threading.Event(), (tmp_path / "freed").touch)
        return value

    future = client.submit(make)
    assert client.submit(lambda event: event.is_set(), future).result() is False
    assert not (tmp_path / "freed").exists()
    del future
    eventually((tmp_path / "freed").exists)


def test_it_is_made_again_when_its_executor_dies(client, make, is_at_home):
    value = client.submit(make)
    pid = client.submit(dict.get, value, "pid").result()
    os.kill(pid, signal.SIGKILL)
    assert client.submit(is_at_home, value).result()
    assert client.submit(dict.get, value, "pid", pure=False).result() != pid


def test_a_task_that_cannot_be_beside_it_says_why(client, make, is_at_home):
    first, second = (client.submit(make, workers=name, pure=False) for name in ("worker-0", "worker-1"))
    with pytest.raises(ValueError, match="cannot be pickled.*make both in one task"):
        client.submit(is_at_home, first, second).result()
    with pytest.raises(ValueError, match="stays on worker-0.*same workers"):
        client.submit(is_at_home, first, workers="worker-1").result()
    client.rebalance([first, second])


def test_a_reader_that_waits_for_another_reader_does_not_hang(client, make, is_at_home):
    value = client.submit(make)

    def outer(own):
        return get_client().submit(is_at_home, value).result()

    assert client.submit(outer, value).result()


def test_a_reader_that_waits_for_the_executor_can_be_cancelled(client, make, tmp_path, eventually):
    def hold(value):
        (tmp_path / "holding").touch()
        while not (tmp_path / "done").exists():
            os.sched_yield()

    value = client.submit(make)
    holder = client.submit(hold, value)
    eventually((tmp_path / "holding").exists)
    waiting = client.submit(lambda value: (tmp_path / "ran").touch(), value)
    eventually(lambda: waiting.key in sum(client.processing().values(), ()))
    waiting.cancel()
    eventually(lambda: sum(worker["assigned"] for worker in client._workers()) == 1)
    (tmp_path / "done").touch()
    wait(holder)
    assert not (tmp_path / "ran").exists()


def test_it_stays_through_a_restart_of_the_scheduler_and_is_made_again_after_a_retirement(make, is_at_home):
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=":0", silence_logs=True) as client:
        value = client.submit(make)
        pid, worker = client.submit(lambda value: (value["pid"], value["worker"]), value).result()
        os.kill(client._status()["scheduler_pid"], signal.SIGKILL)
        Event("back").set()
        assert set(client.gather(client.map(lambda value, _: value["pid"], [value] * 20, range(20)))) == {pid}
        with pytest.warns(UserWarning, match="1 result"):
            client.retire_workers([worker])
        assert client.submit(is_at_home, value).result()
