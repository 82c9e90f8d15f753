"""Starting, joining and leaving clusters."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from callsheet import Client, LocalCluster, as_completed, get_client, get_worker, wait


@contextlib.contextmanager
def python(*arguments):
    with subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_a_client_starts_scales_and_stops_its_own_cluster(capfd, eventually):
    with Client(n_workers=1, threads_per_worker=2, memory_limit="1GB", dashboard_address=None, env={"A": 1}) as client:
        assert get_client() is client
        assert client.dashboard_link.startswith("http://127.0.0.1:")
        assert client.submit(os.getenv, "A").result() == "1"
        client.cluster.scale(2)
        client.wait_for_workers(2)
        assert [(worker["threads"], worker["memory_limit"]) for worker in client._workers()] == [(2, 10**9)] * 2
        with pytest.raises(TimeoutError, match="Only 2/3"):
            client.wait_for_workers(3, timeout=0.01)
        pids = [client._status()["scheduler_pid"], client.submit(os.getpid).result()]
        never = client.submit(abs, 1, workers="absent")
        capfd.readouterr()
    eventually(lambda: all(map(has_ended, pids)))
    assert not os.path.exists(client.cluster.scheduler_file)
    assert "lost" not in capfd.readouterr().err
    for closed in (never.result, lambda: client.submit(abs, 2)):
        with pytest.raises(ConnectionError, match="closed"):
            closed()
    with pytest.raises(ValueError, match="No global client"):
        get_client()


def test_results_of_a_killed_worker_are_computed_again_wherever_that_is_allowed(eventually):
    def name_and_ballast():
        return get_worker().name, bytes(100_000)

    with Client(n_workers=2, dashboard_address=None, restart_workers=False) as client:
        future = client.submit(name_and_ballast, workers="worker-1", allow_other_workers=True)
        assert future.result()[0] == "worker-1"
        os.kill(client.cluster.workers["worker-1"].pid, signal.SIGKILL)
        eventually(lambda: len(client._workers()) == 1)
        assert future.result()[0] == "worker-0"


def test_a_script_needs_no_main_guard_and_its_cluster_ends_when_it_is_killed(tmp_path, eventually):
    script = tmp_path / "script.py"
    (tmp_path / "beside.py").write_text("import os\ndef pid(): return os.getpid()")
    script.write_text("""
import dataclasses, signal, beside, callsheet
@dataclasses.dataclass
class Found:
    pid: int
client = callsheet.Client(n_workers=1, dashboard_address=None)
found = client.submit(lambda: Found(beside.pid())).result()
assert type(found) is Found
print(found.pid, client._status()["scheduler_pid"], client._workers()[0]["pid"], flush=True)
signal.pause()
""")
    with python(script) as process:
        pids = process.stdout.readline().split()
    assert len(pids) == 3
    eventually(lambda: all(map(has_ended, pids)))


def test_daemons_of_the_command_line_are_joined_by_file_or_address(tmp_path, monkeypatch):
    file = tmp_path / "scheduler.json"
    with (
        python("-m", "callsheet", "scheduler", "--scheduler-file", file, "--dashboard-address=:0") as scheduler,
        Client(scheduler_file=file) as first,
    ):
        written = json.loads(file.read_text())
        address = f"tcp://{written['addresses'][0]}"
        monkeypatch.setenv("CALLSHEET_TOKEN", written["secret"])
        with python("-m", "callsheet", "worker", address, "--nthreads=1", "--name=own") as worker:
            assert first.submit(lambda: get_worker().name).result() == "own"
            worker.send_signal(signal.SIGINT)
            worker.wait()
        Client(address).shutdown()
        assert scheduler.wait() == 0


def test_ctrl_c_interrupts_every_wait_and_an_upload(cluster):
    program = f"""
import os, signal, callsheet
client = callsheet.Client(scheduler_file={cluster.scheduler_file!r})
never = client.submit(abs, 1, workers="absent")
actor = client.submit(list, actor=True, workers="absent")
# The handler of Ctrl-C, on a timer that needs no help from outside.
signal.signal(signal.SIGALRM, signal.default_int_handler)
for waiting in (
    never.result,
    actor.result,
    lambda: client.gather([never]),
    lambda: callsheet.wait(never),
    lambda: next(callsheet.as_completed([never])),
    lambda: client.wait_for_workers(9),
    lambda: client.scatter({{"upload": bytes(100_000)}}, workers="absent"),
):
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        waiting()
    except KeyboardInterrupt:
        print("interrupted")
print(client._future_for("upload"), client.submit(abs, -2).result())
"""
    with python("-c", program) as process:
        assert process.stdout.read().splitlines() == ["interrupted"] * 7 + ["None 2"]
        assert process.wait() == 0


def test_bad_arguments_are_refused(cluster, tmp_path):
    with pytest.raises(TypeError, match="'nanny'"):
        Client(nanny=False)
    with pytest.raises(TypeError, match="'n_workers'"):
        Client(cluster, n_workers=2)
    with pytest.raises(ValueError, match="threads_per_worker"):
        LocalCluster(threads_per_worker=0)
    with pytest.raises(RuntimeError, match="worker ended"):
        LocalCluster(n_workers=1, memory_limit="plenty", dashboard_address=None)
    with pytest.raises(OSError, match="no connection file"):
        Client(scheduler_file=tmp_path / "missing.json", timeout=0)


def test_executors_end_though_their_cluster_ends_before_they_have_joined(eventually):
    with LocalCluster(n_workers=1, threads_per_worker=2, dashboard_address=None) as cluster:
        threads = Path(f"/proc/{cluster.workers['worker-0'].pid}/task")

        def executors():
            return [pid for children in threads.glob("*/children") for pid in children.read_text().split()]

        eventually(executors)
        pids = executors()
    eventually(lambda: all(map(has_ended, pids)))


def test_a_client_of_an_encrypted_cluster_needs_only_the_token(tmp_path, monkeypatch):
    file = tmp_path / "scheduler.json"
    monkeypatch.setenv("CALLSHEET_TOKEN", "5a" * 32)
    with (
        python("-m", "callsheet", "scheduler", "--tls", "--scheduler-file", file, "--dashboard-address=:0"),
        python("-m", "callsheet", "worker", "--scheduler-file", file, "--nthreads=1"),
        Client(scheduler_file=file) as first,
        Client(first.scheduler_info()["address"]) as second,
    ):
        assert first.scheduler_info()["address"].startswith("tls://")
        assert second.submit(len, second.scatter(bytes(5_000_000))).result() == 5_000_000
        assert second.submit(list, "ab", actor=True).result().pop().result() == "b"


def test_a_local_cluster_is_joined_by_its_address_from_any_process(cluster):
    program = f"import callsheet; print(callsheet.Client({cluster.scheduler_address!r}).submit(abs, -1).result())"
    with python("-c", program) as process:
        assert process.stdout.read() == "1\n"


def test_a_cluster_keeps_within_its_allocation_as_it_grows():
    program = """
import os
os.environ.update(SLURM_CPUS_PER_TASK="1", SLURM_MEM_PER_NODE="4096")
from callsheet import Client
def sizes(client):
    return [(worker["threads"], worker["memory_limit"] >> 20) for worker in client._workers()]
with Client(memory_limit="0.25", dashboard_address=None) as client:
    print(sizes(client))
with Client(n_workers=0, dashboard_address=None) as client:
    client.cluster.scale(2)
    client.wait_for_workers(2)
    print(sizes(client))
"""
    with python("-c", program) as process:
        assert process.stdout.read().splitlines() == ["[(1, 1024)]", "[(1, 2048), (1, 2048)]"]


def test_every_timeout_holds_while_the_scheduler_is_away():
    with LocalCluster(n_workers=0, dashboard_address=None) as cluster:
        client = Client(cluster)
        scheduler = client._status()["scheduler_pid"]
        actor = client.submit(list, actor=True)
        cluster.wait_for_workers(0)
        os.kill(scheduler, signal.SIGSTOP)
        future = client.submit(abs, -1)
        waits = [
            future.result,
            future.exception,
            actor.result,
            client.restart,
            lambda timeout: client.scatter(1, broadcast=True, timeout=timeout),
            lambda timeout: next(client.get_executor().map(abs, [-2], timeout=timeout)),
            lambda timeout: wait(future, timeout),
            lambda timeout: next(as_completed([future], timeout=timeout)),
            lambda timeout: client.wait_for_workers(1, timeout),
            lambda timeout: cluster.wait_for_workers(1, timeout),
        ]
        with ThreadPoolExecutor(len(waits) + 4) as pool:
            timed = [pool.submit(waiting, timeout=0.01) for waiting in waits]
            shown = [pool.submit(show) for show in (client.__repr__, client._repr_html_, cluster._repr_html_)]
            joining = pool.submit(Client, cluster, timeout=0.01)
        assert [type(waited.exception()) for waited in timed] == [TimeoutError] * len(waits)
        assert all("no scheduler" in text.result().lower() for text in shown)
        assert "did not answer" in str(joining.exception())
        with pytest.warns(UserWarning, match="closed before"):
            client.close(timeout=0.01)


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_named_logged_actor_outlasts_the_program_of_its_local_cluster(tmp_path, eventually, is_killed):
    program = f"""
import os, callsheet
client = callsheet.Client(n_workers=2, state_dir={str(tmp_path)!r}, dashboard_address=None)
client.submit(list, actor=True, actor_name="notes", durability="logged").result().append("kept").result()
print(client._status()["scheduler_pid"], *(worker["pid"] for worker in client._workers()), flush=True)
if {is_killed}:
    os.kill(os.getpid(), 9)
"""
    with python("-c", program) as process:
        daemons = process.stdout.read().split()
    eventually(lambda: all(map(has_ended, daemons)))
    with Client(n_workers=1, state_dir=tmp_path, dashboard_address=None) as client:
        assert client.get_actor("notes").pop().result(timeout=60) == "kept"
