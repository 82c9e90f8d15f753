"""Whole programs, each in a process of its own, since what they test is the order of imports."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

DEFAULT_SCHEDULER = """
import os, sys
if sys.argv[2] == "dask first":
    import dask
from callsheet import Client

first, second = Client(scheduler_file=sys.argv[1]), Client(scheduler_file=sys.argv[1])
future = second.submit(abs, -1)
assert ("dask" in sys.modules) == (sys.argv[2] == "dask first") and "joblib" not in sys.modules
import dask

first.close()
assert dask.config.get("dataframe.shuffle.method") == "tasks"
assert dask.delayed(max)(future, 0).compute() == 1
assert dask.delayed(os.getpid)().compute() != os.getpid()
second.close()
assert dask.config.get("dataframe.shuffle.method") is None
with Client(scheduler_file=sys.argv[1], set_as_default=False) as client:
    assert dask.delayed(os.getpid)().compute() == os.getpid()
    assert dask.delayed(os.getpid)().compute(scheduler=client) != os.getpid()
"""


def run(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("order", ["dask first", "client first"])
def test_an_open_client_is_the_default_scheduler(cluster, order):
    done = run("-c", DEFAULT_SCHEDULER, cluster.scheduler_file, order)
    assert done.returncode == 0, done.stderr


def test_a_dask_that_is_too_old_gets_a_warning(cluster, tmp_path):
    (tmp_path / "dask").mkdir()
    (tmp_path / "dask/__init__.py").write_text("__version__ = '2024.8.0'")
    program = (
        "import sys; sys.path.insert(0, sys.argv[2]); import dask, callsheet;"
        "print(callsheet.Client(scheduler_file=sys.argv[1]).submit(abs, -3).result())"
    )
    done = run("-c", program, cluster.scheduler_file, tmp_path)
    assert done.stdout == "3\n", done.stderr
    assert "needs Dask 2026.1 or later, but 2024.8.0 is installed" in done.stderr


def test_the_parameter_server_example_trains():
    done = run(ROOT / "examples/param_server.py", 4000)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("fetched in") >= 4
    assert "trained in" in done.stdout


def test_private_imports_from_dask_are_in_one_module():
    package = ROOT / "python/callsheet"
    private = [path for path in package.rglob("*.py") if "from dask._" in path.read_text()]
    assert private == [package / "_dask/compat.py"]
