"""Dask's collections on a cluster. tests/dask/run covers their breadth with Dask's own tests."""

import asyncio
import operator
import os
import weakref
from pathlib import Path

import dask
import dask.array as da
import dask.bag as db
import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from dask.task_spec import Alias, DataNode, Task, TaskRef

from callsheet import CancelledError, Client, Future, SerializationError, futures_of, get_worker, wait


def test_collections_compute_on_the_workers(client):
    pids = db.from_sequence(range(4), npartitions=4).map(lambda _: os.getpid()).compute()
    assert os.getpid() not in pids
    assert dask.delayed(os.getpid)().compute(scheduler="distributed") != os.getpid()
    data = np.arange(400.0).reshape(20, 20)
    x = da.from_array(data, chunks=7)
    np.testing.assert_array_equal((x @ x.T).rechunk((20, 3)).compute(), data @ data.T)


def test_shuffles_need_no_shared_disk(client):
    groups = db.from_sequence(range(20), npartitions=4).groupby(lambda n: n % 2)
    assert not any("partd" in str(key) for key in groups.dask)
    assert {key: sum(values) for key, values in groups.compute()} == {0: 90, 1: 100}
    frame = pd.DataFrame({"a": np.random.default_rng(0).permutation(40), "b": range(40)})
    kept = client.persist(dd.from_pandas(frame, npartitions=4).set_index("a"))
    assert len(futures_of(kept)) == kept.npartitions
    pd.testing.assert_frame_equal(kept.compute(), frame.set_index("a").sort_index())


def test_persisted_blocks_are_futures_and_are_not_computed_again(client):
    x = da.ones(6, chunks=2).map_blocks(lambda block: np.random.random(block.shape), dtype=float).persist()
    assert {future.key for future in wait(x).done} == set(x.__dask_keys__())
    np.testing.assert_array_equal((x + 1).compute(), x.compute() + 1)


def test_persist_does_not_wait(client, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    kept = dask.delayed(Path.read_text)(pipe).persist()
    assert not futures_of(kept)[0].done()
    pipe.write_text("late")
    assert kept.compute() == "late"


def test_dropping_a_persisted_collection_frees_it(client):
    x = da.ones(6, chunks=2).persist()
    key, remote = futures_of(x)[0].key, weakref.ref(futures_of(x)[0]._remote)
    assert x.sum().compute() == 6
    del x
    assert remote() is None
    with pytest.raises(KeyError, match="neither in the graph nor held"):
        client.get({}, key)


def test_a_cancelled_collection_says_so(client):
    x = da.ones(6, chunks=2).persist()
    client.cancel(x)
    with pytest.raises(CancelledError):
        x.sum().compute()


def test_mixed_collections_keep_their_order(client):
    frame = dd.from_pandas(pd.DataFrame({"a": [1, 2, 3]}), npartitions=2)
    mixed = [da.ones(2).sum(), dask.delayed(abs)(-7), frame.a.sum(), da.ones(3).sum(), db.range(5, 2).sum()]
    assert client.compute([*mixed, "plain"], sync=True) == [2, 7, 6, 3, 10, "plain"]
    assert [kept.compute() for kept in dask.persist(*mixed)] == [2, 7, 6, 3, 10]
    assert dask.compute(mixed[0], {"inner": mixed[1]}, mixed[3]) == (2, {"inner": 7}, 3)
    with pytest.warns(UserWarning, match="mixed collections"):
        assert dask.compute(*mixed, frame.a.max(), xr.DataArray(da.ones(4)).sum()) == (2, 7, 6, 3, 10, 3, 4)
    assert client.compute({"total": mixed[0]}).result() == {"total": 2}


def test_a_parquet_filter_knows_nan(client, tmp_path):
    pd.DataFrame({"a": [1, None, None]}).to_parquet(tmp_path / "a.parquet")
    assert len(dd.read_parquet(tmp_path, filters=[("a", "is", np.nan)]).compute()) == 2
    assert dd.read_parquet(tmp_path, filters=[[("a", "is not", np.nan)]]).a.compute().tolist() == [1]


def test_compute_gives_a_future_with_the_key_of_a_delayed(client):
    value = dask.delayed(os.urandom)(8)
    future = client.compute(value)
    assert isinstance(future, Future) and future.key == value.key
    assert value.compute() == future.result()


def test_a_name_can_be_used_again_for_other_data(client):
    for fill in (1, 2):
        assert da.from_array(np.full(4, fill), chunks=2, name="A").sum().compute() == 4 * fill


def test_large_data_in_a_graph_is_uploaded(client):
    data = np.arange(400_000.0)
    x = da.from_array(data, chunks=200_000)
    assert dask.compute(x.sum(), x.persist().max()) == (data.sum(), data.max())


def test_get_takes_both_forms_of_graph(client):
    held = client.submit(abs, -10, key="held")
    graph = {1: 100, "1": (operator.add, 1, "held"), ("x", 0): "1", "unused": (operator.truediv, 1, 0)}
    assert client.get(graph, [1, ["1", ("x", 0)], "held"]) == [100, [110, 110], held.result()]
    graph = {"a": DataNode("a", [1]), "b": Alias("b", "a"), "c": Task("c", operator.add, TaskRef("a"), TaskRef("b"))}
    assert client.get(graph, "c", sync=False).result() == [1, 1]
    assert db.from_sequence(["held"]).compute() == ["held"]
    with pytest.raises(RuntimeError, match="Cycle"):
        client.get({"a": (abs, "b"), "b": (abs, "a")}, "a")


def test_futures_and_actors_are_arguments(client):
    class Scale:
        def apply(self, block):
            return block * 3

    ten = client.submit(abs, -10)
    assert dask.delayed(operator.add)(ten, 1).compute() == 11
    assert db.range(2, 2).map(operator.add, ten).compute() == [10, 11]
    assert (
        da.from_delayed(client.submit(np.ones, 2), (2,), float).map_blocks(np.add, ten, meta=np.ones(0)).sum().compute()
        == 22
    )
    started = client.submit(Scale, actor=True)
    for scale in (started, started.result()):
        scaled = da.ones(4, chunks=2).map_blocks(lambda b, by: by.apply(b).result(), by=scale, meta=np.ones(0))
        assert scaled.sum().compute() == 12


def test_a_generator_can_pass_between_tasks(client):
    numbers = dask.delayed(lambda: (n for n in range(4)))()
    assert dask.delayed(sum)(numbers).compute() == 6


def test_an_error_keeps_its_type(client):
    with pytest.raises(ZeroDivisionError):
        (dask.delayed(operator.truediv)(1, 0) + 1).compute()


def test_the_first_error_ends_a_graph_and_names_its_task(client):
    with dask.annotate(workers="absent"):
        never = dask.delayed(int)()
    total = dask.delayed(abs)(dask.delayed(int)("x", dask_key_name=("parse", 2)))
    for compute in (lambda: dask.compute(never, total), client.compute(total).result):
        with pytest.raises(ValueError, match=r"The task \('parse', 2\) has failed"):
            compute()


def test_a_future_keeps_its_value_when_its_key_passes_to_another(client):
    old, new = (client.scatter({"x": value})["x"] for value in (1, 2))
    negate = dask.delayed(operator.neg, pure=True)
    kept = client.compute(negate(old))
    assert (kept.result(), negate(new).compute()) == (-1, -2)
    assert da.zeros(1).map_blocks(np.add, old, meta=np.ones(0)).compute() == 1
    with pytest.raises(ValueError, match="two futures with the key 'x'"):
        dask.delayed(operator.add)(old, new).compute()


def test_storing_into_memory_is_refused(client, tmp_path):
    class Wrapper:
        def __init__(self):
            self.data = np.zeros(4)

        def __setitem__(self, index, block):
            self.data[index] = block

    mapped = np.memmap(tmp_path / "mapped", float, "w+", shape=4)
    for target in (np.zeros(4), mapped, xr.DataArray(np.zeros(4)), Wrapper(), dask.delayed(np.zeros)(4)):
        with pytest.raises(TypeError, match="cannot store into this"):
            da.ones(4, chunks=2).store(target, lock=False)
    with pytest.raises(TypeError, match="cannot store into this memmap"):
        client.compute(da.ones(4, chunks=2).store(mapped, lock=False, compute=False)).result()
    da.ones(4, chunks=2).store(mapped, scheduler="threads")
    assert mapped.sum() == 4


def test_tasks_compute_collections_without_deadlock(client):
    x = da.arange(6, chunks=2).persist()
    assert client.gather(client.map(lambda n: int((x * n).sum().compute()), range(3))) == [0, 15, 30]


def test_annotations_and_options_place_tasks(client):
    first, second = sorted(worker["name"] for worker in client._workers())
    where = dask.delayed(lambda *before: [*before, get_worker().name])
    with dask.annotate(workers=first):
        annotated = where()
    assert where(annotated).compute(workers=second) == [[first], second]


def test_retries_reach_the_tasks(client, tmp_path):
    def fails_once():
        if not (tmp_path / "tried").exists():
            (tmp_path / "tried").touch()
            raise OSError
        return "second try"

    assert client.compute(dask.delayed(fails_once)(), retries=1).result() == "second try"


def test_what_has_no_effect_is_reported(client):
    with pytest.warns(UserWarning, match="chunksize"):
        dask.delayed(abs)(1).compute(chunksize=3)
    with pytest.warns(UserWarning, match="colour"), dask.annotate(colour="red"):
        dask.delayed(abs)(1).compute()
    with pytest.raises(NotImplementedError, match="actor=True"):
        client.compute(dask.delayed(dict)(), actors=True)
    with pytest.raises(TypeError, match="scatter"):
        client.persist(np.ones(3))


def test_xarray_computes_and_persists(client):
    whole = xr.Dataset({"t": (("x", "y"), np.arange(24.0).reshape(6, 4))}, {"x": list("ababab")})
    kept = whole.chunk(x=2).persist()
    assert len(wait(kept).done) == 3
    xr.testing.assert_allclose(kept.groupby("x").mean().compute(), whole.groupby("x").mean())
    xr.testing.assert_allclose(client.compute(kept.t.sum("x")).result(), whole.t.sum("x"))


def test_an_hdf5_dataset_can_be_read_but_not_written(client, tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["x"] = np.arange(10)
        with pytest.raises(SerializationError, match="open for writing"):
            da.zeros(10).store(file["x"])
    with h5py.File(tmp_path / "data.h5") as file:
        assert da.from_array(file["x"], chunks=3).sum().compute() == 45


def test_stores_take_turns_across_workers(client, tmp_path):
    class Exclusive:
        def __setitem__(self, index, block):
            (tmp_path / "busy").mkdir()
            for _ in range(200):
                np.save(tmp_path / str(index[0].start), block)
            (tmp_path / "busy").rmdir()

    da.arange(4, chunks=1).store(Exclusive())
    assert sorted(np.load(path)[0] for path in tmp_path.iterdir()) == list(range(4))


def test_xarray_writes_one_file_from_many_workers(client, tmp_path):
    whole = xr.Dataset({"t": (("x", "y"), np.arange(40.0).reshape(10, 4))})
    whole.chunk(x=4).to_netcdf(tmp_path / "t.nc", engine="h5netcdf")
    with xr.open_dataset(tmp_path / "t.nc", engine="h5netcdf", chunks={"x": 5}) as written:
        xr.testing.assert_equal(written.compute(), whole)


def test_an_asynchronous_client_is_awaited(cluster):
    async def main():
        async with Client(cluster, asynchronous=True) as client:
            x = da.ones(4, chunks=2).sum()
            with pytest.raises(RuntimeError, match="await client.compute"):
                x.compute()
            return await client.compute(x), await client.compute(x, sync=True), await client.get({"a": 1}, ["a"])

    assert asyncio.run(main()) == (4, 4, [1])


def test_a_client_that_is_not_the_default_runs_collections_while_it_is_current(cluster):
    with dask.config.set(scheduler="sync"), Client(cluster, set_as_default=False) as other:
        assert dask.delayed(os.getpid)().compute() == os.getpid()
        with other.as_current():
            assert dask.delayed(os.getpid)().compute() != os.getpid()
