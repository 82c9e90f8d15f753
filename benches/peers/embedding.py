"""Two trainers take steps with pooled embeddings, whose rows are in two shards and are trained by Adagrad.

benches/peers/loopback-only python benches/peers/embedding.py callsheet|ray
"""

import json
import sys
import time

import numpy as np
import torch

WIDTH, BAGS, KEYS_PER_BAG, KEYS = 32, 256, 20, 1_000_000
WARM_STEPS, STEPS = 50, 300


def train(embedding, seed):
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    for step in range(WARM_STEPS + STEPS):
        if step == WARM_STEPS:
            began = time.perf_counter()
        keys = (torch.rand(BAGS, KEYS_PER_BAG) ** 3 * KEYS).long() * 7919
        (embedding(keys) - 1).square().mean().backward()
        embedding.step()
    return STEPS / (time.perf_counter() - began)


class Shard:
    """Rows by any key, which are made at their first use."""

    def __init__(self):
        self.places, self.rows, self.squares = {}, *np.zeros((2, KEYS, WIDTH), np.float32)

    def find(self, keys):
        places = self.places
        return np.fromiter((places.setdefault(key, len(places)) for key in keys.tolist()), np.int64, len(keys))

    def pull(self, keys):
        return self.rows[self.find(keys)]

    def push(self, keys, gradients):
        places = self.find(keys)
        self.squares[places] = squares = self.squares[places] + gradients**2
        self.rows[places] -= 0.1 * gradients / (np.sqrt(squares) + 1e-8)


class OnRay:
    def __init__(self, shards):
        self.shards = shards

    def __call__(self, keys):
        import ray

        distinct, places = keys.unique(return_inverse=True)
        self.keys, self.rows = distinct.numpy(), torch.empty(len(distinct), WIDTH)
        self.masks = [self.keys % len(self.shards) == index for index in range(len(self.shards))]
        pulls = [shard.pull.remote(self.keys[mask]) for shard, mask in zip(self.shards, self.masks, strict=True)]
        for mask, rows in zip(self.masks, ray.get(pulls), strict=True):
            self.rows.numpy()[mask] = rows
        return torch.nn.functional.embedding_bag(places, self.rows.requires_grad_(), mode="sum")

    def step(self):
        for shard, mask in zip(self.shards, self.masks, strict=True):
            shard.push.remote(self.keys[mask], self.rows.grad.numpy()[mask])


def on_callsheet():
    import callsheet
    from callsheet.tables import KeyValueTable
    from callsheet.torch import EmbeddingBag

    with callsheet.Client(n_workers=2, threads_per_worker=1) as client:
        embedding = EmbeddingBag(KeyValueTable(WIDTH, shards=2, solver="adagrad", learning_rate=0.1), mode="sum")
        return client.gather([client.submit(train, embedding, seed) for seed in range(2)])


def on_ray():
    import ray

    ray.init(num_cpus=2, include_dashboard=False, logging_level="error")
    embedding = OnRay([ray.remote(num_cpus=0)(Shard).remote() for _ in range(2)])
    return ray.get([ray.remote(train).remote(embedding, seed) for seed in range(2)])


if __name__ == "__main__":
    print(json.dumps({"steps_per_s": round(sum({"callsheet": on_callsheet, "ray": on_ray}[sys.argv[1]]()), 1)}))
