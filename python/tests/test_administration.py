"""`run`, plugins, uploads and restarts, on a cluster that these tests may change."""

import asyncio
import importlib
import os
import pickle
import re
import zipfile

import pytest
from dashboard import api

from callsheet import CancelledError, Client, KilledWorker, LocalCluster, Variable, WorkerPlugin, _chores, get_worker


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=1, threads_per_worker=2, dashboard_address=":0") as cluster:
        yield cluster


def in_new_executor(client, function):
    client.run(os._exit, 0, replay=False, on_error="ignore")
    return client.submit(function, pure=False).result()


def test_run_reaches_every_executor_and_with_replay_later_ones(client, tmp_path):
    def mark(value, dask_worker):
        dask_worker.mark = value
        (tmp_path / str(os.getpid())).touch()
        return dask_worker.name

    assert client.run(mark, 5, replay=True) == dict.fromkeys(client.nthreads(), "worker-0")
    assert len(list(tmp_path.iterdir())) >= 2
    client.run(lambda dask_worker: setattr(dask_worker, "mark", 6), replay=False)
    assert client.submit(lambda: get_worker().mark).result() == 6
    assert in_new_executor(client, lambda: get_worker().mark) == 5


@pytest.fixture
def missed(capfd, eventually):
    """The functions that clients have been warned of, once there are this many."""
    names = []

    def missed(count):
        def read():
            names.extend(re.findall(r"`(\w+)`, and so has missed", capfd.readouterr().err))
            return len(names) >= count

        eventually(read)
        return names

    return missed


def test_run_is_not_repeated_and_its_client_hears_once_that_it_was_missed(cluster, client, tmp_path, missed):
    def clean_up():
        (tmp_path / "output").unlink(missing_ok=True)

    client.run(clean_up)
    client.gather(client.map(abs, range(10)))
    client.submit((tmp_path / "output").touch).result()
    with Client(cluster, set_as_default=False) as other:
        other.run(int, replay=False)
        assert in_new_executor(other, (tmp_path / "output").exists)
    assert missed(0) == []
    assert all(in_new_executor(client, (tmp_path / "output").exists) for _ in range(2))
    assert missed(1) == ["clean_up"]


def test_only_a_run_that_has_not_been_made_again_counts_as_missed(missed):
    with Client(n_workers=0, threads_per_worker=1, dashboard_address=None, set_as_default=False) as client:
        client.run(int)
        client.cluster.scale(1)
        client.wait_for_workers(1)
        client.run(int)
        future = client.submit(abs, -1)
        client.run(float)
        assert future.result() == 1
        assert missed(0) == []
    with Client(n_workers=0, threads_per_worker=1, dashboard_address=None, set_as_default=False) as client:
        client.run(int)
        client.cluster.scale(1)
        client.wait_for_workers(1)
        client.run(float)
        client.submit(abs, -1).result()
        assert missed(1) == ["int"]


def test_a_run_that_is_asked_for_again_gives_its_first_result(client):
    call = pickle.dumps((os.urandom, (8,), {}))
    first, again = (client.submit(lambda: [_chores.run(None, "token", call, True) for _ in range(2)])).result()
    assert first == again


def test_every_callback_of_a_journal_of_version_1_runs(client):
    call = pickle.dumps((os.urandom, (8,), {}))
    first, second = (client.submit(lambda: [_chores.run(None, "", call, True) for _ in range(2)])).result()
    assert first != second


def test_nothing_runs_in_an_executor_whose_plugin_has_failed(client, tmp_path):
    class Flaky(WorkerPlugin):
        name = "flaky"

        def setup(self, worker):
            worker.is_set_up = False
            if (tmp_path / "broken").exists():
                raise OSError("no licence")
            if (tmp_path / "once").exists():
                (tmp_path / "once").unlink()
                raise OSError("busy")
            worker.is_set_up = True

    class Probe:
        def __init__(self):
            self.is_set_up = get_worker().is_set_up

    client.register_plugin(Flaky())
    (tmp_path / "once").touch()
    assert in_new_executor(client, Probe).is_set_up
    (tmp_path / "broken").touch()
    with pytest.raises(KilledWorker, match=r"plugin flaky failed.*OSError: no licence"):
        in_new_executor(client, Probe)
    with pytest.raises(RuntimeError, match="no licence"):
        client.submit(Probe, actor=True).result()
    client.run(int, replay=False)
    (tmp_path / "broken").unlink()
    assert client.submit(Probe, actor=True).result().is_set_up
    assert client.submit(Probe, pure=False).result().is_set_up
    (tmp_path / "broken").touch()
    client.run(os._exit, 0, replay=False, on_error="ignore")
    client.unregister_worker_plugin("flaky")
    assert client.submit(abs, -1).result() == 1
    with pytest.raises(OSError, match="no licence"):
        client.register_plugin(Flaky())
    assert not client.submit(lambda: hasattr(get_worker(), "is_set_up")).result()


def test_run_awaits_coroutines(client, tmp_path, eventually):
    async def double(x):
        await asyncio.sleep(0)
        (tmp_path / str(x)).touch()
        return 2 * x

    assert list(client.run(double, x=4, replay=False).values()) == [8]
    assert client.run(double, 5, wait=False, replay=False) is None
    eventually((tmp_path / "5").exists)


def test_run_reports_errors_as_asked(client):
    with pytest.raises(ZeroDivisionError):
        client.run(lambda: 1 / 0)
    assert client.run(lambda: 1 / 0, on_error="ignore") == {}
    assert [type(error) for error in client.run(lambda: 1 / 0, on_error="return").values()] == [ZeroDivisionError]
    with pytest.raises(LookupError, match="nobody"):
        client.run(int, workers=["nobody"])


def test_a_run_that_crashes_is_not_repeated(client):
    with pytest.raises(Exception, match="worker-0"):
        client.run(os._exit, 3)
    assert client.submit(abs, -1).result() == 1


def test_a_plugin_is_set_up_replaced_and_torn_down(client, tmp_path):
    class Setting(WorkerPlugin):
        name = "setting"

        def __init__(self, value, idempotent=False):
            self.value, self.idempotent = value, idempotent

        async def setup(self, worker):
            worker.setting = 10 / self.value

        def teardown(self, worker):
            (tmp_path / str(self.value)).touch()

    client.register_plugin(Setting(1))
    client.register_plugin(Setting(2))
    client.register_plugin(Setting(3, idempotent=True))
    assert in_new_executor(client, lambda: (get_worker().setting, get_worker().plugins["setting"].value)) == (5, 2)
    client.unregister_worker_plugin("setting")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1", "2"]
    with pytest.raises(ZeroDivisionError):
        client.register_plugin(Setting(0))
    with pytest.raises(ValueError, match="does not exist"):
        client.unregister_worker_plugin("setting")
    assert in_new_executor(client, lambda: get_worker().plugins) == {}


def test_an_upload_replaces_an_older_one(client, tmp_path):
    def read(name):
        return client.submit(lambda: importlib.import_module(name).VALUE, pure=False).result()

    for value in (1, 2):
        (tmp_path / "single.py").write_text(f"VALUE = {value}")
        client.upload_file(tmp_path / "single.py")
        with zipfile.ZipFile(tmp_path / "bundle.zip", "w") as bundle:
            bundle.writestr("zipped/__init__.py", f"VALUE = {'1' * value}")
        client.upload_file(tmp_path / "bundle.zip")
        assert (read("single"), read("zipped")) == (value, int("1" * value))
    (tmp_path / "broken.py").write_text("1 +")
    with pytest.raises(SyntaxError):
        client.upload_file(tmp_path / "broken.py")


def test_a_worker_that_joins_later_imports_an_uploaded_package(cluster, client, tmp_path):
    package = tmp_path / "shipped"
    (package / "inner").mkdir(parents=True)
    (package / "__init__.py").write_text("from shipped.inner.deep import VALUE")
    (package / "inner" / "deep.py").write_text("VALUE = 1")
    client.upload_file(package)
    client.register_worker_callbacks(lambda dask_worker: setattr(dask_worker, "seen", __import__("shipped").VALUE))
    (package / "inner" / "deep.py").write_text("VALUE = 2")
    client.upload_file(package)
    cluster.scale(2)
    try:
        late = client.submit(lambda: (__import__("shipped").VALUE, get_worker().seen), workers="worker-1")
        assert late.result() == (2, 2)
    finally:
        cluster.scale(1)


def test_restart_clears_work_and_runs_but_keeps_plugins(client, eventually):
    eventually(lambda: len(client.nthreads()) == 1)
    client.register_worker_callbacks(lambda dask_worker: setattr(dask_worker, "stays", True))
    client.run(lambda dask_worker: setattr(dask_worker, "goes", True), replay=True)
    Variable("before").set(1)
    stuck = client.submit(lambda: sum(range(10**15)))
    eventually(lambda: api(client, "running")["tasks"])
    client.restart()
    with pytest.raises(CancelledError):
        stuck.result()
    assert client.submit(lambda: [hasattr(get_worker(), name) for name in ("stays", "goes")]).result() == [True, False]
    with pytest.raises(TimeoutError):
        Variable("before").get(timeout=0)


def test_shutdown_stops_a_cluster_that_the_client_did_not_start(eventually):
    with LocalCluster(n_workers=1, dashboard_address=":0", silence_logs=True) as cluster:
        client = Client(scheduler_file=cluster.scheduler_file)
        client.shutdown()
        assert client.status == "closed"
        eventually(lambda: not cluster.workers)
