"""Times the statistics of a Parquet table in SeaweedFS, by callsheet and by Polars: medians of three alternating runs.

WEED=PATH benches/peers/loopback-only python benches/peers/object_stores.py CALLSHEET [ROWS]

CALLSHEET is the program. Its command, with the local cluster that it starts, is timed against Polars' query alone and
against Polars' whole process. Both compute each column's count, missing values, mean, deviation, minimum and maximum.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from table import with_spread

sys.path.insert(0, str(Path(__file__).parents[2] / "tests/object_stores"))
import seaweed

URL = "s3://data/table/*.parquet"
FILES, COLUMNS, GROUP_ROWS = 8, 16, 250_000
POLARS = """
import json, sys, time
import polars as pl

began = time.perf_counter()
own = pl.col(sys.argv[2].split(","))
figures = {name: getattr(own, name)() for name in ("count", "null_count", "mean", "std", "min", "max")}
table = pl.scan_parquet(sys.argv[1], storage_options={"aws_allow_http": "true"})
query = table.select(figure.name.suffix(f" {name}") for name, figure in figures.items())
mean = query.collect(engine="streaming")["c0 mean"].item()
print(json.dumps({"seconds": time.perf_counter() - began, "mean": mean}))
"""


def timed(*command):
    began = time.perf_counter()
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return time.perf_counter() - began, json.loads(ended.stdout)


def compare(program, count):
    columns, runs = ",".join(f"c{column}" for column in range(count)), []
    # The first round warms the server.
    for _ in range(4):
        ours, figures = timed(program, "stats", URL, "--columns", columns, "--json")
        theirs, answer = timed(sys.executable, "-c", POLARS, URL, columns)
        assert abs(figures["columns"]["c0"]["mean"] - answer["mean"]) < 1e-9
        runs.append({"callsheet_s": ours, "polars_query_s": answer["seconds"], "polars_process_s": theirs})
    return {name: with_spread([run[name] for run in runs[1:]]) for name in runs[0]}


if __name__ == "__main__":
    rows, random = int(sys.argv[2]) if sys.argv[2:] else 4_000_000, np.random.default_rng(0)
    with seaweed.serve() as store:
        for part in range(FILES):
            # Half are measurements, and half are counts that compress.
            draws = (lambda: random.normal(size=rows // FILES), lambda: random.integers(1000, size=rows // FILES))
            table = pa.table({f"c{column}": draws[column % 2]() for column in range(COLUMNS)})
            pq.write_table(table, f"data/table/part-{part}.parquet", filesystem=store, row_group_size=GROUP_ROWS)
        for count in (COLUMNS, 2):
            print(json.dumps({"rows": rows, "columns": count} | compare(sys.argv[1], count)), flush=True)
