"""A pytest plugin that runs Dask's own tests on a cluster, and counts those that reach it.

`run`, beside this file, is the way to use it.
"""

from __future__ import annotations

import fnmatch
import importlib
import inspect
import json
import math
import random
import sys
import time
from collections import Counter
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

MARKERS = ["slow", "network", "gpu", "array_expr", "normal_and_array_expr", "flaky"]
MARKERS += ["skip_with_pyarrow_strings", "xfail_with_pyarrow_strings"]
SKIPPED = {"slow", "network", "gpu", "array_expr"}
COLUMNS = ["passed", "failed", "known", "skipped", "reached", "passed there"]


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("on_cluster")
    group.addoption("--client", choices=["callsheet", "distributed"], default="callsheet", help="whose cluster to use")
    group.addoption("--share", type=float, default=1.0, help="run this fraction of the tests, picked by --seed")
    group.addoption("--seconds", type=float, help="run the tests in an order picked by --seed, and stop after so long")
    group.addoption("--seed", type=int, default=0)
    group.addoption("--record", type=Path, help="append each test's outcome to this file, as a line of JSON")
    group.addoption("--failed-in", type=Path, help="run only the tests that failed in this record")


def pytest_configure(config: pytest.Config) -> None:
    for marker in MARKERS:
        config.addinivalue_line("markers", f"{marker}: one of Dask's own")
    config.pluginmanager.register(OnCluster(config))


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(obj: object) -> None:
    """Dask 2026.1 gives plain values for a parameter named `"compression,"`, which newer pytests take for a tuple."""
    marks = getattr(obj, "pytestmark", []) if inspect.isfunction(obj) else []
    for position, mark in enumerate(marks):
        if mark.name == "parametrize" and mark.args[:1] == ("compression,",):
            marks[position] = pytest.mark.parametrize("compression", *mark.args[1:], **mark.kwargs).mark


def known_failures() -> list[str]:
    lines = Path(__file__).with_name("known-failures.txt").read_text().splitlines()
    return [line.strip() for line in lines if line.startswith(" ") and line.strip()]


def name_of(item: pytest.Item) -> str:
    """The test's path inside the dask package, wherever that is installed."""
    import dask

    return f"{item.path.relative_to(Path(dask.__file__).parent)}::{item.nodeid.partition('::')[2]}"


def suite_of(name: str) -> str:
    return "delayed" if name.startswith("tests/") else name.partition("/")[0]


def compare_on_default_scheduler() -> None:
    """Each `assert_eq` computes with `scheduler="sync"` unless told otherwise, and so would miss the cluster."""
    for name in ["dask.array.utils", "dask.bag.utils", "dask.dataframe.utils"]:
        if name in sys.modules:
            compare = sys.modules[name].assert_eq
            compare.__defaults__ = tuple(None if value == "sync" else value for value in compare.__defaults__)


class OnCluster:
    def __init__(self, config: pytest.Config) -> None:
        self.options = config.option
        self.known = known_failures() if self.options.client == "callsheet" else []
        self.graphs = 0
        self.deadline = math.inf
        self.totals: dict[str, Counter[str]] = {}
        self.outcome, self.error = "passed", ""

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if self.options.failed_in:
            records = map(json.loads, self.options.failed_in.read_text().splitlines())
            failed = {record["test"] for record in records if record["outcome"] in ("failed", "known")}
            items[:] = [item for item in items if name_of(item) in failed]
        # Seeded by name, a test is in the sample or out of it whatever else is collected.
        draws = {item: random.Random(f"{self.options.seed} {name_of(item)}").random() for item in items}
        items[:] = [item for item in items if draws[item] < self.options.share]
        if self.options.seconds is not None:
            items.sort(key=draws.__getitem__)
            self.deadline = time.monotonic() + self.options.seconds
        for item in items:
            for marker in SKIPPED.intersection(marker.name for marker in item.iter_markers()):
                item.add_marker(pytest.mark.skip(reason=f"marked {marker}"))

    @pytest.fixture(scope="session", autouse=True)
    def cluster(self) -> Iterator[None]:
        client_type = importlib.import_module(self.options.client).Client
        compare_on_default_scheduler()
        with pytest.MonkeyPatch.context() as patch:
            for method in ["get", "compute", "persist"]:
                patch.setattr(client_type, method, self.counted(getattr(client_type, method)))
            with client_type(n_workers=2, threads_per_worker=1, dashboard_address=None):
                yield

    def counted(self, method: Any) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            self.graphs += 1
            return method(*args, **kwargs)

        return call

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        name = name_of(item)
        if report.when == "setup":
            self.graphs, self.outcome, self.error = 0, "passed", ""
        if report.failed:
            crash = getattr(report.longrepr, "reprcrash", None)
            self.outcome, self.error = "failed", (crash.message if crash else report.longreprtext)[:400]
            if any(fnmatch.fnmatchcase(name.partition("[")[0], known) or name == known for known in self.known):
                self.outcome = "known"
                report.outcome, report.wasxfail = "skipped", "listed in known-failures.txt"
        elif report.skipped:
            self.outcome = "skipped"
        if report.when == "teardown":
            self.count(name)
            if time.monotonic() > self.deadline:
                item.session.shouldstop = "the time given by --seconds is up"
        return report

    def count(self, name: str) -> None:
        totals = self.totals.setdefault(suite_of(name), Counter())
        totals[self.outcome] += 1
        if self.graphs and self.outcome != "skipped":
            totals["reached"] += 1
            totals["passed there"] += self.outcome == "passed"
        if self.options.record:
            record = {"test": name, "outcome": self.outcome, "graphs": self.graphs, "error": self.error}
            with self.options.record.open("a") as file:
                print(json.dumps(record), file=file)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if time.monotonic() > self.deadline and not session.testsfailed:
            session.exitstatus = pytest.ExitCode.OK
        # A run that never used the cluster proves nothing, however many tests passed.
        if self.totals and not session.exitstatus and not any(totals["reached"] for totals in self.totals.values()):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        import dask

        terminalreporter.section(f"Dask {dask.__version__} on {self.options.client}")
        terminalreporter.line(f"{'':10}" + "".join(f"{column:>14}" for column in COLUMNS))
        for suite, totals in self.totals.items():
            terminalreporter.line(f"{suite:10}" + "".join(f"{totals[column]:14}" for column in COLUMNS))
