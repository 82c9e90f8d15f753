"""Small batches through a pool of two actors, in order.

benches/peers/loopback-only python benches/peers/actor_pool.py callsheet|ray
"""

import json
import sys
import time

import numpy as np

BATCHES = 5_000


class Model:
    def __init__(self):
        self.weights = np.ones((64, 8), np.float32)

    def predict(self, batch):
        return batch @ self.weights


def on_callsheet():
    import callsheet

    client = callsheet.Client(n_workers=2, threads_per_worker=1)
    pool = callsheet.ActorPool(Model, size=2, client=client)
    return lambda batches: pool.map(batches, method="predict")


def on_ray():
    import ray

    ray.init(num_cpus=2, include_dashboard=False, logging_level="error")
    pool = ray.util.ActorPool([ray.remote(Model).remote() for _ in range(2)])
    return lambda batches: pool.map(lambda actor, batch: actor.predict.remote(batch), batches)


if __name__ == "__main__":
    run = {"callsheet": on_callsheet, "ray": on_ray}[sys.argv[1]]()
    batches = [np.full((32, 64), number, np.float32) for number in range(BATCHES)]
    list(run(batches[:1000]))
    began = time.perf_counter()
    assert [result[0, 0] for result in run(batches)] == [64 * number for number in range(BATCHES)]
    print(json.dumps({"batches_per_s": round(BATCHES / (time.perf_counter() - began))}))
