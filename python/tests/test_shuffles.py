"""Shuffles and rechunks, which pass results in parts."""

import os
import signal

import dask
import dask.array as da
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.graph_manipulation import clone

from callsheet import Client, Event, Variable
from callsheet._dask import compat, plan

ROWS = 600


def every_kind_of_column():
    numbers = np.random.default_rng(0).integers(12, size=ROWS)
    words = [f"w{number}" for number in numbers]
    return pd.DataFrame(
        {
            "key": numbers,
            "row": np.arange(ROWS, dtype="u2"),
            "flag": numbers % 2 == 0,
            "text": pd.array(words, dtype="string"),
            "objects": pd.Series([(number, word) for number, word in zip(numbers, words, strict=True)], dtype=object),
            "words": pd.Series(words, dtype=object),
            "category": pd.Categorical(words),
            "missing": pd.array([None if number < 3 else number for number in numbers], dtype="Int32"),
            "time": pd.to_datetime(numbers, unit="D"),
            "zoned": pd.to_datetime(numbers, unit="D", utc=True),
            7: numbers / 3,
        }
    )


@pytest.fixture(autouse=True)
def objects_stay_objects():
    with dask.config.set({"dataframe.convert-string": False}):
        yield


@pytest.mark.parametrize("ignore_index", [False, True])
@pytest.mark.parametrize("index", [None, "text", "zoned", "words", "category", ["missing", "words"]], ids=str)
def test_a_shuffle_gives_the_partitions_that_dasks_own_gives(client, index, ignore_index):
    frame = every_kind_of_column()
    frame = frame if index is None else frame.set_index(index)
    source = dd.from_map(lambda start: frame.iloc[start : start + 200], range(0, ROWS, 200), meta=frame.iloc[:0])
    # There are more partitions than keys, so some are empty.
    ours, theirs = (
        dask.compute(*source.shuffle("key", npartitions=13, ignore_index=ignore_index, **options).to_delayed())
        for options in ({}, {"max_branch": 99})
    )
    assert sum(map(len, ours)) == ROWS
    for got, expected in zip(ours, theirs, strict=True):
        # Dask's leaves an ignored index as it comes, and has pandas infer the type of an index of objects.
        expected = expected.reset_index(drop=True) if ignore_index else expected
        pd.testing.assert_frame_equal(got, expected, check_index_type=len(got) > 0 and index != "words")


def test_levels_that_are_named_by_numbers_stay_in_their_places(client):
    frame = pd.DataFrame({0: range(6), 1: range(10, 16), 2: range(20, 26)})
    sums = dd.from_pandas(frame, npartitions=2).groupby([1, 2]).sum(split_out=2).compute()
    pd.testing.assert_frame_equal(sums.sort_index(), frame.groupby([1, 2]).sum())


def test_partitions_that_differ_from_their_metadata_keep_their_values(client):
    def make(number):
        return pd.DataFrame(
            {"key": range(6), "value": [0.5, 1][number % 2], "kind": pd.Categorical([f"k{number}"] * 6)}
        )

    source = dd.from_map(make, range(4), meta=make(1).iloc[:0], enforce_metadata=False)
    got = source.shuffle("key").compute().sort_values(["kind", "key"], key=lambda column: column.astype(str))
    assert got["value"].tolist() == [0.5] * 6 + [1] * 6 + [0.5] * 6 + [1] * 6
    assert got["kind"].tolist() == [f"k{number}" for number in range(4) for _ in range(6)]


@pytest.mark.parametrize("method", [None, "p2p"])
def test_sorts_joins_and_groups_agree_with_pandas(client, method):
    frame = every_kind_of_column()[["key", "row", "text"]]
    source, options = dd.from_pandas(frame, npartitions=7), {"shuffle_method": method}
    assert source.sort_values("key", **options).compute().key.tolist() == sorted(frame.key)
    assert source.set_index("text", **options).compute().index.tolist() == sorted(frame.text)
    sums = source.groupby("key").row.sum(split_out=3, **options).compute()
    pd.testing.assert_series_equal(sums.sort_index(), frame.groupby("key").row.sum())
    joined = source.merge(source[source.row < 300], on="key", broadcast=False, **options).compute()
    expected = frame.merge(frame[frame.row < 300], on="key")
    assert sorted(zip(joined.row_x, joined.row_y, strict=True)) == sorted(
        zip(expected.row_x, expected.row_y, strict=True)
    )


def test_rechunks_of_random_shapes_keep_every_element(client):
    random = np.random.default_rng(0)

    def chunks(size):
        cuts = np.sort(random.choice(np.arange(1, size), random.choice([0, 1, 5, 11]), replace=False))
        return tuple(np.diff([0, *cuts, size]).tolist())

    exchanges = 0
    for _ in range(25):
        data = random.random((13, 12, 14))
        new = tuple(map(chunks, data.shape))
        result = da.from_array(data, chunks=tuple(map(chunks, data.shape))).rechunk(new)
        exchanges += any("gather" in key[0] for key in result.dask)
        assert result.chunks == new
        np.testing.assert_array_equal(result.compute(), data)
        np.testing.assert_array_equal((result[:1] + result[-1:]).compute(), data[:1] + data[-1:])
    assert exchanges >= 3


def test_an_exchange_grows_with_its_sides_and_runs_on_any_scheduler(client):
    data = np.arange(10_000).reshape(100, 100)
    columns = da.from_array(data, chunks=(1, -1)).rechunk((-1, 1), method="p2p")
    frame = dd.from_pandas(pd.DataFrame({"key": range(500)}), npartitions=100).shuffle("key").optimize()
    groups = db.from_sequence([{"key": number % 7} for number in range(500)], npartitions=100).groupby("key")
    assert max(len(each.dask) for each in (columns, frame, groups)) < 1000
    for each in (columns, columns[:, :1], frame, frame.to_bag(), groups, groups.take(1, compute=False), clone(groups)):
        graph, keys = compat.finalized([each], optimize=True)
        assert len(plan.make_plan(graph, keys, lambda _: None, lambda _: None).groups) == 1
    for scheduler in (client, "sync"):
        np.testing.assert_array_equal(columns.compute(scheduler=scheduler), data)
        assert sorted(frame.compute(scheduler=scheduler).key) == list(range(500))
        counts = {key: len(group) for key, group in groups.compute(scheduler=scheduler)}
        assert counts == {key: len(range(key, 500, 7)) for key in range(7)}


def test_a_rechunk_beyond_memory_writes_no_byte_twice(eventually):
    with Client(n_workers=2, threads_per_worker=1, memory_limit="300MB", dashboard_address=None) as client:
        rows = da.arange(8000.0, chunks=100)[:, None] + da.zeros((1, 8000), chunks=-1)
        assert (rows.rechunk((-1, 100)).sum(axis=0).compute() == sum(range(8000))).all()

        def written():
            return sum(worker["spill_written_bytes"] for worker in client._status()["workers"])

        eventually(written)
        # Beside the pieces, each worker may spill the block that it is about to split, and the one that it has joined.
        assert written() < rows.nbytes * 1.01 + 4 * rows.blocks[0].nbytes


@pytest.mark.parametrize("workers", [1, 2])
def test_a_partition_beyond_memory_is_an_error_that_kills_no_worker(workers):
    with Client(n_workers=workers, threads_per_worker=1, memory_limit="400MB", dashboard_address=None) as client:
        before = {worker["pid"] for worker in client._status()["workers"]}
        frame = dd.from_map(lambda _: pd.DataFrame({"key": np.zeros(1_000_000, int)}), range(60))
        with pytest.raises(Exception, match="more than the worker's --memory-limit"):
            frame.shuffle("key", ignore_index=True).map_partitions(len).compute()
        assert {worker["pid"] for worker in client._status()["workers"]} == before


@pytest.mark.parametrize("victim", ["worker", "scheduler"])
def test_a_death_in_mid_shuffle_costs_only_what_was_lost(tmp_path, victim):
    def load(block, block_id=None):
        with open(tmp_path / f"load-{block_id[0]}", "a") as log:
            print(os.getppid(), file=log)
        return block + block_id[0]

    def pause(block, block_id=None):
        if block_id[1] == 10:
            Variable("paused").set(os.getppid())
            Event("resume").wait()
        return block

    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        rows = da.zeros((2000, 2000), chunks=(100, -1)).map_blocks(load, meta=np.empty((0, 0)))
        columns = rows.rechunk((-1, 100)).map_blocks(pause, meta=np.empty((0, 0)))
        total = client.compute(columns.sum())
        worker = Variable("paused").get()
        os.kill(worker if victim == "worker" else client._status()["scheduler_pid"], signal.SIGKILL)
        Event("resume").set()
        assert total.result() == 200_000 * sum(range(20))
    for log in tmp_path.glob("load-*"):
        first, *again = map(int, log.read_text().split())
        assert len(again) == (victim == "worker" and first == worker)
