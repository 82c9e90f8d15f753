"""Actors and work that outlive their processes."""

import asyncio
import contextlib
import ctypes
import inspect
import os
import pkgutil
import shutil
import signal
import threading
from pathlib import Path

import numpy as np
import pytest

from callsheet import ActorDied, Client, LocalCluster, get_worker, read_only


def diary_class():
    """Made here, so that it is pickled whole, as a script's class is."""

    class Diary:
        def __init__(self):
            self.entries = []
            self.weights = np.zeros(200_000)

        def write(self, entry):
            self.entries.append(entry)
            self.weights += 1
            return int(self.weights[0])

        @read_only
        def place(self):
            return get_worker().name, os.getpid()

        @read_only
        def cheat(self):
            self.entries.append("not replayed")

    return Diary


Diary = diary_class()


@pytest.fixture
def own():
    with Client(n_workers=3, threads_per_worker=1, dashboard_address=None, silence_logs=True) as client:
        yield client


def kill_host(client, actor):
    worker, executor = actor.place().result()
    # It would go on answering until it noticed its worker's death.
    os.kill(executor, signal.SIGSTOP)
    os.kill(client.cluster.workers[worker].pid, signal.SIGKILL)
    with contextlib.suppress(ProcessLookupError):
        os.kill(executor, signal.SIGKILL)


def test_a_logged_actor_outlives_its_executor_and_its_worker_with_every_call_once(own):
    diary = own.submit(Diary, actor=True, durability="logged").result()
    diary.cheat().result()
    replies = [diary.write(number) for number in range(100)]
    os.kill(diary.place().result()[1], signal.SIGKILL)
    replies += [diary.write(number) for number in range(100, 200)]
    kill_host(own, diary)
    replies += [diary.write(number) for number in range(200, 300)]
    assert len(own.gather(replies)) == 300
    assert [entry for entry in diary.entries if entry != "not replayed"] == list(range(300))
    assert (diary.weights == 300).all()
    assert vars(own.recoveries(diary)) == {"count": 2, "rolled_back_to": None}


def test_a_method_that_is_marked_is_not_replayed(own):
    diary = own.submit(Diary, actor=True, durability="logged").result()
    own.checkpoint(diary)
    diary.cheat().result()
    diary.write(1).result()
    kill_host(own, diary)
    assert diary.entries == [1]


def test_a_checkpointed_actor_reports_its_rollback_and_a_plain_one_fails(own):
    diary = own.submit(Diary, actor=True, durability="checkpointed", checkpoint_interval="1h").result()
    diary.write("kept")
    own.checkpoint(diary)
    diary.write("undone").result()
    os.kill(diary.place().result()[1], signal.SIGKILL)
    assert diary.entries == ["kept"]
    assert own.recoveries(diary).count == 1 and own.recoveries(diary).rolled_back_to is not None
    plain = own.submit(Diary, actor=True).result()
    with pytest.raises(ValueError, match="no backup"):
        own.checkpoint(plain)
    kill_host(own, plain)
    with pytest.raises(ActorDied, match="durable"):
        plain.write(1).result()


def test_a_key_counts_once_whichever_task_gives_it(client):
    diary = client.submit(Diary, actor=True).result()
    positions = client.map(lambda number, diary: diary.once(("push", 7)).write(number).result(), range(3), diary=diary)
    assert client.gather(positions) == [1, 1, 1]


def test_a_named_actor_is_restored_into_a_new_cluster(tmp_path):
    settings = {"n_workers": 1, "dashboard_address": None}
    with Client(**settings) as first:
        diary = first.submit(Diary, actor=True, actor_name="diary", durability="logged", backup_folder=tmp_path)
        diary.result().write("yesterday").result()
    with Client(**settings) as second:
        assert second.restore("diary", backup_folder=tmp_path).write("today").result() == 2
        assert second.get_actor("diary").entries == ["yesterday", "today"]
        with pytest.raises(LookupError, match=str(tmp_path)):
            second.restore("other", backup_folder=tmp_path)


@pytest.mark.parametrize("version", [1, 2])
def test_a_backup_of_each_version_is_restored(tmp_path, version):
    """It has a snapshot of `deque([1])`, and a log that appends 2 and 3."""
    shutil.copytree(Path(__file__).parent / f"fixtures/backups-v{version}", tmp_path / "backups")
    with Client(n_workers=1, dashboard_address=None) as client:
        numbers = client.restore("numbers", backup_folder=tmp_path / "backups")
        assert list(numbers.copy().result()) == [1, 2, 3]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("_actor:_restore", 4),
        ("_actor:ActorStart", 1),
        ("_board:Board", 0),
        ("_bodies:ScatteredArguments", 2),
        ("_chores:add_plugin", 2),
        ("_chores:call", 1),
        ("_chores:install", 2),
        ("_chores:kept", 2),
        ("_chores:run", 4),
        ("_chores:run_if_missed", 4),
        ("_future:_restore", 3),
        ("_replay:Recipe", 4),
        ("_replay:Saved", 4),
        ("_rust:_restore", 3),
        ("_serialization:input_value", 1),
        ("_sharing:_join", 2),
        ("_sharing:Opaque", 2),
        ("_submission:_first", 2),
        ("_tensors:_set_attributes", 2),
        ("_tensors:_tensor", 6),
        ("tables._handles:_restore", 3),
    ],
)
def test_what_the_pickles_in_backups_and_journals_call_is_still_there(name, arguments):
    assert len(inspect.signature(pkgutil.resolve_name(f"callsheet.{name}")).bind(*range(arguments)).args) == arguments


def test_a_retiring_worker_hands_over_data_and_plain_actors_and_names_what_it_cannot(own):
    class Sleeper:
        async def answer(self):
            await asyncio.sleep(0)
            return get_worker().name

    here = {"workers": "worker-0", "allow_other_workers": True}
    diary, sleeper = (own.submit(kind, actor=True, **here).result() for kind in (Diary, Sleeper))
    lock = own.submit(threading.Lock, actor=True, **here).result()
    data = own.scatter(np.arange(100_000), workers="worker-0")
    diary.write(1)
    with pytest.warns(UserWarning, match="worker-0 has retired with 1 actor"):
        own.retire_workers(["worker-0"])
    assert diary.entries == [1] and sleeper.answer().result() != "worker-0"
    assert data.result()[-1] == 99_999
    with pytest.raises(ActorDied, match="serialize"):
        lock.locked().result()


def test_work_goes_on_when_the_scheduler_and_a_worker_are_killed(tmp_path, eventually):
    with Client(n_workers=2, state_dir=tmp_path, dashboard_address=None, silence_logs=True) as client:
        diary = client.submit(Diary, actor=True, durability="logged").result()
        futures = client.map(lambda number, diary: diary.once(number).write(number).result(), range(300), diary=diary)
        futures[10].result()
        before = client.cluster.workers["worker-1"].pid
        for pid in (client._status()["scheduler_pid"], before):
            os.kill(pid, signal.SIGKILL)
        assert sorted(client.gather(futures)) == list(range(1, 301))
        assert sorted(diary.entries) == list(range(300))
        eventually(lambda: sorted(worker["pid"] != before for worker in client._workers()) == [True, True])


@pytest.mark.parametrize("limit", [None, 1])
def test_a_logged_actor_goes_on_without_a_call_that_exits_or_never_returns(limit):
    class Fragile(Diary):
        def fail(self):
            if limit is None:
                os._exit(3)
            threading.Event().wait()

    with Client(n_workers=1, dashboard_address=None, silence_logs=True) as client:
        diary = client.submit(Fragile, actor=True, durability="logged", time_limit=limit).result()
        assert diary.write("before").result() == 1
        if limit is None:
            # Nobody waits for this one.
            diary.fail()
        awaited, later = diary.fail(), diary.write("after")
        with pytest.raises(ActorDied, match="goes on without that call"):
            awaited.result()
        assert (later.result(), diary.entries) == (2, ["before", "after"])


@pytest.mark.parametrize(("exits", "moves"), [(False, False), (True, False), (False, True)])
def test_the_backup_of_an_actor_that_cannot_be_brought_back_is_kept(tmp_path, monkeypatch, exits, moves):
    fault = tmp_path / "fault"

    class Fragile(Diary):
        def __setstate__(self, state):
            if fault.exists():
                if exits:
                    os._exit(3)
                raise OSError("not now")
            vars(self).update(state)

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with Client(n_workers=2, dashboard_address=None, silence_logs=True) as client:
        diary = client.submit(Fragile, actor=True, actor_name="diary", durability="logged").result()
        diary.write("kept").result()
        fault.touch()
        worker, executor = diary.place().result()
        if moves:
            client.cluster.scale(3)
            client.wait_for_workers(3)
            client.retire_workers([worker])
        else:
            os.kill(executor, signal.SIGKILL)
        with pytest.raises(ActorDied, match="starts in a row" if exits else "not now"):
            diary.place().result()
        fault.unlink()
        assert client.restore("diary").entries == ["kept"]


def test_holding_the_gil_for_three_timeouts_is_no_death():
    def hold():
        # A `PyDLL` keeps the GIL.
        ctypes.PyDLL(None).sleep(3)
        return os.getpid()

    with Client(n_workers=1, worker_timeout=1, dashboard_address=None) as client:
        stored = client.scatter(np.ones(500_000))
        holder = client.submit(hold)
        assert stored.result().sum() == 500_000
        assert holder.result() != os.getpid()
        assert client._status()["incidents"] == []


def test_a_cluster_adapts_to_its_backlog(eventually):
    with LocalCluster(n_workers=0, threads_per_worker=1, dashboard_address=None) as cluster, Client(cluster) as client:
        cluster.adapt(minimum=0, maximum=2)
        assert client.submit(abs, -1).result() == 1
        eventually(lambda: not cluster.workers)
        with pytest.raises(ValueError, match="above the maximum"):
            cluster.adapt(minimum=3, maximum=2)


def test_bad_options_are_refused(client):
    class Waiter:
        async def wait(self):
            pass

    for function, options, words in [
        (Diary, {"actor": True, "durability": "safe"}, "must be 'plain'"),
        (Diary, {"durability": "logged"}, "with actor=True"),
        (Diary, {"actor": True, "durability": "logged", "checkpoint_interval": 1}, "checkpointed"),
        (Waiter, {"actor": True, "durability": "logged"}, "Waiter.wait is `async def`"),
    ]:
        with pytest.raises(ValueError, match=words):
            client.submit(function, **options)
    with pytest.raises(ActorDied, match="cannot be backed up"):
        client.submit(threading.Lock, actor=True, durability="logged").result().locked().result()
