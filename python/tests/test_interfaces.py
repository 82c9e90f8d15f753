"""Other ways to use a client: awaited, as an executor, from a task, and by address."""

import asyncio
import concurrent.futures
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from callsheet import Client, LocalCluster, as_completed, rejoin, secede, wait, worker_client


def test_an_asynchronous_client_is_awaited():
    class Counter:
        def add(self, x):
            return x + 1

    async def main():
        async with LocalCluster(n_workers=1, dashboard_address=":0", asynchronous=True) as cluster:
            client = await Client(cluster, asynchronous=True)
            await client.wait_for_workers(1)
            futures = client.map(abs, await client.scatter([-1, -2]))
            assert (await wait(futures)).done == set(futures)
            assert await client.gather(futures) == [await futures[0], await futures[1].result()] == [1, 2]
            assert sorted([value async for _, value in as_completed(futures, with_results=True)]) == [1, 2]
            assert isinstance(await client.submit(lambda: 1 / 0).exception(), ZeroDivisionError)
            assert list((await client.run(int)).values()) == [0]
            counter = await client.submit(Counter, actor=True)
            assert await counter.add(1) == 2
            slow = client.submit(time.sleep, 600)
            with pytest.raises(TimeoutError):
                await slow.result(timeout=0.01)
            await client.cancel(slow)
            await client.close()
        return client.status, cluster.status

    assert asyncio.run(main()) == ("closed", "closed")


def test_the_executor_gives_standard_futures(client):
    with client.get_executor(retries=1) as pool:
        assert list(pool.map(pow, [2, 3], [2, 2])) == [4, 9]
        assert pool.submit(sorted, [1, -2], key=abs).result() == [1, -2]
        failed, slow = pool.submit(int, "x"), pool.submit(time.sleep, 600)
        assert slow.cancel()
        assert not concurrent.futures.wait([failed, slow]).not_done
        assert isinstance(failed.exception(), ValueError)
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(int)
    with pytest.raises(TypeError, match="colour"):
        client.get_executor(colour=1)


def test_as_current_holds_in_its_own_thread_alone(client, cluster):
    with Client(cluster, set_as_default=False) as other, concurrent.futures.ThreadPoolExecutor(1) as pool:
        with other.as_current():
            assert (Client.current(), pool.submit(Client.current).result()) == (other, client)
        assert Client.current() is client


def test_the_fire_and_forget_of_distributed_keeps_our_tasks(cluster, tmp_path, eventually):
    program = f"""
from distributed import fire_and_forget
import callsheet, os
with callsheet.Client(scheduler_file={cluster.scheduler_file!r}) as client:
    fire_and_forget(client.submit(lambda: open("{tmp_path}/pipe").read() and os.mkdir("{tmp_path}/done")))
"""
    os.mkfifo(tmp_path / "pipe")
    subprocess.run([sys.executable, "-c", program], check=True)
    (tmp_path / "pipe").write_text("go")
    eventually((tmp_path / "done").exists)


def test_tasks_submit_tasks_through_worker_client(client):
    def fibonacci(n):
        if n < 2:
            return n
        with worker_client() as inner:
            return sum(inner.gather(inner.map(fibonacci, [n - 1, n - 2])))

    assert client.submit(fibonacci, 3).result() == 2


def test_a_task_that_has_seceded_leaves_its_slot_to_another(client, tmp_path, eventually):
    def watch():
        secede()
        (tmp_path / "seceded").touch()
        while not (tmp_path / "other").exists():
            time.sleep(0.005)
        rejoin()
        return "seen"

    watcher = client.submit(watch, workers="worker-0")
    eventually((tmp_path / "seceded").exists)
    client.submit((tmp_path / "other").touch, workers="worker-0").result()
    assert watcher.result() == "seen"
    with pytest.raises(ValueError, match="No worker found"):
        secede()


@pytest.mark.parametrize("source", ["token", "default file"])
def test_clients_and_workers_connect_by_address(source, tmp_path, monkeypatch):
    with LocalCluster(n_workers=0, dashboard_address=":0", silence_logs=True) as cluster:
        contents = Path(cluster.scheduler_file).read_text()
        # As on another machine, where the cluster's own file cannot be found.
        monkeypatch.setenv("TMPDIR", str(tmp_path))
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
        monkeypatch.delenv("CALLSHEET_SCHEDULER_FILE", raising=False)
        monkeypatch.delenv("CALLSHEET_TOKEN", raising=False)
        code = "import callsheet as c, sys; print(c.Client(sys.argv[1]).submit(lambda: c.get_worker().name).result())"
        program = [sys.executable, "-c", code, cluster.scheduler_address]
        assert "CALLSHEET_TOKEN" in subprocess.run(program, capture_output=True, text=True).stderr
        if source == "token":
            monkeypatch.setenv("CALLSHEET_TOKEN", json.loads(contents)["secret"])
        else:
            (tmp_path / "callsheet").mkdir()
            (tmp_path / "callsheet" / "scheduler.json").write_text(contents)
        command = [sys.executable, "-m", "callsheet", "worker", cluster.scheduler_address, "--name=far", "--nthreads=1"]
        with subprocess.Popen(command, env={**os.environ, "CALLSHEET_LOG": "error"}) as worker:
            try:
                assert subprocess.check_output(program, text=True) == "far\n"
            finally:
                worker.kill()
