"""A task makes 100 MB of weights, and four actors on two workers each read them all.

benches/peers/loopback-only python benches/peers/weights.py callsheet|ray
"""

import json
import resource
import statistics
import sys
import time

import numpy as np

LENGTH = 25_000_000
ROUNDS = 10


class Model:
    def load(self, weights):
        self.weights = weights
        return float(weights.min())


def make(number):
    return np.full(LENGTH, number, np.float32)


def on_callsheet():
    import callsheet

    client = callsheet.Client(n_workers=2, threads_per_worker=1)
    models = [client.submit(Model, actor=True).result() for _ in range(4)]

    def send(number):
        weights = client.submit(make, number)
        return client.gather([model.load(weights) for model in models])

    return send


def on_ray():
    import ray

    ray.init(num_cpus=2, include_dashboard=False, logging_level="error")
    models, task = [ray.remote(num_cpus=0)(Model).remote() for _ in range(4)], ray.remote(make)

    def send(number):
        weights = task.remote(number)
        return ray.get([model.load.remote(weights) for model in models])

    return send


if __name__ == "__main__":
    send, times = {"callsheet": on_callsheet, "ray": on_ray}[sys.argv[1]](), []
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for number in range(ROUNDS):
        began = time.perf_counter()
        assert send(number) == [number] * 4
        times.append(time.perf_counter() - began)
    growth = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1000
    print(json.dumps({"round_ms": round(1000 * statistics.median(times), 1), "driver_growth_mb": round(growth, 1)}))
