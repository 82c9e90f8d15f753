"""Where results are, moving them, and running their tasks again."""

import os
import signal

import numpy as np
import pytest

from callsheet import Client, Reschedule, as_completed, get_worker, wait


def test_a_small_result_goes_by_the_worker_that_made_it_or_was_meant_to_have_it(client):
    made = [client.submit(lambda: get_worker().address, workers=address, pure=False) for address in client.nthreads()]
    sent = [client.scatter(address, workers=[address], hash=False) for address in client.nthreads()]
    for future, address in zip(made + sent, client.gather(made + sent), strict=True):
        assert client.who_has([future]) == {future.key: [address]}
        assert future.key in client.has_what()[address]


def test_a_future_has_the_type_of_its_value_and_takes_attributes(client):
    small, large, failed = client.submit(str), client.submit(np.ones, 100_000), client.submit(divmod, 1, 0)
    wait([small, large, failed])
    assert [small.type, large.type, client.scatter(bytes(100_000)).type, failed.type] == [str, np.ndarray, bytes, None]
    small.label = "mine"
    assert small.label == "mine"
    assert client.nbytes([large.key], summary=False)[large.key] > 800_000


@pytest.fixture
def flaky(tmp_path):
    return lambda block: len(block) + int((tmp_path / "number").read_text())


def test_retry_runs_a_failed_task_and_its_failed_inputs_again(client, flaky, tmp_path):
    first = client.submit(flaky, client.submit(bytes, 100_000))
    second = client.submit(abs, first)
    assert isinstance(second.exception(), FileNotFoundError)
    second.retry()
    assert isinstance(second.exception(), FileNotFoundError)
    (tmp_path / "number").write_text("1")
    second.retry()
    assert [result for _, result in as_completed([second], with_results=True)] == [100_001]
    assert first.result() == 100_001
    client.retry([first, second])
    assert second.status == "finished"


def test_a_failed_task_can_be_retried_after_a_restart_of_the_scheduler(flaky, tmp_path):
    with Client(n_workers=1, threads_per_worker=1, dashboard_address=":0", silence_logs=True) as client:
        future = client.submit(abs, client.submit(flaky, client.submit(bytes, 100_000)))
        wait(future)
        os.kill(client._status()["scheduler_pid"], signal.SIGKILL)
        (tmp_path / "number").write_text("2")
        future.retry()
        assert future.result() == 100_002


def test_a_task_that_asks_to_be_rescheduled_goes_to_another_worker_and_uses_no_retry(client):
    def avoid(block, number):
        if get_worker().name == "worker-0":
            raise Reschedule
        return number

    block = client.submit(bytes, 5_000_000, workers="worker-0")
    assert client.gather(client.map(avoid, [block] * 10, range(10))) == list(range(10))


def test_replicate_adds_and_drops_copies(client):
    future = client.submit(bytes, 100_000)
    for count, expected in [(None, 2), (1, 1)]:
        client.replicate([future], n=count)
        assert len(client.who_has([future])[future.key]) == expected
    assert len(future.result()) == 100_000


@pytest.mark.parametrize("size", [100, 100_000])
def test_rebalance_evens_out_what_workers_hold(client, size):
    futures = client.map(os.urandom, [size] * 6, workers="worker-0", pure=False)
    values = client.gather(futures)
    client.rebalance(futures)
    assert [len({*keys} & {future.key for future in futures}) for keys in client.has_what().values()] == [3, 3]
    assert client.gather(futures) == values
