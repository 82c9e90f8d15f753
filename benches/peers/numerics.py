"""The workloads of `callsheet bench numerics --once` on its peers. Prints one JSON object of seconds.

Like that command, it warms up by running every workload on a tenth of the rows. Then it times each once on all of them,
and checks the result off the clock. `dask` and `frisky` have two workers of one thread. `single` is NumPy, scikit-learn
and Polars in this process, on all cores.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from workloads import ENGINES

COLUMNS = 100
BLOCK = (20_000, COLUMNS)
SLOPES = np.arange(float(COLUMNS))

#: Each has a name, the work, and a test of its result.
Workloads = Iterator[tuple[str, Callable[[], Any], Callable[[Any], Any]]]


def is_near(rows: int, value: Any, expected: float) -> bool:
    return bool(np.all(abs(value / expected - 1) < 30 / rows**0.5))


def are_slopes(found: Any) -> bool:
    return np.allclose(found, SLOPES, atol=1e-8)


def cluster_workloads(engine: Any, rows: int) -> Workloads:
    import dask.array as da

    def keep(*arrays: da.Array) -> Any:
        # Under Frisky, `dask.persist` would bring the blocks to this process, and `wait` takes only futures.
        kept = engine.client.persist(list(arrays))
        engine.wait([future for array in kept for future in dict(array.dask).values()])
        return kept

    def is_orthonormal(factors: Any) -> bool:
        return np.allclose((factors[0] ** 2).sum(axis=0).compute(), 1)

    near = partial(is_near, rows)
    [x] = keep(da.random.default_rng(0).random((rows, COLUMNS), chunks=BLOCK))
    [y] = keep(x @ SLOPES)
    moments = (x.min, x.max, x.mean, x.var)
    yield "moments_s", lambda: da.compute(*(of(axis=0) for of in moments)), lambda found: near(found[3], 1 / 12)
    yield "covariance_s", lambda: da.cov(x.T).compute(), lambda found: near(found.sum(), COLUMNS / 12)
    yield "qr_s", lambda: da.linalg.qr(x)[1].compute(), lambda r: near(abs(r[0, 0]), (rows / 3) ** 0.5)
    yield "svd_s", lambda: da.linalg.svd(x)[1].compute(), lambda values: near(values[-1], (rows / 12) ** 0.5)
    yield "qr_with_q_s", lambda: keep(*da.linalg.qr(x)), is_orthonormal
    yield "svd_with_u_s", lambda: keep(*da.linalg.svd(x)), is_orthonormal
    yield "least_squares_s", lambda: da.linalg.lstsq(x, y)[0].compute(), are_slopes


def single_workloads(rows: int) -> Workloads:
    import polars
    from sklearn import cluster, linear_model

    near = partial(is_near, rows)
    x = np.random.default_rng(0).random((rows, COLUMNS))
    y = x @ SLOPES
    moments = (x.min, x.max, x.mean, x.var)
    yield "moments_s", lambda: [of(axis=0) for of in moments], lambda found: near(found[3], 1 / 12)
    yield "covariance_s", lambda: np.cov(x, rowvar=False), lambda found: near(found.sum(), COLUMNS / 12)
    yield "least_squares_s", lambda: linear_model.LinearRegression().fit(x, y).coef_, are_slopes
    kmeans = cluster.KMeans(32, init=x[:32], n_init=1, max_iter=10, tol=0)
    yield "kmeans_s", lambda: kmeans.fit(x), lambda model: model.n_iter_ == 10
    with tempfile.TemporaryDirectory() as folder:
        path, written = Path(folder, "rows.csv"), x[: rows * 3 // 20]
        polars.from_numpy(written).write_csv(path)
        yield "csv_s", lambda: polars.read_csv(path), lambda frame: frame.shape == written.shape


def measure(workloads: Workloads) -> dict[str, float]:
    seconds = {}
    for name, work, is_right in workloads:
        began = time.perf_counter()
        result = work()
        seconds[name] = time.perf_counter() - began
        assert is_right(result), name
        del result
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=["dask", "frisky", "single"])
    parser.add_argument("--rows", type=int, default=2_000_000)
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        workloads: Callable[[int], Workloads] = single_workloads
        if options.engine != "single":
            # Or each worker's BLAS might start a thread for every core.
            os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
            engine = stack.enter_context(contextlib.closing(ENGINES[options.engine]()))
            workloads = partial(cluster_workloads, engine)
        measure(workloads(options.rows // 10))
        print(json.dumps(measure(workloads(options.rows))))


if __name__ == "__main__":
    main()
