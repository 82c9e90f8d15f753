"""The training step's arithmetic in two bare Python processes, and the memory of the same job on callsheet.

    bare_training.py BLOCKS

Prints one JSON object of figures.
"""

from __future__ import annotations

import json
import multiprocessing
import statistics
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import workloads

BLOCK_BYTES = 8_000_000
PROCESSES = 2
PASSES = 3


def train_alone(start: threading.Barrier, count: int) -> float:
    blocks = [workloads.random_block(seed) for seed in range(count)]
    parameters = np.random.default_rng(0).random(1000)
    times = []
    for _ in range(PASSES):
        start.wait()
        began = time.perf_counter()
        for block in blocks:
            (block - parameters).mean(axis=0)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def bare_seconds(blocks: int) -> float:
    with multiprocessing.Manager() as manager, ProcessPoolExecutor(PROCESSES) as pool:
        return max(pool.map(train_alone, [manager.Barrier(PROCESSES)] * PROCESSES, [blocks // PROCESSES] * PROCESSES))


def used_bytes() -> int:
    """Anonymous and shared memory of the whole machine, which counts a shared page once."""
    fields = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    return (int(fields["AnonPages:"]) + int(fields["Shmem:"])) * 1024


def peak_over_data(blocks: int) -> float:
    before, samples, over = used_bytes(), [], threading.Event()

    def sample() -> None:
        while not over.wait(0.01):
            samples.append(used_bytes())

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        engine = workloads.ENGINES["callsheet"]()
        workloads.param_server(engine, blocks)
        engine.close()
    finally:
        over.set()
        sampler.join()
    return (max(samples) - before) / (blocks * BLOCK_BYTES)


if __name__ == "__main__":
    count = int(sys.argv[1])
    print(json.dumps({"bare_train_s": bare_seconds(count), "ps_peak_memory_over_data": peak_over_data(count)}))
