"""`run_on_scheduler`, and the handlers that it sets up."""

import asyncio
import os
import signal
from pathlib import Path

import pytest

from callsheet import Client, KilledWorker, LocalCluster, SchedulerPlugin, get_client


@pytest.fixture
def add_counter():
    def add_counter(dask_scheduler):
        seen = dask_scheduler.extensions["seen"] = []

        def count(comm, item):
            seen.append(item)
            return len(seen)

        dask_scheduler.handlers["count"] = count

    return add_counter


def test_clients_and_tasks_share_its_handlers(client, add_counter):
    def count(item):
        return get_client().sync(get_client().scheduler.count, item=item)

    async def count_on_loop():
        return await client.scheduler.count(item="last")

    client.run_on_scheduler(add_counter)
    assert sorted(client.gather(client.map(count, range(20)))) == list(range(1, 21))
    assert client.sync(count_on_loop) == 21
    assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.extensions["seen"][-1]) == "last"
    with pytest.raises(NotImplementedError, match="no handler 'tally'"):
        client.sync(client.scheduler.tally)


def test_errors_come_back_and_a_coroutine_holds_up_no_other_call(client):
    async def wait(dask_scheduler):
        dask_scheduler.gate = asyncio.Event()
        await dask_scheduler.gate.wait()
        dask_scheduler.log_event("gate", "passed")

    with pytest.raises(ZeroDivisionError):
        client.run_on_scheduler(divmod, 1, 0)
    with pytest.raises(NotImplementedError, match="Scheduler.tasks"):
        client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.tasks)
    assert client.run_on_scheduler(wait, wait=False) is None
    client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.gate.set())
    assert client.run_on_scheduler(lambda dask_scheduler: sorted(dask_scheduler.workers)) == sorted(client.nthreads())
    assert [message for _, message in client.get_events("gate")] == ["passed"]


def test_the_scheduler_answers_for_itself(client):
    future = client.submit(abs, -1, workers="worker-1")
    future.result()
    holders = client.sync(client.scheduler.who_has, keys=[future.key, "unknown"])
    workers = client.sync(client.scheduler.identity)["workers"]
    assert holders.pop("unknown") == []
    assert [workers[address]["name"] for address in holders[future.key]] == ["worker-1"]
    assert client.submit(lambda: get_client().scheduler.address).result() == client.cluster.scheduler_address


def test_it_needs_no_worker_outlives_the_scheduler_and_ends_with_the_cluster(tmp_path, eventually, add_counter):
    class Farewell(SchedulerPlugin):
        def close(self):
            (tmp_path / "closed").touch()

    def kill_scheduler(pid, dask_scheduler):
        os.kill(pid, signal.SIGKILL)
        return dask_scheduler.handlers["count"](None, "once")

    with LocalCluster(n_workers=0, dashboard_address=":0", silence_logs=True) as cluster, Client(cluster) as client:
        client.run_on_scheduler(add_counter)
        pid = client.run_on_scheduler(os.getpid)
        assert client.run_on_scheduler(kill_scheduler, client._status()["scheduler_pid"]) == 1
        assert (client.sync(client.scheduler.count, item=0), client.run_on_scheduler(os.getpid)) == (2, pid)

        with pytest.raises(KilledWorker, match="companion has died"):
            client.run_on_scheduler(os._exit, 1)
        assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.handlers) == {}
        client.register_plugin(Farewell())
        stat = Path(f"/proc/{client.run_on_scheduler(os.getpid)}/cmdline")
    eventually(lambda: not stat.exists() or not stat.read_bytes())
    assert (tmp_path / "closed").exists()


def test_a_plugin_that_would_miss_its_calls_is_refused(client):
    class Counter(SchedulerPlugin):
        def transition(self, *args, **kwargs):
            pass

    with pytest.raises(NotImplementedError, match="not its transition"):
        client.register_plugin(Counter())
