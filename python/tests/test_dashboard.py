"""What the dashboard is told of Python's jobs: names, keys, spans, profiles, memory and actors."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
import time
from urllib.parse import quote

import dask.array as da
import pytest
from dashboard import api

import callsheet
from callsheet import Client, Event, Lock, Queue, span


def job_of(client):
    return api(client, f"jobs/{client._connection.job()}")


def actor_of(client):
    return api(client, f"actors?job={client._connection.job()}")["actors"][0]


def names_in(tree):
    return {tree["description"]["name"]}.union(*map(names_in, tree["children"].values()))


def test_a_job_has_the_name_of_its_client_or_else_of_its_script(cluster, tmp_path, eventually):
    script = tmp_path / "nightly.py"
    script.write_text("import sys, callsheet\ncallsheet.Client(scheduler_file=sys.argv[1]).submit(int).result()")
    subprocess.run([sys.executable, script, cluster.scheduler_file], check=True)
    with Client(cluster, name="tuning") as client:
        client.submit(int).result()
        eventually(lambda: [job["name"] for job in api(client, "jobs")["jobs"][:2]] == ["tuning", "nightly.py"])


def test_a_task_is_found_by_its_key(client, eventually):
    future, blocks = client.submit(int, key="my total"), da.arange(4, chunks=2).persist()
    for key in (future.key, str(blocks.__dask_keys__()[1])):
        eventually(
            lambda key=key: [task["key"] for task in api(client, f"tasks?search={quote(key)}")["tasks"]] == [key]
        )


def test_spans_name_tasks_and_the_tasks_that_those_submit(client, eventually):
    def outer():
        with span("inner"):
            return callsheet.get_client().submit(abs, -1).result()

    with span("load"):
        client.submit(outer).result()
    client.submit(abs, -2).result()
    expected = [("load/outer", "load"), ("load/inner/abs", "load/inner"), ("abs", None)]
    eventually(lambda: [(group["name"], group["span"]) for group in job_of(client)["groups"]] == expected)


def test_the_profile_has_the_frames_of_tasks_and_of_actors(client, eventually):
    def spin():
        return sum(index * index for index in range(300_000))

    def task():
        return spin()

    class Spinner:
        async def turn(self):
            return spin()

    spinner = client.submit(Spinner, actor=True).result()

    def has_both():
        client.submit(task, pure=False).result(), spinner.turn().result()
        of_task, of_actor = names_in(client.profile("task")), names_in(client.profile(actor=spinner))
        return all(any(name.endswith(".spin") for name in names) for names in (of_task, of_actor))

    eventually(has_both)
    assert not any("turn" in name for name in names_in(client.profile("task")))
    assert client.profile(stop=1)["children"] == {}
    by_worker = client.profile(merge_workers=False)
    assert by_worker.keys() == client.nthreads().keys()
    assert sum(tree["seconds"] for tree in by_worker.values()) > 0


def test_memory_shows_an_actors_heap_and_what_keeps_a_result(client, eventually):
    class Hoard:
        def __init__(self):
            self.data = b"x" * 80_000_000

    hoard, future = client.submit(Hoard, actor=True).result(), client.submit(bytes, 5_000_000, key="big")
    eventually(lambda: any(actor["bytes"] > 80e6 for actor in api(client, "memory")["actors"]))
    eventually(lambda: any(it["key"] == future.key and it["kept_by"] for it in api(client, "memory")["largest"]))
    del hoard


@pytest.mark.parametrize("method", ["block", "block_the_loop"])
def test_an_actor_in_a_long_call_is_busy_and_its_job_is_running(client, eventually, method):
    class Plain:
        def block(self):
            time.sleep(60)

    class Asynchronous:
        async def block_the_loop(self):
            await asyncio.sleep(0)
            time.sleep(60)

    actor = client.submit(Plain if method == "block" else Asynchronous, actor=True).result()
    call = getattr(actor, method)()
    eventually(lambda: actor_of(client)["busy"] > 0.5)
    assert (actor_of(client)["current"]["method"], actor_of(client)["queued"]) == (method, 0)
    assert (job_of(client)["job"]["state"], call.done()) == ("running", False)


def test_the_summary_of_an_error_has_its_cause(client, eventually):
    def parse():
        try:
            {}["name"]
        except KeyError as error:
            raise ValueError("bad row") from error

    future = client.submit(parse)
    route = f"errors?job={client._connection.job()}"
    future.exception()
    eventually(
        lambda: [it["cause"] for it in api(client, route)["errors"]] == ["ValueError: bad row, from KeyError: 'name'"]
    )


def test_a_board_has_every_digit_of_a_large_integer(client, eventually):
    client.board().table("Ids").set("a", {"id": 2**60 + 1})
    route = f"board?job={client._connection.job()}"
    eventually(lambda: api(client, route)["tables"])
    assert api(client, route)["tables"][0]["rows"][0]["cells"][0]["exact"] == str(2**60 + 1)


def test_cancelling_a_job_spares_what_another_job_uses(cluster, client, eventually):
    class Counter:
        def read(self):
            return 7

    def gated(gate):
        return gate.wait(60)

    with Client(cluster, set_as_default=False) as other:
        gate, queue, lock = Event("gate", client=other), Queue("work", client=other), Lock("lock", client=other)
        counter = other.submit(Counter, actor=True).result()
        shared, own = other.submit(gated, gate, pure=False), other.submit(gated, gate, pure=False)
        queue.put(shared), queue.put(counter), lock.acquire(), lock.release()
        taken, borrowed = Queue("work", client=client).get(), Queue("work", client=client).get()
        assert borrowed.read().result() == 7
        assert Lock("lock", client=client).acquire(timeout=10)
        outcome = api(client, f"jobs/{other._connection.job()}/cancel", "POST")
        assert outcome == {"tasks": 1, "actors": 0, "spared_tasks": 1, "spared_actors": 1}
        eventually(own.done)
        gate.set()
        assert (taken.result(), borrowed.read().result()) == (True, 7)


def test_a_task_that_runs_again_draws_no_point_twice(client, eventually, tmp_path):
    def train():
        line = callsheet.board().curve("Loss").line("all")
        for step in range(3):
            line.point(step, 1.0)
        if not (tmp_path / "failed").exists():
            (tmp_path / "failed").touch()
            raise OSError("once")
        line.point(3, 1.0)

    def steps():
        curves = api(client, f"board?job={client._connection.job()}")["curves"]
        return [x for curve in curves for x, _ in curve["lines"][0]["points"]]

    client.submit(train, retries=1).result()
    eventually(lambda: 3 in steps())
    assert steps() == [0, 1, 2, 3]


def test_figures_outlast_deaths(eventually):
    class Counter:
        def pid(self):
            return os.getpid()

    with Client(n_workers=2, threads_per_worker=1, memory_limit="300MB", dashboard_address=":0") as client:
        counter = client.submit(Counter, actor=True, durability="checkpointed").result()
        pids = [counter.pid().result() for _ in range(5)]
        client.checkpoint(counter)
        eventually(lambda: actor_of(client)["calls"] == 5)
        os.kill(pids[0], signal.SIGKILL)
        counter.pid().result()
        eventually(lambda: actor_of(client)["calls"] == 6)

        def spilled():
            with contextlib.suppress(OSError):
                return sum(worker["spilled_bytes"] for worker in api(client, "workers")["workers"])

        blocks = client.map(os.urandom, [20_000_000] * 24, pure=False)
        callsheet.wait(blocks)
        eventually(spilled)
        os.kill(client._status()["scheduler_pid"], signal.SIGKILL)
        client.submit(int).result()
        eventually(spilled)

        sleeper = client.submit(time.sleep, 60)
        eventually(lambda: api(client, "running")["tasks"])
        host = api(client, "running")["tasks"][0]["worker"]
        os.kill(api(client, f"workers/{host}")["worker"]["pid"], signal.SIGKILL)
        eventually(lambda: [task["worker"] != host for task in api(client, "running")["tasks"]] == [True])
        sleeper.cancel()


def test_both_ends_of_a_transfer_agree_and_know_its_key(eventually):
    # A cluster of its own, whose log is one page.
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=":0") as client:
        first, second = client.nthreads()
        client.submit(len, client.submit(bytes, 3_000_000, key="moved", workers=first), workers=second).result()

        def records():
            every = api(client, "transfers?limit=10000")["transfers"]
            return [it for it in every if any(key["label"] == "moved" for key in it["keys"])]

        eventually(lambda: len(records()) == 2)
        assert len({(it["total"], it["bandwidth"]) for it in records()}) == 1
