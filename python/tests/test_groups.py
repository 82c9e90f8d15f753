"""Groups, and what a task or actor can ask of its process."""

import os
import signal
import socket
import subprocess
import sys
import time

import pytest

from callsheet import ActorDied, ActorGroup, CancelledError, Client, Event, KilledWorker, Queue, get_member, get_worker


def meet(offset):
    """Sums the ranks at the address that PyTorch would use."""
    member, address = get_member(), (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    server = socket.create_server(address) if member.rank == 0 else None
    member.barrier()
    if server is None:
        socket.create_connection(address).sendall(bytes([member.rank]))
        return offset
    return offset + sum(server.accept()[0].recv(1)[0] for _ in range(1, int(os.environ["WORLD_SIZE"])))


def is_gone(pid):
    return not os.path.exists(f"/proc/{pid}")


@pytest.fixture(autouse=True)
def by_value():
    import cloudpickle

    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    yield
    cloudpickle.unregister_pickle_by_value(sys.modules[__name__])


def test_two_groups_that_each_need_every_thread_take_turns(client):
    offset = client.submit(lambda: 10)
    groups = [client.submit_group(meet, offset, group_size=2) for _ in range(2)]
    assert client.gather(groups) == [[11, 10], [11, 10]]
    assert client.submit(sum, groups[0]).result() == 21


def test_a_death_starts_every_rank_again_from_the_last_whole_checkpoint(client):
    def count():
        member = get_member()
        start = member.load() or (0, member.rank)
        for step in range(start[0] + 1, 6):
            if (member.restarts, member.rank, step) == (0, 1, 4):
                os.kill(os.getpid(), signal.SIGKILL)
            member.save_shard((step, member.rank))
        return start, member.restarts

    assert client.gather(client.submit_group(count, group_size=2)) == [((3, 0), 1), ((3, 1), 1)]


def test_a_checkpoint_outlives_either_worker_and_a_peers_error_is_taken_for_the_death():
    def train(pids):
        member, address = get_member(), (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
        if member.restarts == 2:
            return member.load()
        server = socket.create_server(address) if member.rank == 0 else None
        if member.rank == 0:
            member.save([*(member.load() or []), member.restarts])
        member.barrier()
        link = server.accept()[0] if server else socket.create_connection(address)
        if get_worker().name == f"worker-{member.restarts}":
            pids.put((os.getppid(), os.getpid()))
        link.recv(1)
        raise ConnectionError("the peer has gone")

    with Client(n_workers=2, threads_per_worker=1) as client:
        pids = Queue()
        ranks = client.submit_group(train, pids, group_size=2)
        for _ in range(2):
            for pid in pids.get(timeout=30):
                os.kill(pid, signal.SIGKILL)
        assert client.gather(ranks) == [[0, 1], [0, 1]]


def test_an_exception_fails_every_rank_unless_there_are_retries(client):
    def flaky():
        member = get_member()
        if (member.rank, member.restarts) == (1, 0):
            raise KeyError("no such shard")
        member.barrier()
        return member.restarts

    with pytest.raises(KeyError, match="no such shard") as raised:
        client.submit_group(flaky, group_size=2)[0].result()
    assert "rank 1" in "".join(raised.value.__notes__)
    assert client.gather(client.submit_group(flaky, group_size=2, retries=1)) == [1, 1]


def test_mistakes_are_errors_and_not_hangs(client):
    with pytest.raises(KilledWorker, match="4 times without a checkpoint"):
        client.submit_group(os._exit, 1, group_size=1)[0].result()
    with pytest.raises(ValueError, match="only rank 0"):
        client.submit_group(lambda: get_member().save(1), group_size=2)[0].result()
    with pytest.raises(Exception, match="rank 1 has returned"):
        client.submit_group(lambda: get_member().rank or get_member().save_shard(1), group_size=2)[0].result()
    with pytest.raises(ValueError, match="from 1 to 4096"):
        client.submit_group(print, group_size=0)
    with pytest.raises(ValueError, match="only in a member"):
        client.submit(get_member).result()


def test_a_group_that_does_not_fit_says_so_and_holds_nothing(client):
    ranks = client.submit_group(meet, 0, group_size=3)
    with pytest.raises(TimeoutError, match="room for 2 of its group's 3 members"):
        ranks[0].result(timeout=2)
    assert client.gather(client.submit_group(meet, 0, group_size=2)) == [1, 0]
    ranks[1].cancel()
    with pytest.raises(CancelledError):
        ranks[0].result()


def test_a_waiting_group_lets_short_tasks_by_and_no_long_one(client, tmp_path, eventually):
    def hold(name):
        (tmp_path / name).touch()
        while not (tmp_path / f"{name}-go").exists():
            time.sleep(0.005)

    client.gather(client.map(abs, range(8)))
    first = client.submit(hold, "first")
    eventually((tmp_path / "first").exists)
    ranks = client.submit_group(lambda: (tmp_path / "second").exists(), group_size=2)
    with pytest.raises(TimeoutError, match="waits for tasks to give back"):
        ranks[0].result(timeout=2)
    second = client.submit(lambda: hold("second"))
    assert sum(client.gather(client.map(abs, range(-100, 0)))) == 5050
    (tmp_path / "first-go").touch()
    assert client.gather(ranks) == [False, False]
    (tmp_path / "second-go").touch()
    client.gather([first, second])


def test_members_end_with_their_futures(client, eventually):
    pids = Queue()
    ranks = client.submit_group(lambda: (pids.put(os.getpid()), time.sleep(600)), group_size=2)
    members = pids.get(batch=2)
    del ranks
    eventually(lambda: all(map(is_gone, members)))


class Shard:
    def __init__(self, start):
        self.total = get_member().load() or start + get_member().rank

    def add(self, amount):
        self.total += amount
        return self.total

    def keep(self):
        get_member().save_shard(self.total)
        return os.getpid()


def test_a_group_of_actors_tells_its_caller_of_a_restart(client, eventually):
    with ActorGroup(Shard, [10], size=2) as group:
        assert client.gather(group.add(1)) == [11, 12]
        pids = client.gather(group.keep())
        with pytest.raises(TypeError):
            group.add("text")[1].result()
        assert client.gather(group.add(100)) == [111, 112]
        os.kill(pids[1], signal.SIGKILL)
        eventually(lambda: is_gone(pids[0]))
        with pytest.raises(ActorDied, match="lost all since its last checkpoint"):
            group.add(1000)[0].result()
        assert client.gather(group.add(1)) == [12, 13]
        pids = client.gather(group.keep())
    eventually(lambda: all(map(is_gone, pids)))
    with pytest.raises(TypeError, match="start"):
        ActorGroup(Shard, size=2).add(1)[0].result()


def test_a_member_that_waits_for_a_task_lends_it_a_thread(client):
    def nested():
        return get_worker().client.submit(abs, -get_member().rank).result()

    assert client.gather(client.submit_group(nested, group_size=2)) == [0, 1]


def test_a_task_gets_its_variables_and_a_fresh_process(client, eventually):
    def look():
        return os.environ.get("FLAVOUR"), os.getpid()

    mint, lime, plain = (
        client.submit(look, executor_env=env) for env in ({"FLAVOUR": "mint"}, {"FLAVOUR": "lime"}, {})
    )
    assert [future.result()[0] for future in (mint, lime, plain)] == ["mint", "lime", None]
    pids = client.gather(client.map(lambda _: os.getpid(), range(3), fresh_executor=True))
    assert len({*pids, plain.result()[1]}) == 4
    eventually(lambda: all(map(is_gone, pids)))
    with pytest.raises(ValueError, match="cannot be the name"):
        client.submit(look, executor_env={"A=B": "c"}).result()


def test_a_wide_task_runs_alone_among_small_ones(tmp_path):
    def run(name):
        (tmp_path / name).touch()
        time.sleep(0.02)
        beside = len(list(tmp_path.iterdir())) - 1
        (tmp_path / name).unlink()
        return beside, os.environ["OMP_NUM_THREADS"]

    def nest():
        return get_worker().client.submit(run, "inner", executor_threads=2).result()

    with Client(n_workers=1, threads_per_worker=2) as client:
        futures = [client.submit(run, str(index), executor_threads=1 + (index % 5 == 0)) for index in range(20)]
        assert client.gather(futures[::5]) == [(0, "2")] * 4
        client.gather(futures)
        assert client.submit(nest, executor_threads=2).result() == (0, "2")
        with pytest.raises(TimeoutError, match="needs 3 threads"):
            client.submit(run, "wider", executor_threads=3).result(timeout=0.6)


@pytest.mark.parametrize("waits", [lambda: time.sleep(600), lambda: Event("never").wait()])
def test_a_grace_lets_a_cancelled_task_clean_up(client, waits):
    def work(steps):
        try:
            steps.put("begun")
            waits()
        finally:
            time.sleep(1)
            steps.put(type(sys.exception()).__name__)

    steps = Queue()
    future = client.submit(work, steps)
    assert steps.get(timeout=30) == "begun"
    client.cancel(future, grace="30s")
    assert future.cancelled() and steps.get(timeout=30) == "KeyboardInterrupt"


SCRIPT = """
import os, pathlib, signal, sys, time
rank, restarts = int(os.environ["RANK"]), int(os.environ["TORCHELASTIC_RESTART_COUNT"])
checkpoint = pathlib.Path(f"checkpoint-{rank}")
if restarts == 0 and rank == 1:
    checkpoint.write_text("kept")
    os.kill(os.getpid(), signal.SIGKILL)
time.sleep(600 * (restarts == 0))
if rank == 1:
    print(f"rank 1 of {os.environ['WORLD_SIZE']} has {checkpoint.read_text()}")
    checkpoint.unlink()
    sys.exit(int(sys.argv[1]))
"""


@pytest.mark.parametrize("status", [0, 3])
def test_a_submitted_script_runs_as_a_group(tmp_path, status):
    (tmp_path / "train.py").write_text(SCRIPT)
    with Client(n_workers=2, threads_per_worker=1, env={"XDG_STATE_HOME": str(tmp_path)}) as client:
        command = [sys.executable, "-m", "callsheet", "submit", f"--scheduler-file={client.scheduler_file}"]
        command += ["--ranks=2", "train.py", str(status)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "rank 1 of 2 has kept" in done.stdout) == (status, True), done


WAITING_SCRIPT = """
import os, pathlib, signal, sys, time
def save(*_):
    while os.environ["RANK"] == "1" and not pathlib.Path(sys.argv[1], "saved-0").exists():
        time.sleep(0.01)
    pathlib.Path(sys.argv[1], f"saved-{os.environ['RANK']}").touch()
    sys.exit(1)
signal.signal(signal.SIGTERM, save)
own = pathlib.Path(sys.argv[1], f"rank-{os.environ['RANK']}-{os.getpid()}")
own.touch()
time.sleep(600)
"""


def test_a_submitted_group_outlives_each_worker_and_can_be_cancelled(tmp_path, eventually):
    def running():
        pids = [int(path.name.rsplit("-", 1)[1]) for path in tmp_path.glob("rank-*")]
        return {pid for pid in pids if not is_gone(pid)}

    def command(name, *words):
        line = [sys.executable, "-m", "callsheet", name, f"--scheduler-file={client.scheduler_file}", *words]
        return subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    (tmp_path / "wait.py").write_text(WAITING_SCRIPT)
    with Client(n_workers=2, threads_per_worker=1, env={"XDG_STATE_HOME": str(tmp_path / "state")}) as client:
        job = command("submit", "--ranks=2", "--detach", "wait.py", str(tmp_path)).split()[0]
        eventually(lambda: len(running()) == 2)
        for worker in ("worker-0", "worker-1"):
            before = running()
            [pid] = client.run(os.getppid, workers=[worker]).values()
            os.kill(pid, signal.SIGKILL)
            eventually(lambda before=before: len(running()) == 2 and not running() & before)
        command("cancel", job)
        eventually(lambda: not running())
        assert len(list(tmp_path.glob("saved-*"))) == 2


def test_wide_tasks_and_members_lend_all_their_threads():
    def descend(depth):
        return depth and 1 + get_worker().client.submit(descend, depth - 1, executor_threads=2).result()

    with Client(n_workers=1, threads_per_worker=2) as client:
        assert client.submit(descend, 12, executor_threads=2).result() == 12
        assert client.gather(client.submit_group(descend, 2, group_size=1, executor_threads=2)) == [2]


def test_a_client_closes_while_its_groups_run_or_wait(cluster):
    with Client(cluster) as client:
        begun = Queue()
        running = client.submit_group(lambda: (begun.put(0), time.sleep(600)), group_size=2)
        begun.get(batch=2)
        waiting = client.submit_group(print, group_size=3)
        with pytest.raises(TimeoutError, match="room for 0 of its group's 3 members"):
            waiting[0].result(timeout=2)
    for rank in (*running, *waiting):
        with pytest.raises((CancelledError, ConnectionError)):
            rank.result()
