"""Prints what a shuffle of 100 by 100 blocks, and one of 1,000 by 1,000, cost the scheduler's process."""

from __future__ import annotations

import statistics
from pathlib import Path

import dask.array as da

from callsheet import Client

RUNS = 3
#: The side of a piece. A block is then too large to be kept by the scheduler.
SIDE = 8


def processor_seconds(process: Path) -> float:
    return sum(int(thread.read_text().split()[0]) for thread in process.glob("task/*/schedstat")) / 1e9


def peak_megabytes(process: Path) -> float:
    fields = dict(line.split(":") for line in (process / "status").read_text().splitlines())
    return int(fields["VmHWM"].split()[0]) * 1024 / 1e6


def cost(blocks: int) -> tuple[float, float]:
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:

        def shuffle(count: int) -> None:
            rows = da.ones((count * SIDE, count * SIDE), chunks=(SIDE, -1)).cumsum(axis=1)
            assert rows.rechunk((-1, SIDE)).max().compute() == count * SIDE

        shuffle(10)
        process = Path(f"/proc/{client._status()['scheduler_pid']}")
        before = processor_seconds(process), peak_megabytes(process)
        shuffle(blocks)
        return processor_seconds(process) - before[0], peak_megabytes(process) - before[1]


if __name__ == "__main__":
    runs = [(*cost(100), *cost(1000)) for _ in range(RUNS)]
    medians = [statistics.median(figure) for figure in zip(*runs, strict=True)]
    print("| The scheduler's | 100 by 100 | 1,000 by 1,000 | Ratio |\n|---|---|---|---|")
    for name, few, many in (("Processor time, s", *medians[::2]), ("Rise in peak memory, MB", *medians[1::2])):
        print(f"| {name} | {few:.3g} | {many:.3g} | {many / few:.1f} |")
