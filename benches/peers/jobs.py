"""Whole jobs as Dask's users write them, for `whole_jobs.py` to time. Each returns a number to compare."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

#: Where the TPC-H tables are made, on first use.
DATA = Path(os.environ.get("CALLSHEET_TPCH", Path(__file__).parents[2] / "target/tpch"))
WORKLOADS = {}


def workload(function):
    WORKLOADS[function.__name__] = function
    return function


def random(shape, chunks, seed=0):
    import dask.array as da

    return da.random.default_rng(seed).random(shape, chunks=chunks)


def weather(days, days_in_chunk):
    import pandas as pd
    import xarray as xr

    values = random((days, 180, 360), (days_in_chunk, -1, -1))
    return xr.DataArray(values, dims=("time", "lat", "lon"), coords={"time": pd.date_range("2000-01-01", periods=days)})


def events(partitions, rows=250_000):
    import dask.dataframe as dd
    import numpy as np
    import pandas as pd

    def make(i):
        rng = np.random.default_rng(i)
        columns = {name: rng.random(rows) for name in "abcdef"}
        return pd.DataFrame(
            {"id": np.arange(i * rows, (i + 1) * rows), "user": rng.integers(5_000_000, size=rows), **columns}
        )

    return dd.from_map(make, range(partitions), meta=make(0).iloc[:0])


def table(name):
    import dask.dataframe as dd

    return dd.read_parquet(DATA / name)


@workload
def quadratic_means():
    import dask

    u, v = (random((1200, 1, 250_000), (10, 1, -1), seed) for seed in (0, 1))
    return sum(mean.sum() for mean in dask.compute((u**2).mean(0), (v**2).mean(0), (u * v).mean(0)))


@workload
def climatology_anomaly():
    x = weather(4380, 20)
    by_month = x.groupby("time.month")
    return float(abs(by_month - by_month.mean()).mean().compute())


@workload
def rechunk_quantile():
    import numpy as np

    series = weather(5840, 20).data.rechunk((-1, 10, 40))
    return series.map_blocks(np.median, axis=0, drop_axis=0).sum().compute()


@workload
def rechunk_beyond_memory():
    columns = random((28_000, 28_000), (100, -1)).rechunk((-1, 100))
    return columns.map_blocks(lambda block: block.max(axis=0, keepdims=True), chunks=(1, 100)).sum().compute()


@workload
def stencil():
    import numpy as np

    def smooth(block):
        return (block + np.roll(block, 1, 0) + np.roll(block, 1, 1)) / 3

    x = random((12_000, 12_000), 1000)
    for _ in range(3):
        x = x.map_overlap(smooth, depth=1, boundary="periodic")
    return x.std().compute()


@workload
def plus_transpose():
    x = random((16_000, 16_000), 1000)
    return ((x + x.T) ** 2).mean().compute()


@workload
def small_chunks():
    x = random((8000, 8000), 80)
    return (x - x.mean(axis=0)).std().compute()


@workload
def tall_svd():
    import dask.array as da

    return da.linalg.svd(random((1_000_000, 100), (10_000, -1)))[1].sum().compute()


@workload
def set_index():
    frame = events(120).set_index("user")
    return frame.map_partitions(lambda part: part.a.cumsum().iloc[-1:]).sum().compute()


@workload
def join():
    left, right = events(80), events(80)[["id", "a"]].rename(columns={"id": "user", "a": "z"})
    both = left.merge(right, on="user")
    return (both.z * (both.a + both.b + both.c)).sum().compute()


@workload
def many_groups():
    return events(120).groupby("user").agg({"a": "mean", "b": "max"}, split_out=16).sum().sum().compute()


@workload
def tpch_1():
    import pandas as pd

    items = table("lineitem")
    items = items[items.l_shipdate <= pd.Timestamp("1998-09-02")]
    items["net"] = items.l_extendedprice * (1 - items.l_discount)
    items["charge"] = items.net * (1 + items.l_tax)
    figures = {"l_quantity": "sum", "l_extendedprice": "mean", "net": "sum", "charge": "sum", "l_discount": "mean"}
    return items.groupby(["l_returnflag", "l_linestatus"]).agg(figures).compute().sum().sum()


@workload
def tpch_3():
    import pandas as pd

    day = pd.Timestamp("1995-03-15")
    customers, orders, items = table("customer"), table("orders"), table("lineitem")
    orders = orders[orders.o_orderdate < day].merge(
        customers[customers.c_mktsegment == "BUILDING"], left_on="o_custkey", right_on="c_custkey"
    )
    rows = items[items.l_shipdate > day].merge(orders, left_on="l_orderkey", right_on="o_orderkey")
    rows["revenue"] = rows.l_extendedprice * (1 - rows.l_discount)
    return rows.groupby(["l_orderkey", "o_orderdate"]).revenue.sum(split_out=True).nlargest(10).compute().sum()


@workload
def tpch_18():
    customers, orders, items = table("customer"), table("orders"), table("lineitem")
    totals = items.groupby("l_orderkey").l_quantity.sum(split_out=True).rename("total").reset_index()
    large = orders.merge(totals[totals.total > 300], left_on="o_orderkey", right_on="l_orderkey")
    large = large.merge(customers, left_on="o_custkey", right_on="c_custkey")
    return large.nlargest(100, "o_totalprice")[["o_totalprice", "total", "c_acctbal"]].compute().sum().sum()


@workload
def word_count():
    import dask.bag as db
    import numpy as np

    def lines(seed):
        words = np.random.default_rng(seed).zipf(1.3, (2000, 20)) % 50_000
        return [" ".join(f"w{word}" for word in line) for line in words.tolist()]

    words = db.from_sequence(range(200), npartitions=200).map(lines).flatten().map(str.split).flatten()
    return sum(count for _, count in words.frequencies().topk(100, key=1).compute())


@workload
def delayed_graph():
    import dask

    def count(i):
        return Counter({i % 7: i})

    level = [dask.delayed(count)(i) for i in range(10_000)]
    while len(level) > 1:
        level = [dask.delayed(sum)(level[i : i + 4], Counter()) for i in range(0, len(level), 4)]
    return level[0].compute().total()


@workload
def shared_lookup():
    """Many small tasks read one large Python object."""
    import dask

    names = dask.delayed(lambda: {f"name-{i}": i for i in range(500_000)})()
    return sum(dask.compute(*(dask.delayed(dict.get)(names, f"name-{i}") for i in range(400))))


@workload
def iterate():
    """Gradient descent on persisted blocks: many short graphs."""
    import dask
    import numpy as np

    x = random((400_000, 50), (20_000, -1))
    x, y = dask.persist(x, x @ np.arange(50.0))
    weights = np.zeros(50)
    for _ in range(100):
        weights -= 0.05 * (x.T @ (x @ weights - y)).compute() / len(x)
    return weights.sum()


def make_tables():
    """TPC-H at scale 3, with decimals as floats and dates as timestamps, as Dask's own benchmarks have it."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    if (DATA / "done").exists():
        return
    generator = Path(sys.executable).with_name("tpchgen-cli")
    for name, parts in (("lineitem", 48), ("orders", 12), ("customer", 2)):
        flags = ["parquet", "--scale-factor=3", f"--tables={name}", f"--parts={parts}", f"--output-dir={DATA}"]
        subprocess.run([generator, *flags], check=True, stdout=sys.stderr)
        for path in (DATA / name).iterdir():
            rows = pq.read_table(path)
            plain = {"decimal128": pa.float64(), "date32": pa.timestamp("ns"), "string_view": pa.string()}
            fields = [(f.name, plain.get(str(f.type).replace("[", "(").split("(")[0], f.type)) for f in rows.schema]
            pq.write_table(rows.cast(pa.schema(fields)), path)
    (DATA / "done").touch()
