"""Spilling, leaks and replicas."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from callsheet import ActorDied, Client, KilledWorker, LocalCluster, _native

BLOCK = 1_000_000


def small_cluster(**options):
    return Client(n_workers=1, threads_per_worker=1, dashboard_address=None, **options)


def memory_of(client):
    return sum(worker["metrics"]["memory"] for worker in client.scheduler_info()["workers"].values())


def test_arrays_spill_up_to_the_quota_and_stay_readable(tmp_path):
    folder = tmp_path / "made on demand"
    with small_cluster(memory_limit="200MB", local_directory=folder, spill_limit="200MB") as client:
        blocks = [client.submit(np.full, BLOCK, float(index)) for index in range(60)]
        errors = [block.exception() for block in blocks]
        assert errors[:30] == [None] * 30
        assert all(part in str(errors[-1]) for part in ("worker-0", str(folder), "--spill-limit"))
        assert client.gather(client.map(np.sum, blocks[:30])) == [index * BLOCK for index in range(30)]
        assert (blocks[1].result() == 1).all()
    assert list(folder.iterdir()) == []


def test_a_directory_that_cannot_be_used_is_named(capfd):
    with pytest.raises(RuntimeError, match="worker ended"):
        LocalCluster(n_workers=1, dashboard_address=None, local_directory="/dev/null/spill")
    assert "--local-directory /dev/null/spill cannot be used" in capfd.readouterr().err


def test_a_leaking_function_is_named_and_its_job_ends(capfd):
    def hoard(index):
        import builtins

        vars(builtins).setdefault("hoarded", []).append(b"x" * 50_000_000)
        return index

    with small_cluster(memory_limit="300MB") as client:
        kept = client.scatter(bytes(2_000_000))
        assert client.gather(client.map(hoard, range(10))) == list(range(10))
        assert client.submit(len, kept).result() == 2_000_000
        assert client._workers()[0]["executed"] == 11
    assert "`hoard` leaks memory" in capfd.readouterr().err


def test_the_children_of_a_task_count_against_the_limit_and_shared_pages_count_once(tmp_path, eventually):
    def fork_readers():
        shared = b"x" * 80_000_000
        readers = [os.fork() or (time.sleep(600), os._exit(0)) for _ in range(4)]
        return len(shared), len(readers), os.getpid()

    def start_hoarder():
        code = "import time; kept = b'x' * 300_000_000; time.sleep(600)"
        hoarder = subprocess.Popen([sys.executable, "-S", "-c", code], start_new_session=True)
        (tmp_path / _native.process_label(hoarder.pid)).touch()
        hoarder.wait()

    with small_cluster(memory_limit="200MB") as client:
        executor = client.submit(fork_readers).result()[2]
        eventually(lambda: memory_of(client) > 80_000_000)
        assert client.submit(os.getpid).result() == executor
        with pytest.raises(KilledWorker, match=r"processes that it had started.*--memory-limit"):
            client.submit(start_hoarder).result()
        eventually(lambda: {_native.has_ended(path.name) for path in tmp_path.iterdir()} == {True})


def test_actors_beyond_the_limit_are_refused_and_the_others_live():
    class Holder:
        def __init__(self):
            self.kept = b"x" * 50_000_000

        def size(self):
            return len(self.kept)

    with small_cluster(memory_limit="250MB") as client:
        futures = [client.submit(Holder, actor=True) for _ in range(6)]
        errors = [future.exception() for future in futures]
        living = [future.result() for future, error in zip(futures, errors, strict=True) if error is None]
        assert 2 <= len(living) <= 4
        assert all(isinstance(error, ActorDied) and "--memory-limit" in str(error) for error in errors if error)
        assert [actor.size().result() for actor in living] == [50_000_000] * len(living)
        client.cancel(futures)
        assert client.submit(Holder, actor=True).result().size().result() == 50_000_000


def test_a_replica_outlives_a_worker_and_the_loss_of_the_last_copy_names_the_value(eventually):
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None, restart_workers=False) as client:
        with pytest.raises(ValueError, match="replicas="):
            client.scatter(1, replicas=0)
        safe = client.scatter(bytes(10_000), replicas=2)
        exposed = client.scatter({"weights": bytes(10_000)}, workers="worker-1")["weights"]
        assert len(client.who_has([safe])[safe.key]) == 2
        os.kill(client.cluster.workers["worker-1"].pid, signal.SIGKILL)
        eventually(lambda: len(client.nthreads()) == 1)
        assert safe.result() == bytes(10_000)
        with pytest.raises(KilledWorker, match="weights"):
            exposed.result()
        client.cluster.scale(2)
        eventually(lambda: len(client.who_has([safe])[safe.key]) == 2)


def test_results_still_spill_after_their_directory_has_been_deleted(tmp_path):
    folder = tmp_path / "spill"
    with Client(n_workers=1, memory_limit="150MB", local_directory=folder, dashboard_address=None) as client:
        folder.rmdir()
        blocks = client.map(lambda number: bytes([number]) * 10_000_000, range(16))
        assert client.gather(client.map(lambda block: block[-1], blocks)) == list(range(16))
        assert folder.exists()
