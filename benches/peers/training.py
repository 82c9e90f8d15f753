"""Prints the figures of the parameter tables and of logistic regression beside their peers', as a Markdown table.

python training.py CALLSHEET RUNS [A9A A9A.T]
"""

import json
import subprocess
import sys
import time

import numpy as np
import ray
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import LogisticRegression
from table import show, with_spread

from callsheet import Client
from callsheet.tables import KeyValueTable

KEYS, WIDTH, BATCH, STEPS, SHARDS, TRAINERS = 1_000_000, 16, 1000, 1000, 2, 2


@ray.remote
class AdamShard:
    """The keys are known to be dense, so unlike callsheet's it has no index, and no rows to make."""

    def __init__(self):
        self.weights, self.first, self.second = np.full((3, KEYS // SHARDS, WIDTH), 0, np.float32)
        self.counts = np.full((KEYS // SHARDS, 1), 0, np.float32)

    def get(self, at):
        return self.weights[at]

    def add(self, at, gradients):
        counts = self.counts[at] + 1
        first = 0.9 * self.first[at] + 0.1 * gradients
        second = 0.999 * self.second[at] + 0.001 * gradients * gradients
        self.counts[at], self.first[at], self.second[at] = counts, first, second
        self.weights[at] -= 0.001 / (1 - 0.9**counts) * first / (np.sqrt(second / (1 - 0.999**counts)) + 1e-8)

    def keys_pushed(self):
        return round(self.counts.sum(dtype=np.float64))


@ray.remote
def pull_and_push(shards, trainer, steps):
    random = np.random.default_rng([trainer, steps])
    for _ in range(steps):
        positions, owners = np.divmod(random.choice(KEYS, BATCH, replace=False), SHARDS)
        asked = [(shard, positions[owners == index]) for index, shard in enumerate(shards)]
        answers = ray.get([shard.get.remote(at) for shard, at in asked])
        sent = [shard.add.remote(at, rows - 1) for (shard, at), rows in zip(asked, answers, strict=True)]
    ray.get(sent)


def timed(work, *arguments):
    began = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - began, result


def ray_keys_per_s():
    ray.init(num_cpus=TRAINERS, include_dashboard=False, log_to_driver=False, object_store_memory=1 << 30)
    try:
        shards = [AdamShard.remote() for _ in range(SHARDS)]

        def train(steps):
            ray.get([pull_and_push.remote(shards, trainer, steps) for trainer in range(TRAINERS)])

        train(10)
        seconds, _ = timed(train, STEPS)
        assert sum(ray.get([shard.keys_pushed.remote() for shard in shards])) == TRAINERS * BATCH * (10 + STEPS)
        return TRAINERS * BATCH * STEPS / seconds
    finally:
        ray.shutdown()


def pull_and_push_table(trainer, table, steps):
    random = np.random.default_rng([trainer, steps])
    for _ in range(steps):
        keys = random.choice(KEYS, BATCH, replace=False)
        sent = table.add_async(keys, table.get(keys) - 1)
    sent.result()


def python_keys_per_s():
    with Client(n_workers=SHARDS, threads_per_worker=1, dashboard_address=None) as client:
        table = KeyValueTable(WIDTH, initial=0)

        def train(steps):
            client.gather(client.map(pull_and_push_table, range(TRAINERS), table=table, steps=steps))

        train(10)
        seconds, _ = timed(train, STEPS)
        assert sum(shard.keys_pushed for shard in table.statistics()) == TRAINERS * BATCH * (10 + STEPS)
        return TRAINERS * BATCH * STEPS / seconds


def scikit_learn_accuracy(train, test):
    """Its time includes neither Python's start nor the imports, while callsheet's includes starting a cluster."""
    X, y = load_svmlight_file(train)
    return LogisticRegression().fit(X, y).score(*load_svmlight_file(test, n_features=X.shape[1]))


def figures_of(*command):
    return json.loads(subprocess.run([*command, "--json"], check=True, capture_output=True).stdout)


def measure(program, train=None, test=None):
    figures = figures_of(program, "bench", "tables")
    figures["ray_keys_per_s"] = ray_keys_per_s()
    figures["keys_per_s_over_ray"] = figures["keys_per_s"] / figures["ray_keys_per_s"]
    figures["python_keys_per_s"] = python_keys_per_s()
    figures["python_keys_per_s_over_ray"] = figures["python_keys_per_s"] / figures["ray_keys_per_s"]
    if train is None:
        return figures
    own_s, fitted = timed(figures_of, program, "fit", "logistic", train, "--test", test)
    assert fitted["converged"]
    figures["a9a_iterations"] = fitted["iterations"]
    their_s, accuracy = timed(scikit_learn_accuracy, train, test)
    figures |= {"a9a_s": own_s, "scikit_learn_a9a_s": their_s, "a9a_s_over_scikit_learn": own_s / their_s}
    return figures | {"a9a_accuracy": fitted["accuracy"], "scikit_learn_a9a_accuracy": accuracy}


def main(program, count, *files):
    runs = [measure(program, *files) for _ in range(int(count))]
    print("| Figure | Median and range |\n|---|---|")
    for name in runs[0]:
        shown = with_spread([run[name] for run in runs], "{:.4f}".format if name.endswith("accuracy") else show)
        print(f"| `{name}` | {shown} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
