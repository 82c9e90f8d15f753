"""Times the jobs of `jobs.py` on each engine in turn, and prints a table of medians, with the range of the times.

Every run has a new process and cluster, with warm imports and the engine's defaults. `threads` is Dask's scheduler for
one process, which moves nothing and has no memory limit.
"""

import argparse
import contextlib
import importlib
import json
import math
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import jobs
import slow_link
from table import print_row, with_spread

ENGINES = ["callsheet", "dask", "frisky", "threads"]
LAYOUTS = {
    "separate": "two workers of one thread",
    "shared": "one worker of two threads",
    "linked": "two workers of one thread, in network namespaces that are joined at 1 Gbit/s",
}
#: For each thread.
MEMORY_BYTES = 2_000_000_000
#: Threads pass its input by reference, which no engine with private inputs can match.
LEFT_OUT_OF_MEANS = "shared_lookup"


def warm(_):
    for module in ("dask.array", "dask.bag", "dask.dataframe", "pyarrow.parquet", "scipy.linalg", "xarray"):
        importlib.import_module(module)
    # So that one executor does not take all of these calls.
    time.sleep(0.2)


@contextlib.contextmanager
def local_client(module, engine, workers):
    threads = 2 // workers
    options = {"n_workers": workers, "threads_per_worker": threads, "memory_limit": MEMORY_BYTES * threads}
    options |= {"frisky": {"processes": True, "silence_summary": True}, "dask": {"host": "127.0.0.1"}}.get(engine, {})
    with module.LocalCluster(**options, dashboard_address="127.0.0.1:0") as local, local.get_client() as client:
        yield client


@contextlib.contextmanager
def linked_client(module, engine):
    """The scheduler and one worker are on this side of the link."""
    with contextlib.ExitStack() as stack:
        file = f"{stack.enter_context(tempfile.TemporaryDirectory())}/cluster.json"
        beyond = stack.enter_context(slow_link.far_side())

        def start(prefix, *arguments):
            command = [*prefix, sys.executable, "-m", engine, *arguments, "--scheduler-file", file]
            daemon = stack.enter_context(subprocess.Popen(command, cwd=Path(__file__).parent))
            stack.callback(daemon.terminate)

        start([], "scheduler", "--host", slow_link.NEAR)
        for prefix in ([], beyond):
            start(prefix, "worker", "--nthreads", "1", "--memory-limit", str(MEMORY_BYTES))
        with module.Client(scheduler_file=file) as client:
            client.wait_for_workers(2)
            yield client


@contextlib.contextmanager
def cluster(engine, layout):
    import dask

    warm(0)
    if engine == "threads":
        with dask.config.set(scheduler="threads", num_workers=2):
            yield
        return
    module = importlib.import_module("distributed" if engine == "dask" else engine)
    workers = 1 if layout == "shared" else 2
    with linked_client(module, engine) if layout == "linked" else local_client(module, engine, workers) as client:
        client.gather(client.map(warm, range(8)))
        yield


def memory_used():
    """The whole machine's, so that a shared page counts once."""
    fields = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    return sum(int(fields[name].split()[0]) for name in ("AnonPages", "Shmem")) * 1024


def measure(engine, name, layout):
    import psutil

    with cluster(engine, layout):
        levels, written, ended = [memory_used()], Counter(), threading.Event()

        def watch():
            while not ended.wait(0.1):
                levels.append(memory_used())
                for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
                    with contextlib.suppress(psutil.Error):
                        written[process.pid] = process.io_counters().write_bytes

        threading.Thread(target=watch, daemon=True).start()
        began = time.perf_counter()
        answer = float(jobs.WORKLOADS[name]())
        seconds = time.perf_counter() - began
        ended.set()
        figures = {"seconds": seconds, "memory": (max(levels) - levels[0]) / 1e9, "written": written.total() / 1e9}
        print(json.dumps(figures | {"answer": answer}), flush=True)


def in_new_process(engine, name, options):
    """`None` if it fails or takes too long."""
    command = [sys.executable, __file__, name, "--measure", engine, "--layout", options.layout]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    child = subprocess.Popen(command, env=environment, start_new_session=True, **pipes)
    try:
        output = child.communicate(timeout=options.seconds)[0]
    except subprocess.TimeoutExpired:
        os.killpg(child.pid, signal.SIGKILL)
        output = child.communicate()[0]
    return next((json.loads(line) for line in output.splitlines() if line.startswith('{"seconds"')), None)


def median(runs, figure):
    return statistics.median(run[figure] for run in runs) if all(runs) else math.nan


def print_table(results, engines):
    def seconds(runs):
        return with_spread([run["seconds"] for run in runs], "{:.1f}".format) if all(runs) else "not done"

    sized = engines[:2]
    print_row("Job", *engines, *(f"{engine}, GB in memory + written" for engine in sized))
    print_row(*["---"] * (1 + len(engines) + len(sized)))
    for name, runs in results.items():
        times = (seconds(runs[engine]) for engine in engines)
        print_row(
            f"`{name}`", *times, *(f"{median(runs[e], 'memory'):.2f} + {median(runs[e], 'written'):.2f}" for e in sized)
        )
    means = []
    for engine in engines:
        counted = (runs for name, runs in results.items() if name != LEFT_OUT_OF_MEANS)
        ratios = [median(runs[engine], "seconds") / median(runs[engines[0]], "seconds") for runs in counted]
        ratios = [ratio for ratio in ratios if not math.isnan(ratio)]
        means.append(f"{statistics.geometric_mean(ratios):.2f}" if ratios else "")
    print_row(f"Time over that of {engines[0]}, geometric mean", *means, *[""] * len(sized))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(jobs.WORKLOADS))
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--layout", choices=LAYOUTS, default="separate", help=str(LAYOUTS))
    parser.add_argument("--seconds", type=float, default=150, help="a run is given up after this long")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return measure(options.measure, options.jobs[0], options.layout)
    if any(name.startswith("tpch") for name in options.jobs):
        jobs.make_tables()
    results = {name: {engine: [] for engine in options.engines} for name in options.jobs}
    for name, runs in results.items():
        for engine in options.engines * options.runs:
            # One that is not done has no median anyway.
            runs[engine].append(in_new_process(engine, name, options) if all(runs[engine]) else None)
            print(name, engine, runs[engine][-1], file=sys.stderr, flush=True)
        answers = [run["answer"] for own in runs.values() for run in own if run]
        if not all(math.isclose(answer, answers[0], rel_tol=1e-7) for answer in answers):
            sys.exit(f"The answers of {name} differ: {answers}")
    print_table(results, options.engines)


if __name__ == "__main__":
    main()
