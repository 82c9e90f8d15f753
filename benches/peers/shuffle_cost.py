"""Prints what a shuffle of 100 by 100 partitions, and one of 1,000 by 1,000, cost the scheduler's process."""

from __future__ import annotations

import statistics
from pathlib import Path

import jobs
from table import print_row, with_spread

from callsheet import Client

RUNS = 3
#: Of a partition.
ROWS = 10_000


def processor_seconds(process: Path) -> float:
    return sum(int(thread.read_text().split()[0]) for thread in process.glob("task/*/schedstat")) / 1e9


def peak_megabytes(process: Path) -> float:
    fields = dict(line.split(":") for line in (process / "status").read_text().splitlines())
    return int(fields["VmHWM"].split()[0]) * 1024 / 1e6


def cost(partitions: int) -> tuple[float, float]:
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:

        def shuffle(count: int) -> None:
            shuffled = jobs.events(count, ROWS).shuffle("user", ignore_index=True)
            assert shuffled.map_partitions(len).compute().sum() == count * ROWS

        shuffle(10)
        process = Path(f"/proc/{client._status()['scheduler_pid']}")
        before = processor_seconds(process), peak_megabytes(process)
        shuffle(partitions)
        return processor_seconds(process) - before[0], peak_megabytes(process) - before[1]


if __name__ == "__main__":
    runs = [(*cost(100), *cost(1000)) for _ in range(RUNS)]
    figures = list(zip(*runs, strict=True))
    print("| The scheduler's | 100 by 100 | 1,000 by 1,000 | Ratio |\n|---|---|---|---|")
    for name, few, many in (("Processor time, s", *figures[::2]), ("Rise in peak memory, MB", *figures[1::2])):
        print_row(name, with_spread(few), with_spread(many), f"{statistics.median(many) / statistics.median(few):.1f}")
