"""The same Python workloads on Dask, Ray, Frisky and callsheet: two workers of one thread each.

    ./loopback-only python workloads.py ENGINE [WORKLOAD ...] [--blocks N]

Prints one JSON object of figures. Each workload that the engine can run is run once, and checks its result.
"""

import argparse
import importlib
import json
import statistics
import time

import numpy as np


def inc(x):
    return x + 1


def add(x, y):
    return x + y


def ones(n):
    return np.ones(n)


def last(x):
    return float(x[-1])


def random_block(seed):
    return np.random.default_rng(seed).random((1000, 1000))


class Counter:
    def __init__(self):
        self.n = 0

    def bump(self):
        self.n += 1
        return self.n


class ParameterServer:
    def __init__(self, n):
        self.data = np.random.random(n)
        self.updates = 0

    def update(self, x):
        self.data = (self.data + x) / 2
        self.updates += 1

    def get_data(self):
        return self.data

    def count(self):
        return self.updates


def train_block(block, ps):
    start = time.perf_counter()
    params = ps.get_data().result()
    waited = time.perf_counter() - start
    ps.update((block - params).mean(axis=0)).result()
    return waited


def train_block_ray(block, ps):
    import ray

    start = time.perf_counter()
    params = ray.get(ps.get_data.remote())
    waited = time.perf_counter() - start
    ray.get(ps.update.remote((block - params).mean(axis=0)))
    return waited


class FuturesEngine:
    """An engine with the interface of `distributed.Client`."""

    lacks = ()
    train_block = staticmethod(train_block)

    def __init__(self, module, **options):
        self.module = importlib.import_module(module)
        self.client = self.module.Client(n_workers=2, threads_per_worker=1, **options)
        self.workers = list(self.client.nthreads())

    def submit(self, f, *args):
        return self.client.submit(f, *args, pure=False)

    def submit_on(self, worker, f, *args):
        return self.client.submit(f, *args, pure=False, workers=[self.workers[worker]])

    def map(self, f, *columns):
        return self.client.map(f, *columns, pure=False)

    def get(self, future):
        return future.result()

    def gather(self, futures):
        return self.client.gather(futures)

    def wait(self, futures):
        self.module.wait(futures)

    def actor(self, cls, *args):
        return self.client.submit(cls, *args, actor=True, pure=False).result()

    def call(self, actor, method):
        return getattr(actor, method)()

    def close(self):
        self.client.close()


class FriskyEngine(FuturesEngine):
    """It has no actors, never takes equal calls for one, and cannot be told which worker to use."""

    lacks = ("actor", "transfer")

    def __init__(self):
        self.module = importlib.import_module("frisky")
        options = {"processes": True, "dashboard_address": "127.0.0.1:0", "silence_summary": True}
        self.cluster = self.module.LocalCluster(n_workers=2, threads_per_worker=1, **options)
        self.client = self.cluster.get_client()
        self.submit, self.map = self.client.submit, self.client.map

    def close(self):
        super().close()
        self.cluster.close()


class RayEngine:
    #: On one machine it shares memory, and moves nothing.
    lacks = ("transfer",)
    train_block = staticmethod(train_block_ray)

    def __init__(self):
        import ray

        self.ray = ray
        self.remote = {}
        ray.init(num_cpus=2, include_dashboard=False, object_store_memory=6 << 30, log_to_driver=False)

    def submit(self, f, *args):
        if f not in self.remote:
            self.remote[f] = self.ray.remote(f)
        return self.remote[f].remote(*args)

    def map(self, f, *columns):
        return [self.submit(f, *row) for row in zip(*columns)]

    def get(self, future):
        return self.ray.get(future)

    gather = get

    def wait(self, futures):
        self.ray.wait(futures, num_returns=len(futures), fetch_local=False)

    def actor(self, cls, *args):
        return self.ray.remote(cls).remote(*args)

    def call(self, actor, method):
        return getattr(actor, method).remote()

    def close(self):
        self.ray.shutdown()


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def wake_memory(blocks):
    """A virtual machine may give idle memory back to its host, and the first touch then costs ten times as much."""
    np.ones(blocks * 9_000_000, np.uint8)


def round_trip(engine):
    times = []
    for i in range(300):
        took, result = timed(lambda: engine.get(engine.submit(inc, i)))
        assert result == i + 1
        times.append(took)
    return {"round_trip_us": statistics.median(times) * 1e6}


def throughput(engine, n=10_000):
    took, results = timed(lambda: engine.gather(engine.map(inc, range(n))))
    assert results == list(range(1, n + 1))
    looped, results = timed(lambda: engine.gather([engine.submit(inc, i) for i in range(n)]))
    assert results == list(range(1, n + 1))
    return {"tasks_per_s": n / took, "submit_loop_tasks_per_s": n / looped}


def tree(engine, leaves=4096):
    def work():
        level = engine.map(inc, range(leaves))
        while len(level) > 1:
            level = engine.map(add, level[::2], level[1::2])
        return engine.get(level[0])

    took, total = timed(work)
    assert total == leaves * (leaves + 1) // 2
    return {"tree_tasks_per_s": (2 * leaves - 1) / took}


def actor(engine, n=3000):
    counter = engine.actor(Counter)
    times = [timed(lambda: engine.get(engine.call(counter, "bump")))[0] for _ in range(1000)]

    def burst():
        calls = [engine.call(counter, "bump") for _ in range(n)]
        return [engine.get(call) for call in calls]

    took, counts = timed(burst)
    assert sorted(counts) == list(range(1001, 1001 + n))
    return {
        "actor_call_us": statistics.median(times) * 1e6,
        "actor_calls_per_s": n / took,
        "actor_calls_in_order": counts == sorted(counts),
    }


def transfer(engine, n=32 << 20):
    """Worker to worker, through a socket."""
    times = []
    for _ in range(5):
        block = engine.submit_on(0, ones, n)
        engine.wait([block])
        took, result = timed(lambda: engine.get(engine.submit_on(1, last, block)))
        assert result == 1.0 and engine.get(engine.submit_on(1, np.sum, block)) == n
        times.append(took)
    return {"transfer_gb_per_s": 8 * n / statistics.median(times) / 1e9}


def param_server(engine, n):
    def generate():
        blocks = engine.map(random_block, range(n))
        engine.wait(blocks)
        return blocks

    generating, blocks = timed(generate)
    if "actor" in engine.lacks:
        return {"ps_generate_s": generating}
    ps = engine.actor(ParameterServer, 1000)
    assert engine.get(engine.call(ps, "count")) == 0
    training, waits = timed(lambda: engine.gather(engine.map(engine.train_block, blocks, [ps] * n)))
    assert engine.get(engine.call(ps, "count")) == n
    return {
        "ps_generate_s": generating,
        "ps_train_s": training,
        "ps_fetch_us": statistics.median(waits) * 1e6,
    }


ENGINES = {
    "dask": lambda: FuturesEngine("distributed", host="127.0.0.1", dashboard_address="127.0.0.1:0"),
    "ray": RayEngine,
    "frisky": FriskyEngine,
    "callsheet": lambda: FuturesEngine("callsheet"),
}
WORKLOADS = {f.__name__: f for f in (round_trip, throughput, tree, actor, transfer, param_server)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=ENGINES)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--blocks", type=int, default=500, help="those of param_server, of 8 MB each")
    options = parser.parse_args()
    start = time.perf_counter()
    engine = ENGINES[options.engine]()
    assert engine.get(engine.submit(inc, 0)) == 1
    figures = {"start_s": time.perf_counter() - start}
    engine.gather(engine.map(inc, range(200)))
    for name in options.workloads:
        if name == "param_server":
            wake_memory(options.blocks)
            figures |= param_server(engine, options.blocks)
        elif name not in engine.lacks:
            figures |= WORKLOADS[name](engine)
    engine.close()
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
