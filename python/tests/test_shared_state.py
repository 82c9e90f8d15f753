"""Datasets, metadata, events, forwarded logs and `MultiLock`."""

import logging
import os
import signal

import dask.array as da
import pytest

from callsheet import Client, MultiLock, get_client, get_worker


def test_a_dataset_keeps_its_results_for_other_clients_until_it_is_unpublished(cluster, client, eventually):
    with Client(cluster) as publisher:
        noise = da.random.default_rng().random(4000, chunks=1000).map_blocks(lambda x: x + os.getpid()).persist()
        total = noise.sum().compute()
        publisher.publish_dataset(noise=noise)
        publisher.publish_dataset(1, 2, name=("pair",))
        with pytest.raises(KeyError, match="already exists"):
            publisher.publish_dataset(noise=0)
    assert client.list_datasets() == (("pair",), "noise")
    assert client.datasets["noise"].sum().compute() == total
    assert client.submit(lambda: get_client().get_dataset(("pair",))).result() == (1, 2)
    client.publish_dataset({("pair",): 3}, override=True)
    assert client.get_dataset([("pair",), "other"], default=None) == [3, None]
    client.unpublish_dataset(["noise", ("pair",)])
    with pytest.raises(KeyError, match="no dataset named 'noise'"):
        client.get_dataset("noise")
    assert not client.datasets
    eventually(lambda: not any(worker["stored_bytes"] for worker in client._workers()))


def test_nested_metadata_from_many_tasks_all_arrives(client):
    client.set_metadata("run", 5)
    client.gather(client.map(lambda n: get_client().set_metadata(["run", "parts", n], n * n), range(20)))
    assert client.get_metadata(["run", "parts"]) == {n: n * n for n in range(20)}
    assert client.get_metadata([])["run"]["parts"][3] == 9
    assert client.get_metadata(["run", "parts", 3, "deeper"], default=None) is None
    with pytest.raises(KeyError):
        client.get_metadata("nothing")


def test_a_subscriber_gets_every_later_event_in_order(cluster, client):
    seen = []

    async def note(event):
        seen.append(event[1])

    client.log_event("steps", "before")
    with Client(cluster) as listener:
        listener.subscribe_topic("steps", note)
        client.submit(lambda: [get_worker().log_event(["steps", "copy"], n) for n in range(300)]).result()
    assert seen == list(range(300))
    assert [message for _, message in client.get_events("steps")] == ["before", *range(300)]
    assert len(client.get_events()["copy"]) == 300
    client.submit(lambda: get_worker().log_event("dicts", {"n": 1})).result()
    assert client.get_events("dicts")[0][1]["worker"] in client.nthreads()
    with pytest.raises(ValueError, match="at most 4 MiB"):
        client.log_event("steps", bytes(5 << 20))
    with pytest.raises(TypeError, match="publish"):
        client.log_event("steps", client.submit(int))


def test_log_records_are_forwarded_until_that_is_undone(client, caplog):
    def work(text):
        logging.getLogger("job").info("not asked for")
        try:
            raise OSError("no disk")
        except OSError:
            logging.getLogger("job.inner").exception("%s failed", text, extra={"file": open(os.devnull)})  # noqa: SIM115

    client.forward_logging("job", logging.WARNING)
    client.submit(work, "first").result()
    client.unforward_logging("job")
    client.submit(work, "second").result()
    assert [(record.name, record.getMessage()) for record in caplog.records] == [("job.inner", "first failed")]
    assert "OSError: no disk" in caplog.text


def test_multi_locks_that_overlap_exclude_each_other_and_never_deadlock(client, tmp_path):
    def add(names):
        with MultiLock(names):
            for name in names:
                with open(tmp_path / name, "a+") as file:
                    count = file.tell()
                    get_client().nthreads()
                    file.truncate(count)
                    file.write("x")

    client.gather(client.map(add, ["ab", "ba", "bc", "ca"] * 3, pure=False))
    assert [(tmp_path / name).stat().st_size for name in "abc"] == [9, 9, 6]


def test_a_multi_lock_takes_all_or_as_many_as_asked_or_none(client):
    with MultiLock(["b"]):
        some = MultiLock(["a", "b", "c"])
        assert not some.acquire(timeout="20ms") and not some.locked()
        assert some.acquire(num_locks=2)
        assert not MultiLock(["a", "b", "c"]).acquire(timeout="20ms", num_locks=1)
        some.release()
        with pytest.raises(ValueError, match="does not hold"):
            some.release()
    assert some.acquire(blocking=False)


def test_all_of_it_outlasts_the_scheduler(eventually):
    with Client(n_workers=1, threads_per_worker=1, dashboard_address=":0", silence_logs=True) as client:
        seen, lock = [], MultiLock(["a", "b"])
        client.subscribe_topic("news", lambda event: seen.append(event[1]))
        client.publish_dataset(block=client.submit(bytes, 100_000))
        client.set_metadata("owner", "us")
        client.log_event("news", 1)
        lock.acquire()
        os.kill(client._status()["scheduler_pid"], signal.SIGKILL)
        client.log_event("news", 2)
        assert (len(client.get_dataset("block").result()), client.get_metadata("owner")) == (100_000, "us")
        assert [message for _, message in client.get_events("news")] == [1, 2]
        assert not MultiLock(["b"]).acquire(blocking=False)
        eventually(lambda: seen == [1, 2])
