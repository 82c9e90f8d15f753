"""The stand-in for `distributed`. It changes its whole process, so each program here has its own."""

import os
import subprocess
import sys
import textwrap

import pytest

from callsheet import Client

#: Makes the real package look as if it were not installed.
HIDE = """
import importlib.machinery as machinery
find = machinery.PathFinder.find_spec
machinery.PathFinder.find_spec = lambda name, *rest: None if name == "distributed" else find(name, *rest)
"""


@pytest.fixture
def run(tmp_path, cluster):
    def run(program, *before, arguments=()):
        (tmp_path / "program.py").write_text(textwrap.dedent(program))
        command = [sys.executable, *before, tmp_path / "program.py", *arguments]
        environment = {**os.environ, "ADDRESS": cluster.scheduler_address}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=50)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_an_unedited_program_runs_and_other_clients_keep_the_real_package(run, client):
    def whose():
        import distributed

        return distributed.Client.__module__.partition(".")[0]

    assert client.submit(whose, workers="worker-0").result() == "distributed"
    program = """
        import os, sys
        import dask.array as da
        from dask.base import get_scheduler
        from dask.distributed import Client, WorkerPlugin, get_client

        class Plugin(WorkerPlugin):
            def setup(self, worker):
                import distributed
                worker.seen = distributed.Client.__module__

        def task(time_limit):
            from distributed.worker import get_worker, thread_state
            with Client(get_client().scheduler.address) as inner:
                total = inner.compute(da.ones(10, chunks=2).sum()).result()
            return get_worker().seen.partition(".")[0], hasattr(thread_state, "execution_state"), total + time_limit

        if __name__ == "__main__":
            with Client(os.environ["ADDRESS"], security=None) as client:
                client.register_plugin(Plugin(), name="seen")
                assert get_scheduler().__self__ is client
                assert client.submit(task, time_limit=1, workers="worker-0").result() == ("callsheet", True, 11)
                print(sys.argv[1:])
    """
    assert run(program, "-m", "callsheet.as_distributed", arguments=["--fast"]) == "['--fast']\n"
    assert client.submit(whose, workers="worker-0", pure=False).result() == "distributed"
    assert not any(client.run(lambda dask_worker: dask_worker.plugins).values())


@pytest.mark.parametrize("start", ["", HIDE + "import dask.base; assert not dask.base._distributed_available()\n"])
def test_its_names_are_callsheets_and_what_is_missing_fails_only_when_it_is_used(run, start):
    program = """
        import callsheet, callsheet.as_distributed
        import importlib.metadata, pickle, sys
        import dask, dask.dataframe as dd, pandas, pytest
        from distributed import *
        from dask.distributed.comm import get_address_host_port
        from distributed.diagnostics.memory_sampler import MemorySampler
        from distributed.protocol.serialize import dask_serialize
        from distributed.worker_client import worker_client as inner
        import distributed

        assert (Client, distributed.client.Future) == (callsheet.Client, callsheet.Future)
        assert inner is distributed.worker_client is callsheet.worker_client
        assert distributed.__version__ == dask.__version__ == importlib.metadata.version("distributed")
        assert get_address_host_port("tls://[::1]:80") == ("::1", 80) and not hasattr(distributed, "Pub")
        dask_serialize.register(int)(print)

        class Mine(SpecCluster):
            pass

        for use, advice in [(Mine, "use `LocalCluster`"), (MemorySampler, "What is left out")]:
            with pytest.raises(NotImplementedError, match=advice):
                use()
        assert pickle.loads(pickle.dumps(MemorySampler)) is MemorySampler

        with Client(n_workers=1, threads_per_worker=1, dashboard_address=":0") as client:
            assert client.cluster.status == Status.running
            assert isinstance(client.cluster, distributed.deploy.cluster.Cluster)
            assert client.submit(lambda: isinstance(get_worker(), Worker)).result()
            frame = dd.from_pandas(pandas.DataFrame({"x": range(20)}), npartitions=4)
            with span("job", "step") as inner_id:
                assert dask.get_annotations()["span"]["ids"][1] == inner_id
                assert dask.delayed(abs)(-1).compute() == 1
            assert frame.shuffle("x", shuffle_method="p2p").x.sum().compute(scheduler="distributed") == 190
        files = [getattr(module, "__file__", None) or "" for module in list(sys.modules.values())]
        assert not [file for file in files if "/distributed/" in file]
    """
    run(start + textwrap.dedent(program), "-W", "error::UserWarning")


@pytest.mark.parametrize(
    ("first", "cause"),
    [("import distributed", "is imported already"), ("client = Client(os.environ['ADDRESS'])", "a client is open")],
)
def test_importing_it_too_late_is_an_error(run, first, cause):
    program = f"""
        import os
        from callsheet import Client
        {first}
        try:
            import callsheet.as_distributed
        except ImportError as error:
            print(error)
    """
    assert cause in run(program)


def test_an_address_is_enough_for_a_cluster_that_this_program_runs_in_or_has_started(cluster, client, monkeypatch):
    def nested(address):
        os.environ["CALLSHEET_TOKEN"] = "0" * 64
        try:
            with Client(address) as inner:
                return inner.submit(abs, -2).result()
        finally:
            del os.environ["CALLSHEET_TOKEN"]

    monkeypatch.setenv("CALLSHEET_TOKEN", "0" * 64)
    with Client(cluster.scheduler_address.removeprefix("tcp://")) as second:
        assert second.submit(nested, cluster.scheduler_address).result() == 2
