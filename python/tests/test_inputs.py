"""No task sees another's writes to its input, however that has reached it."""

import functools
import os
import sys
import types

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.task_spec import Task, TaskRef

from callsheet import _inputs
from callsheet._dask.fusion import fuse
from callsheet._serialization import dump


def executed(client):
    return sum(worker["executed"] for worker in client._status()["workers"])


def test_steps_on_one_partition_are_one_task(client):
    frame = dd.from_pandas(pd.DataFrame({"a": range(8)}), npartitions=4)
    before = executed(client)
    assert (frame.a * 2 + frame.a - 1).sum().compute() == 3 * 28 - 8
    assert executed(client) - before <= 6


@pytest.mark.parametrize("dtype", [int, object])
def test_fused_readers_of_one_partition_do_not_see_each_others_writes(client, dtype):
    def make(_):
        return pd.DataFrame({"a": [1, 1] if dtype is int else [[1], [1]]})

    def spoil(part, amount):
        seen = part.a.map(np.sum)
        if dtype is int:
            part.iloc[:, 0] += amount
        else:
            part.a.iloc[0].append(amount)
        return seen

    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_map(make, range(3), meta=make(0).iloc[:0])
        first, second = (frame.map_partitions(spoil, amount, meta=("a", int)) for amount in (10, 100))
        assert (first + second).compute().tolist() == [2] * 6


@pytest.mark.parametrize("length", [4, 400_000])
def test_fused_readers_of_a_stored_block_do_not_see_each_others_writes(client, length):
    def spoil(block, amount):
        block += amount
        return block

    x = da.zeros(2 * length, chunks=length).map_blocks(np.copy).persist()
    total = sum(x.map_blocks(spoil, amount, dtype=float) for amount in range(1, 7))
    assert (client.compute(total, optimize_graph=False).result() == 21).all()


@pytest.mark.parametrize("view", [lambda array: array, lambda array: array[1:][:3], lambda array: [array]])
def test_a_fused_reader_cannot_write_to_a_cached_value(client, view):
    def load(_):
        module = sys.modules.setdefault("cache_of_test", types.ModuleType("cache_of_test"))
        return view(vars(module).setdefault("array", np.zeros(4)))

    def spoil(block):
        block = block[0] if isinstance(block, list) else block
        block += 1
        return block[:1]

    x = da.zeros(8, chunks=1).map_blocks(load, meta=np.empty(0)).map_blocks(spoil, meta=np.empty(0))
    assert client.compute(x, optimize_graph=False).result().tolist() == [1] * 8


def test_what_can_run_at_once_or_would_keep_memory_is_not_fused():
    def tasks(needs, kept=(), options=lambda key: 0):
        return sorted(fuse(needs, needs.get, {*kept, list(needs)[-1]}, options).values(), key=str)

    a, b, c, other = ("a", 0), ("b", 0), ("c", 0), ("a", 1)
    chain = {a: [], b: [a], c: [b]}
    assert tasks(chain) == [[a, b, c]]
    assert tasks({a: [], b: [], c: [a, b]}) == [[a], [b], [c]]
    assert [a, b, c] in tasks({("c", 1): [], a: [], b: [a], c: [a, b]}, kept=[("c", 1)])
    assert tasks(chain, kept=[a]) == tasks(chain, options=lambda key: key == a) == [[a], [b, c]]
    assert tasks({"a": [], "b": ["a"]}) == [["a"], ["b"]]
    assert tasks({a: [], other: [], c: [a, other]}) == [[a], [other], [c]]
    # `b` may be much smaller than `a`, which would have to be kept until the total is known.
    total = ("total",)
    assert [b] in tasks({a: [], other: [], total: [a, other], b: [a], c: [b, total]})


def test_frames_that_are_concatenated_are_made_in_tasks_of_their_own(client):
    meta = pd.DataFrame({"a": [0]})
    frames = [dd.from_map(lambda number: pd.DataFrame({"a": [number]}), [each], meta=meta) for each in range(8)]
    before = executed(client)
    assert dd.concat(frames).compute().a.tolist() == list(range(8))
    assert executed(client) - before > 8


def test_a_node_of_an_unknown_type_runs_itself(client):
    class Doubling(Task):
        def __call__(self, values=()):
            return 2 * super().__call__(values)

    graph = {"a": Task("a", abs, -3), "b": Task("b", str, Doubling(None, abs, TaskRef("a")))}
    assert client.get(graph, "b") == "6"


def test_the_arrays_of_one_result_are_private_to_each_reader(client):
    def make():
        return [np.full(length, number) for number, length in enumerate([10, 5000, 40_000, 300_001, 5000])]

    def spoil(arrays):
        sums = [int(array.sum()) for array in arrays]
        for array in arrays:
            array += 1
        return sums

    made = client.submit(make)
    assert client.gather([client.submit(spoil, made, pure=False) for _ in range(6)]) == [spoil(make())] * 6


class TestDecodingOnce:
    @pytest.fixture(autouse=True)
    def fresh(self, monkeypatch):
        monkeypatch.setattr(_inputs, "_entries", {})
        monkeypatch.setattr(_inputs, "_bytes_max", 1 << 30)

    @staticmethod
    def reader(value):
        return functools.partial(_inputs.decode, dump(value, "it").pickle)

    def test_items_are_shared_and_containers_are_not(self):
        def make():
            words = {f"word-{number}": (number, "x") for number in range(9000)}
            return types.SimpleNamespace(words=words, same=words, notes=[[]])

        read, keys = self.reader(make()), []
        for _ in range(4):
            value = read()
            assert value == make() and value.same is value.words
            keys.append(next(iter(value.words)))
            value.words.clear()
            value.notes[0].append(1)
        assert keys[2] is keys[3]

    @pytest.mark.parametrize("item", [lambda number: [number], lambda number: (number, [])])
    def test_mutable_items_are_never_shared(self, item):
        read = self.reader([item(number) for number in range(20_000)])
        values = [read() for _ in range(4)]
        assert len({id(value[0]) for value in values}) == 4

    def test_a_value_that_differs_only_in_the_middle_is_not_mistaken(self):
        values = [[float(number) for number in range(20_000)] for _ in range(2)]
        values[1][10_000] = -1.0
        for which in (0, 0, 0, 1, 1, 0, 1, 1, 1, 0):
            assert self.reader(values[which])() == values[which]

    def test_what_unpickling_computes_is_computed_each_time(self):
        class Fresh:
            def __reduce__(self):
                return os.urandom, (8,)

        read = self.reader([Fresh(), list(range(50_000))])
        assert len({read()[0] for _ in range(4)}) == 4

    def test_what_is_no_longer_read_is_dropped(self, eventually):
        self.reader(list(range(50_000)))()
        assert _inputs.sweep()
        eventually(lambda: not _inputs.sweep())


@pytest.mark.parametrize(
    "view",
    [
        lambda array: array[1:, 2:],
        lambda array: array[::-1].transpose(1, 0, 2),
        lambda array: array.astype(">M8[s]"),
        lambda array: array.astype("m8[ns]")[:, ::2],
    ],
)
def test_an_array_with_gaps_or_of_dates_travels_beside_its_pickle(client, view):
    def make():
        return view(np.arange(400_000).reshape(100, 100, 40))

    assert len(dump(make(), "it").pickle) < 1000
    arrived = client.submit(lambda array: array, client.submit(make)).result()
    np.testing.assert_array_equal(arrived, make(), strict=True)
    assert arrived.flags.writeable


@pytest.mark.parametrize(
    "change",
    ["table[0] = 0.0", "table[0] = table.pop(0)", "table |= {0: 0.0}", "table.clear()", "keep.append(table)", "pass"],
)
def test_a_copy_is_used_again_only_if_it_is_unchanged_and_nobody_has_it(client, change):
    def read(table, number):
        keep = vars(sys).setdefault("kept_tables", [])
        seen = type(table[0]), next(iter(table)), any(table is kept for kept in keep)
        exec(change, {"table": table, "keep": keep})
        return seen

    table = client.submit(lambda: {n: n for n in range(50_000)}, workers="worker-0")
    assert set(client.gather(client.map(read, [table] * 6, range(6), workers="worker-0"))) == {(int, 0, False)}
