"""Parameter tables from Python. The Rust tests check their arithmetic and who waits for whom."""

import asyncio
import os
import signal

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from callsheet import Client, LocalCluster
from callsheet.tables import ArrayTable, Embedding, KeyValueTable, Normal, Uniform

pytestmark = pytest.mark.usefixtures("client")

COUNTERS = {"solver": "add", "initial": 0}
KEYS = np.arange(8)
ONES = np.ones((8, 1))


def test_adam_follows_numpy_with_options_for_the_table_and_for_a_push():
    table = KeyValueTable(3, learning_rate=0.1, beta1=0.8, initial=Uniform(-1, 1))
    expected, mean, square = table.get(KEYS).astype(float), 0, 0
    for step, gradient in enumerate(np.random.default_rng(0).normal(size=(6, 8, 3)), 1):
        options = {"learning_rate": 0.5} if step == 3 else {}
        table.add(KEYS, gradient, **options)
        mean, square = 0.8 * mean + 0.2 * gradient, 0.999 * square + 0.001 * gradient**2
        direction = mean / (1 - 0.8**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
        expected -= options.get("learning_rate", 0.1) * direction
        assert_allclose(table.get(KEYS), expected, atol=1e-5)


def test_keys_have_any_shape_and_all_64_bits():
    table = KeyValueTable(2, padding=-2, **COUNTERS)
    table.add([[-1, 0], [2**64 - 1, 2**64 - 2]], np.arange(8, dtype=">i2").reshape(2, 2, 2))
    table.add(5, [1, 2])
    table.add([], [])
    keys, rows = table.rows()
    assert keys.tolist() == [0, 5, 2**64 - 1] and rows.tolist() == [[2, 3], [1, 2], [4, 6]]
    assert_array_equal(table.get(np.array([[-1], [-2]], np.int8)), np.float32([[[4, 6]], [[0, 0]]]), strict=True)
    assert (table.get(5).tolist(), table.get([]).shape) == ([1, 2], (0, 2))


def test_a_bad_push_is_refused_whole():
    table, dense = KeyValueTable(2, solver="sgd"), ArrayTable(3)
    before = table.get([1, 2]), dense.get()
    good = np.ones((2, 2))
    for push, kind, text in [
        (lambda: table.add([1, 2], np.ones((2, 3))), ValueError, r"shape \(2, 3\), but must have \(2, 2\)"),
        (lambda: table.add([1, 2], [[1, 2], [3, np.nan]]), ValueError, "value 1 for key 2 is NaN"),
        (lambda: table.set([1, 2], good * 1e300), ValueError, "key 1 is inf"),
        (lambda: table.add([1, 2], good * 1j), TypeError, "real numbers"),
        (lambda: table.add([1.0, 2.5], good), TypeError, "must be an integer, not 1.0"),
        (lambda: table.add([1, 2**64], good), ValueError, "does not fit"),
        (lambda: table.add([1, 2], good, lr=1), ValueError, "learning_rate"),
        (lambda: table.add([1, 2], good, beta1=0.5), ValueError, "`sgd` has no option `beta1`"),
        (lambda: table.add([1, 2], good, weight=2), ValueError, "averaged"),
        (lambda: dense.add([1, 2]), ValueError, "shape"),
        (lambda: dense.add(["a", "b", "c"]), TypeError, "real numbers"),
    ]:
        with pytest.raises(kind, match=text):
            push()
    assert_array_equal(table.get([1, 2]), before[0])
    assert_array_equal(dense.get(), before[1])


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"solver": "lion"}, "adam, adagrad"),
        ({"lr": 0.1}, 'no solver option "lr"; use learning_rate.*shards'),
        ({"shards": -1}, "shards= must be a whole number from 0"),
        ({"initial": Normal(0, -1)}, "not negative"),
        ({"consistency": "synchronous"}, "needs `trainers`"),
        ({"patience": -1}, "at least 100ms"),
    ],
)
def test_bad_options_name_the_remedy(options, text):
    with pytest.raises(ValueError, match=text):
        KeyValueTable(2, **options)


def test_a_request_can_time_out_be_awaited_and_be_read_twice():
    table = ArrayTable(1, trainers=2, consistency="averaged", **COUNTERS)
    with table.trainer(0) as first, table.trainer(1) as second:
        first.add([4], weight=3)
        held = first.get_async()
        with pytest.raises(TimeoutError):
            held.result(timeout=0.01)
        assert not held.done()

        async def finish():
            return await asyncio.gather(held, second.add_async([8]))

        values, pushed = asyncio.run(finish())
    assert (values.tolist(), pushed, held.done()) == ([5], None, True) and held.result() is values


def test_a_table_lives_in_tasks_and_their_results_and_ends_with_its_last_handle(client, eventually):
    def make():
        return KeyValueTable(1, trainers=2, consistency="synchronous", **COUNTERS)

    def train(index, table):
        mine, seen = table.trainer(index), []
        for _ in range(2 + 2 * index):
            seen.append(mine.get(KEYS).mean())
            mine.add_async(KEYS, ONES)
        return seen

    def actors():
        return {actor["id"] for actor in client._status()["actors"]}

    # Named actors of other tests live on in the shared cluster.
    others = actors()
    table = client.submit(make).result()
    assert client.gather(client.map(train, range(2), table=table)) == [[0, 2], [0, 2, 4, 5]]
    assert [shard.pushes for shard in table.statistics()] == [6, 6]
    assert len(actors() - others) >= 3
    del table
    eventually(lambda: actors() <= others)


def test_pushes_count_once_in_a_retried_task_or_under_one_key(client):
    def stumble(table):
        began_at = table.get(0)[0]
        for step in range(5):
            table.add(KEYS, ONES)
            if step == 2 and began_at == 0:
                raise RuntimeError("stumbled")

    table = KeyValueTable(1, **COUNTERS)
    client.submit(stumble, table, retries=1).result()
    assert_array_equal(table.get(KEYS), 5 * ONES)
    client.gather(client.map(lambda number: table.add(KEYS, ONES, once=number % 2), range(6)))
    assert_array_equal(table.get(KEYS), 7 * ONES)


def test_an_embedding_fetches_ahead_and_stays_right_when_the_keys_change():
    table = KeyValueTable(1, **COUNTERS)
    table.set([1, 2, 3], [[10], [20], [30]])
    announced = np.array([1, 2], np.uint64)
    with Embedding(table) as embedding:
        embedding.get([1], announced)
        embedding.add([1], [[1]])
        assert embedding.get([1, 2], announced).tolist() == [[10], [20]], "these were fetched before the push"
        announced[:] = 3, 1
        assert embedding.get(announced, [3]).tolist() == [[30], [11]]
        embedding.add([3], [[1]])
    assert embedding.get([3]).tolist() == [[31]]


@pytest.mark.parametrize(("next_keys", "expected"), [(KEYS, (0.75, 1)), (None, (0, 0)), ([9], (0, 0))])
def test_an_embeddings_staleness_counts_from_when_its_rows_were_fetched(next_keys, expected):
    with Embedding(KeyValueTable(1, shards=1, **COUNTERS)) as embedding:
        for _ in range(4):
            embedding.add(KEYS, embedding.get(KEYS, next_keys))
    [shard] = embedding.table.statistics()
    assert (shard.staleness, shard.staleness_max) == expected


def test_a_loaded_table_goes_on_as_the_saved_one(tmp_path):
    table, gradient = ArrayTable(5000, learning_rate=0.1, seed=3), np.linspace(-1, 1, 5000)
    table.add(gradient)
    table.save(tmp_path / "saved")
    loaded = ArrayTable.load(tmp_path / "saved", shards=3)
    for each in (table, loaded):
        each.add(gradient**2)
    assert (table.shards, loaded.shards) == (2, 3)
    assert_array_equal(loaded.get(), table.get())
    with pytest.raises(ValueError, match="load it as one"):
        KeyValueTable.load(tmp_path / "saved")


def test_a_trainer_that_raises_is_waited_for_if_it_is_retried_and_otherwise_fails_the_others(client):
    def train(index, table):
        with table.trainer(index) as mine:
            for step in range(first := mine.resume(), 3):
                if (index, first, step) == (1, 0, 1):
                    raise ValueError("stumbled")
                mine.add(KEYS, ONES)
                total = mine.get(KEYS).max()
            return total

    def first_total(retries, **options):
        table = KeyValueTable(1, trainers=2, consistency="synchronous", patience=0.3, **COUNTERS, **options)
        return (trainers := client.map(train, range(2), table=table, retries=retries))[0].result(), trainers

    assert first_total(1)[0] == 6
    assert first_total(0, skip_lost_trainers=True)[0] == 4
    with pytest.raises(RuntimeError, match="trainer 1 is gone"):
        first_total(0)


def test_a_durable_table_loses_and_repeats_nothing_when_a_worker_is_killed(eventually):
    def train(index, table):
        with table.trainer(index) as mine:
            for _ in range(mine.resume(), 40):
                mine.get(KEYS)
                mine.add_async(KEYS, ONES)

    with LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster, Client(cluster) as client:
        table = KeyValueTable(1, durable=True, trainers=3, consistency="bounded:19", patience=60, **COUNTERS)
        # It holds the others at half way.
        with table.trainer(2):
            trainers = client.map(train, range(2), table=table)
            eventually(lambda: (table.get(KEYS) == 40).all())
            os.kill(next(iter(cluster.workers.values())).pid, signal.SIGKILL)
        client.gather(trainers)
        assert_array_equal(table.get(KEYS), 80 * ONES)
