"""What one task leaves behind in an executor, and how executors end."""

import atexit
import contextlib
import gzip
import io
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import dask
import numpy as np
import pytest

from callsheet import Client, LocalCluster, get_worker


def one_executor(**options):
    return Client(n_workers=1, threads_per_worker=1, dashboard_address=None, **options)


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=1, threads_per_worker=1, dashboard_address=":0") as cluster:
        yield cluster


@pytest.fixture
def printed(capsys, eventually):
    """Waits for a word on standard output, and returns the words that end the lines so far."""
    lines = []

    def printed(last):
        eventually(lambda: lines.extend(capsys.readouterr().out.splitlines()) or any(last in line for line in lines))
        return [line.split()[-1] for line in lines]

    return printed


def close_descriptors():
    os.closerange(0, 3)


def reuse_descriptors():
    os.closerange(0, 3)
    sys.kept = [open(os.devnull) for _ in range(3)]  # noqa: SIM115


DAMAGE = {
    "close the streams": lambda: [stream.close() for stream in (sys.stdin, sys.stdout, sys.stderr)],
    "replace a stream": lambda: setattr(sys, "stdout", io.StringIO()),
    "patch a stream": lambda: setattr(sys.stdout, "write", len),
    "delete a stream": lambda: delattr(sys, "stdout"),
    "wrap its buffer": lambda: setattr(sys, "stdout", io.TextIOWrapper(sys.stdout.buffer)),
    "detach its buffer": lambda: setattr(sys, "stdout", io.TextIOWrapper(sys.stdout.detach())),
    "own its descriptor": lambda: setattr(sys, "stdout", os.fdopen(1, "w")),
    "change its encoding": lambda: sys.stdout.reconfigure(encoding="ascii"),
    "close the descriptors": close_descriptors,
    "close both": lambda: (sys.stdout.close(), os.close(1)),
    "redirect a descriptor": lambda: os.dup2(os.open(os.devnull, os.O_WRONLY), 1),
    "reuse the descriptors": reuse_descriptors,
    "stop blocking": lambda: os.set_blocking(1, False),
    "change the directory": lambda: os.chdir("/"),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=list(DAMAGE))
def test_a_task_does_not_notice_what_an_earlier_one_did(client, printed, damage):
    def spoil():
        damage()
        return np.ones(500_000)

    def probe():
        print("caf\u00e9")
        print("quiet", file=sys.stderr)
        subprocess.run(["echo", "child"], check=True)
        return os.getcwd(), sys.stdin.read(), os.read(0, 1), os.get_blocking(1)

    assert client.submit(spoil, pure=False).result().sum() == 500_000
    assert client.submit(probe, pure=False).result() == (os.getcwd(), "", b"", True)
    assert printed("child") == ["caf\u00e9", "child"]


def test_what_run_and_actors_change_lasts(tmp_path):
    def redirect():
        os.chdir(tmp_path)
        sys.stdout = open("out", "a")  # noqa: SIM115
        os.dup2(os.open("err", os.O_WRONLY | os.O_CREAT), 2)

    class Mover:
        def move(self, to):
            was, _ = os.getcwd(), os.chdir(to)
            return was

    with one_executor() as client:
        client.run(redirect)
        for _ in range(2):
            client.submit(lambda: (print(os.getcwd()), os.write(2, b"x"), os.chdir("/")), pure=False).result()
        mover = client.submit(Mover, actor=True).result()
        mover.move("/")
        client.run(int)
        assert mover.move("/").result() == "/"
    assert ((tmp_path / "out").read_text().split(), (tmp_path / "err").read_text()) == ([str(tmp_path)] * 2, "xx")


def test_opening_dev_stdout_loses_no_output(client, printed):
    def chatter():
        print("first")
        subprocess.run("echo second > /dev/stdout", shell=True, check=True)
        Path("/dev/stdout").write_text("third\n")
        print("fourth")

    client.submit(chatter).result()
    assert printed("fourth") == ["first", "second", "third", "fourth"]


@pytest.mark.parametrize("ending", ["close", "shutdown", "restart"])
def test_executors_end_as_python_programs_do(tmp_path, eventually, ending):
    def leave_open():
        atexit.register((tmp_path / "handler").write_text, "ran")
        get_worker().kept = gzip.open(tmp_path / "task.gz", "wt")  # noqa: SIM115
        get_worker().kept.write("of a task")

    class Writer:
        def __init__(self):
            self.itself, self.file = self, open(tmp_path / "actor", "w")  # noqa: SIM115
            self.file.write("of an actor")

    def contents():
        with contextlib.suppress(OSError, EOFError):
            texts = [(tmp_path / name).read_text() for name in ("handler", "actor")]
            return [*texts, gzip.decompress((tmp_path / "task.gz").read_bytes()).decode()]

    expected = ["ran", "of an actor", "of a task"]
    with one_executor() as client:
        client.submit(leave_open).result()
        client.submit(Writer, actor=True, actor_name="writer").result()
        getattr(client, ending)()
        if ending == "restart":
            eventually(lambda: contents() == expected)
    assert contents() == expected


def test_an_executor_that_will_not_end_is_killed_with_its_children(eventually):
    def linger():
        threading.Thread(target=threading.Event().wait, daemon=False).start()
        return os.getpid(), subprocess.Popen(["sleep", "600"]).pid

    with one_executor() as client:
        pids = client.submit(linger).result()
    eventually(lambda: all(state_of(pid) in (None, "Z") for pid in pids))


def state_of(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


def test_a_result_that_died_with_its_executor_is_computed_again(client, tmp_path, eventually):
    def stop_the_worker_once():
        if not (tmp_path / "pid").is_symlink():
            (tmp_path / "pid").symlink_to(f"/proc/{os.getpid()}")
            os.kill(os.getppid(), signal.SIGSTOP)
        return np.ones(500_000)

    def has_reported():
        with contextlib.suppress(OSError):
            files = [os.readlink(path) for path in (tmp_path / "pid" / "fd").iterdir()]
            return any("callsheet-value" in name for name in files) and state_of(executor) == "S"

    executor, worker = client.submit(lambda: (os.getpid(), os.getppid()), pure=False).result()
    future = client.submit(stop_the_worker_once)
    try:
        eventually(has_reported)
        os.kill(executor, signal.SIGKILL)
        eventually(lambda: state_of(executor) == "Z")
    finally:
        os.kill(worker, signal.SIGCONT)
    assert future.result().sum() == 500_000


def test_a_local_cluster_has_the_clients_dask_settings():
    settings = {"array.chunk-size": "3MiB", "mine.number": 4, "mine.lock": threading.Lock()}
    with dask.config.set(settings), one_executor() as client:
        seen = client.submit(lambda names: [dask.config.get(name, None) for name in names], list(settings))
        assert seen.result() == ["3MiB", 4, None]


def test_the_working_directory_is_importable_but_shadows_nothing(tmp_path, monkeypatch):
    for name in ("pickle", "colorsys", "callsheet", "only_here"):
        (tmp_path / f"{name}.py").write_text("LOCAL = True")
    monkeypatch.setattr(sys, "path", [os.path.abspath(path) for path in sys.path])
    monkeypatch.chdir(tmp_path)
    with one_executor() as client:
        found = client.map(lambda name: hasattr(__import__(name), "LOCAL"), ["pickle", "colorsys", "only_here"])
        assert client.gather(found) == [False, False, True]


def test_actors_start_a_few_at_a_time_but_may_wait_for_each_other(client, tmp_path):
    count = min(len(os.sched_getaffinity(0)), 16) + 8

    class Member:
        def __init__(self):
            self.executors = 0
            for path in Path("/proc").glob("[0-9]*"):
                with contextlib.suppress(OSError):
                    self.executors += f"PPid:\t{os.getppid()}\n".encode() in (path / "status").read_bytes()
            (tmp_path / str(os.getpid())).touch()
            while len(os.listdir(tmp_path)) < count:
                time.sleep(0.05)

    members = client.gather([client.submit(Member, actor=True) for _ in range(count)])
    assert min(member.executors for member in members) < count
