"""The end of a plugin, its memory, the plugins that come with the package, and packages' versions."""

import importlib
import os
import subprocess
import sys
import time

import pytest

from callsheet import Client, Environ, LocalCluster, UploadDirectory, WorkerPlugin, get_worker

LOCAL = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": ":0"}


def test_each_executor_tears_down_when_the_cluster_closes_even_under_a_task(tmp_path, eventually):
    class Marker(WorkerPlugin):
        def setup(self, worker):
            (tmp_path / f"{os.getpid()}.open").touch()

        async def teardown(self, worker):
            worker.log_event("ends", "now")
            (tmp_path / f"{os.getpid()}.open").rename(tmp_path / f"{os.getpid()}.closed")

    with LocalCluster(**LOCAL) as cluster:
        client = Client(cluster)
        client.register_plugin(Marker())
        stuck = client.submit(lambda: ((tmp_path / "running").touch(), time.sleep(1000)))
        eventually((tmp_path / "running").exists)
    assert sorted(path.suffix for path in tmp_path.iterdir()) == ["", ".closed", ".closed"]
    assert isinstance(stuck.exception(), ConnectionError)
    client.close()


def test_what_a_plugin_loads_is_no_leak(capfd):
    class Model(WorkerPlugin):
        def setup(self, worker):
            worker.model = b"w" * 200_000_000

    with Client(**LOCAL, memory_limit="400MB") as client:
        client.submit(abs, 0).result()
        client.register_plugin(Model())
        pids = {client.submit(lambda: time.sleep(0.01) or os.getpid(), pure=False).result() for _ in range(20)}
    assert len(pids) == 1
    assert "leak" not in capfd.readouterr().err


def test_environ_and_a_folder_reach_executors_that_have_run_nothing_without_them(tmp_path):
    for name, text in {"tool.py": "import os; MODE = os.environ['MODE']", "tests/big.py": "", "old.pyc": ""}.items():
        (tmp_path / "kit" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "kit" / name).write_text(text)

    def look():
        return importlib.import_module("tool").MODE, os.listdir(f"{get_worker().local_directory}/kit")

    with Client(**LOCAL) as client:
        client.register_plugin(UploadDirectory(tmp_path / "kit", update_path=True, mode="all"))
        for mode in (1, 2):
            client.register_plugin(Environ({"MODE": mode}))
            found, files = client.submit(look).result()
            assert (found, {*files} - {"__pycache__"}) == (str(mode), {"tool.py"})
        assert client.run_on_scheduler(lambda: importlib.util.find_spec("tool") is not None)


def test_a_client_is_warned_of_another_version_on_a_worker_that_is_there_or_joins(tmp_path, capfd, eventually):
    (tmp_path / "numpy-1.0.dist-info").mkdir()
    (tmp_path / "numpy-1.0.dist-info" / "METADATA").write_text("Name: numpy\nVersion: 1.0\n")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    with LocalCluster(**LOCAL) as cluster, Client(cluster) as client:
        assert client.get_versions(check=True)["workers"].keys() == client.nthreads().keys()
        command = [sys.executable, "-m", "callsheet", "worker", f"--scheduler-file={cluster.scheduler_file}"]
        with subprocess.Popen([*command, "--name=old", "--nthreads=1"], env=environment):
            printed = []
            eventually(lambda: printed.append(capfd.readouterr().err) or "but old has 1.0" in "".join(printed))
            with pytest.warns(UserWarning, match="this client has numpy .*, but old has 1.0"):
                Client(cluster).close()
            with pytest.raises(ValueError, match="numpy is .* here, and 1.0 on tcp://"):
                client.get_versions(check=True)
            client.submit(print, "from a task", workers="old").result()
            (lines,) = client.get_worker_logs(workers="old").values()
            assert lines[0] == ("INFO", "from a task") and any("joined" in text for _, text in lines)
            client.shutdown()


def test_a_workers_folder_goes_with_it(eventually):
    with Client(n_workers=1, threads_per_worker=1) as client:
        folder = client.submit(lambda: get_worker().local_directory).result()
        assert os.path.isdir(folder)
    eventually(lambda: not os.path.exists(folder))
