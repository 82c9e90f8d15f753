"""Large arguments and blocks are part of their tasks' lineage."""

import os
import signal

import dask.array as da
import numpy as np
import pytest

from callsheet import Client, fire_and_forget, get_client, wait

#: More numbers than travel inside a task.
LARGE = 2_200_000


@pytest.fixture
def own(tmp_path):
    options = {"state_dir": tmp_path / "state", "dashboard_address": None, "silence_logs": True}
    with Client(n_workers=1, threads_per_worker=1, **options) as client:
        yield client


def kill_the_worker(client):
    (worker,) = client._workers()
    os.kill(worker["pid"], signal.SIGKILL)


def test_arguments_and_blocks_are_sent_again_as_they_were_when_submitted(own):
    numbers = np.ones(LARGE)
    negated, doubled = own.submit(np.negative, numbers), (da.from_array(numbers, LARGE // 4) * 2).persist()
    numbers[:] = 7
    wait([negated, doubled])
    os.kill(own._status()["scheduler_pid"], signal.SIGKILL)
    kill_the_worker(own)
    assert (own.submit(np.sum, negated).result(), doubled.sum().compute()) == (-LARGE, 2 * LARGE)


def test_the_argument_of_a_nested_task_outlives_its_parents_worker(own):
    nested = own.submit(lambda count: get_client().submit(np.negative, np.ones(count)), LARGE).result()
    kill_the_worker(own)
    assert own.submit(np.sum, nested).result() == -LARGE


def test_the_argument_of_a_detached_task_outlives_its_client_the_scheduler_and_a_worker(own, tmp_path, eventually):
    def add_up(numbers, folder):
        if not (folder / "began").exists():
            (folder / "began").touch()
            signal.pause()
        (folder / f"sum-{numbers.sum():.0f}").touch()

    with Client(own.cluster) as other:
        fire_and_forget(other.submit(add_up, np.ones(LARGE), tmp_path))
    eventually((tmp_path / "began").exists)
    os.kill(own._status()["scheduler_pid"], signal.SIGKILL)
    kill_the_worker(own)
    eventually((tmp_path / f"sum-{LARGE}").exists)


def test_the_client_lets_go_of_what_it_has_retained(client, eventually):
    def temporary_files():
        paths = [os.path.realpath(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd")]
        return sum(path.endswith("(deleted)") for path in paths)

    before = temporary_files()
    # Their results are too large for the scheduler to keep, so the arguments stay in their lineage.
    futures = [client.submit(lambda data: data[:9000].copy(), np.zeros(4 * LARGE), pure=False) for _ in range(4)]
    assert temporary_files() == before + 1
    del futures
    eventually(lambda: temporary_files() == before)
