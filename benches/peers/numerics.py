"""The workloads of `callsheet bench numerics` on its peers, and the table that compares them.

numerics.py dask           two workers of one thread
numerics.py single         NumPy, scikit-learn and Polars in this process
numerics.py table FOLDER   from the figures that `benches/compare` has put there
"""

from __future__ import annotations

import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from table import medians, show, with_lead

SHAPE = (2_000_000, 100)
BLOCK = (20_000, 100)
CSV_ROWS = 300_000
SLOPES = np.arange(100.0)

Workloads = Iterator[tuple[str, Callable[[], object]]]


def dask_workloads() -> Workloads:
    import dask.array as da
    import distributed

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(**options) as client:

        def keep(*arrays: da.Array) -> list[da.Array]:
            kept = client.persist(list(arrays))
            distributed.wait(kept)
            return kept

        [x] = keep(da.random.default_rng(0).random(SHAPE, chunks=BLOCK))
        [y] = keep(x @ SLOPES)
        yield "moments_s", lambda: da.compute(x.min(axis=0), x.max(axis=0), x.mean(axis=0), x.var(axis=0))
        yield "covariance_s", lambda: da.cov(x.T).compute()
        yield "qr_s", lambda: da.linalg.qr(x)[1].compute()
        yield "svd_s", lambda: da.linalg.svd(x)[1].compute()
        yield "least_squares_s", lambda: da.linalg.lstsq(x, y)[0].compute()
        yield "qr_with_q_s", lambda: keep(*da.linalg.qr(x))
        yield "svd_with_u_s", lambda: keep(*da.linalg.svd(x))


def single_workloads() -> Workloads:
    import polars
    from sklearn import cluster, linear_model

    x = np.random.default_rng(0).random(SHAPE)
    y = x @ SLOPES
    yield "moments_s", lambda: [figure(axis=0) for figure in (x.min, x.max, x.mean, x.var)]
    yield "covariance_s", lambda: np.cov(x, rowvar=False)
    yield "least_squares_s", lambda: linear_model.LinearRegression().fit(x, y)
    yield "kmeans_s", lambda: cluster.KMeans(32, init=x[:32], n_init=1, max_iter=10, tol=0).fit(x)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.csv")
        polars.from_numpy(x[:CSV_ROWS]).write_csv(path)
        yield "csv_s", lambda: polars.read_csv(path)


def measure(workloads: Workloads) -> None:
    seconds = {}
    for name, work in workloads:
        began = time.perf_counter()
        result = work()
        seconds[name] = time.perf_counter() - began
        del result
    print(json.dumps(seconds))


def print_table(folder: Path) -> None:
    dask, single, own = (medians(folder / f"numerics-{name}.json") for name in ("dask", "single", "rust"))
    print("| Figure | Dask | One process | callsheet |\n|---|---|---|---|")
    for name, figure in own.items():
        peers = [figures[name] for figures in (dask, single) if name in figures]
        shown = with_lead(name, figure, peers) if peers else show(figure)
        print(f"| `{name}` | {show(dask.get(name))} | {show(single.get(name))} | {shown} |")


if __name__ == "__main__":
    if sys.argv[1] == "table":
        print_table(Path(sys.argv[2]))
    else:
        measure({"dask": dask_workloads, "single": single_workloads}[sys.argv[1]]())
