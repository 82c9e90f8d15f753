"""The short-lived clients of the soak test. Each checks its own result.

python jobs.py NAME SEED
"""

import os
import sys

import numpy as np

from callsheet import Client, Lock
from callsheet.tables import KeyValueTable


def small_tasks(client, seed):
    squares = client.map(lambda x: x * x + seed, range(5000))
    assert client.submit(sum, squares).result() == sum(x * x + seed for x in range(5000))


def spilling_blocks(client, seed):
    blocks = client.map(lambda index: np.full(1_000_000, index + seed, float), range(60))
    sums = client.map(lambda a, b: (a + b).mean(), blocks, blocks[::-1])
    assert client.gather(sums) == [59 + 2 * seed] * 60


def dask_array(client, seed):
    import dask.array as da

    x = da.random.default_rng(seed).random((2000, 2000), chunks=500)
    assert abs((x - x.T).sum().compute()) < 1e-6


def errors_and_cancels(client, seed):
    from threading import Event

    stuck = client.submit(lambda: Event().wait())
    failed = client.map(lambda x: 1 // (x % 2), range(seed, seed + 40))
    stuck.cancel()
    assert sum(isinstance(future.exception(), ZeroDivisionError) for future in failed) == 20


def dying_client(client, seed):
    blocks = client.map(lambda index: np.full(500_000, index + seed), range(40))
    assert blocks[0].result()[0] == seed
    os._exit(0)


def locked_table(client, seed):
    table = KeyValueTable(8, solver="add", initial=0)

    def push(index):
        with Lock(f"soak-{seed}"):
            table.add(np.arange(1000), np.ones((1000, 8), np.float32))

    client.gather(client.map(push, range(6), pure=False))
    assert (table.get(np.arange(1000)) == 6).all()


# The others have plain actors, which are promised to outlive a worker that drains but not one that is killed.
SURVIVE_KILLS = (small_tasks, spilling_blocks, dask_array, errors_and_cancels, dying_client)
JOBS = {job.__name__: job for job in (*SURVIVE_KILLS, locked_table)}

if __name__ == "__main__":
    with Client() as connected:
        JOBS[sys.argv[1]](connected, int(sys.argv[2]))
