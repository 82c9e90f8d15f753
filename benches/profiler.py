"""What the profiler costs: the same tasks on a cluster with it and on one without, in turn."""

import os
import statistics
import time

from callsheet import Client


def empty(number):
    return number


def compute(_):
    return sum(index * index for index in range(200_000))


def seconds(client, function, count):
    began = time.perf_counter()
    client.gather(client.map(function, range(count), pure=False))
    return time.perf_counter() - began


if __name__ == "__main__":
    sampled = Client(n_workers=2, threads_per_worker=1)
    os.environ["CALLSHEET_NO_PROFILER"] = "1"
    plain = Client(n_workers=2, threads_per_worker=1)
    for function, count, pairs in ((empty, 10_000, 41), (compute, 24, 31)):
        ratios = []
        for pair in range(pairs):
            times = {client: seconds(client, function, count) for client in (sampled, plain)[:: 1 if pair % 2 else -1]}
            ratios.append(times[sampled] / times[plain])
        print(f"{function.__name__}: quartiles of the ratio", *(f"{it:.3f}" for it in statistics.quantiles(ratios)))
