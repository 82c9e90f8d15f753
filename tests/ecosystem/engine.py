"""A pytest plugin that puts the stand-in in place, with the helpers that libraries' tests take from `utils_test`."""

import asyncio
import atexit
import contextlib
import fnmatch
import functools
import inspect
import os
import sys
import tempfile
from pathlib import Path

import pytest

IS_CALLSHEET = os.environ.get("ENGINE", "callsheet") == "callsheet"


@contextlib.contextmanager
def cluster(nworkers=2, **options):
    from distributed import LocalCluster

    with LocalCluster(n_workers=nworkers, threads_per_worker=1, dashboard_address=None, silence_logs=True) as local:
        workers = [{"address": address} for address in local.scheduler_info["workers"]]
        yield {"address": local.scheduler_address}, workers


def gen_cluster(client=False, **options):
    """Dask gives such a test its scheduler and workers as objects in the same process. Here they are only addresses."""

    def decorate(test):
        async def run(kwargs):
            from distributed import Client

            with cluster() as (scheduler, workers):
                async with Client(scheduler["address"], asynchronous=True) as made:
                    await test(made, scheduler, *workers, **kwargs)

        @functools.wraps(test)
        def blocking(**kwargs):
            asyncio.run(run(kwargs))

        blocking.__signature__ = inspect.Signature(list(inspect.signature(test).parameters.values())[4:])
        return blocking

    return decorate


@pytest.fixture
def cluster_fixture():
    with cluster() as parts:
        yield parts


@pytest.fixture
def s(cluster_fixture):
    return cluster_fixture[0]


@pytest.fixture
def client(cluster_fixture):
    from distributed import Client

    with Client(cluster_fixture[0]["address"]) as made:
        yield made


@pytest.fixture
def c(client):
    return client


@pytest.fixture
def cleanup():
    """Dask's looks for leaks of its own objects."""


@pytest.fixture
def loop():
    """Without one, a client makes its own."""


@pytest.fixture
def loop_in_thread():
    """The same."""


def varying(outcomes):
    """A function that returns or raises each of these in turn, wherever it is called."""
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    path = os.path.join(folder.name, "calls")

    def take():
        with open(path, "ab", buffering=0) as calls:
            calls.write(b".")
            outcome = outcomes[calls.tell() - 1]
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    return take


def inc(x):
    return x + 1


if IS_CALLSHEET:
    import callsheet.as_distributed  # noqa: F401, I001
    import distributed.utils_test

    helpers = "c cleanup client cluster cluster_fixture gen_cluster inc loop loop_in_thread s varying".split()
    vars(distributed.utils_test).update(
        {name: getattr(sys.modules[__name__], name) for name in helpers}, __all__=helpers
    )


def pytest_collection_modifyitems(items):
    lines = Path(__file__).with_name("known-failures.txt").read_text().splitlines()
    known = [line.strip() for line in lines if line.startswith(" ")] if IS_CALLSHEET else []
    for item in items:
        if any(fnmatch.fnmatchcase(f"{item.path}::{item.originalname}", f"*/{name}") for name in known):
            item.add_marker(pytest.mark.xfail(reason="listed in known-failures.txt"))
