"""Tables read into arrays, record files and the feeder."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from sklearn.datasets import dump_svmlight_file

from callsheet import files, learn, records
from callsheet.records import Field, Plan, RecordWriter

NUMBERS = np.random.default_rng(0).normal(size=(3000, 4))


@pytest.mark.parametrize("by_workers", [False, True])
def test_what_other_libraries_write_is_read_exactly(client, tmp_path, by_workers):
    sparse = scipy.sparse.csr_matrix(np.where(NUMBERS > 0, NUMBERS.round(6), 0))
    frame = pd.DataFrame(NUMBERS)
    frame.to_csv(tmp_path / "a.csv.gz")
    frame.add_prefix("x").to_csv(tmp_path / "b.csv", sep=";", decimal=",", index=False, encoding="utf-16")
    frame.add_prefix("x").to_parquet(tmp_path / "c.parquet", row_group_size=2000, data_page_size=2000)
    np.savetxt(tmp_path / "d.txt", NUMBERS, header="a b c d")
    np.save(tmp_path / "e.npy", np.asfortranarray(NUMBERS))
    scipy.io.mmwrite(tmp_path / "f.mtx", NUMBERS)
    scipy.io.mmwrite(tmp_path / "sparse.mtx", sparse.tocsc())
    dump_svmlight_file(sparse, NUMBERS[:, 0] > 0, str(tmp_path / "sparse.txt"), comment="made at 12:30")
    for path in tmp_path.iterdir():
        values = files.read(files.File(path, block_rows=700), client=client if by_workers else None).values
        if path.stem == "sparse":
            assert (values != sparse).nnz == 0, path.name
        else:
            assert np.array_equal(values, NUMBERS), path.name


def test_targets_and_labels_are_set_apart(tmp_path):
    (tmp_path / "t.csv").write_text("kind;x;y\noak;1,5;-999\n;2;3\n")
    first, second = files.blocks(files.File(tmp_path / "t.csv", na=-999, block_rows=1), target=-1, label=["kind"])
    assert (first.columns, first.values.tolist(), first.labels.tolist()) == (["x"], [[1.5]], [["oak"]])
    assert np.isnan(first.targets[0])
    assert (second.targets.tolist(), second.labels.tolist()) == ([3], [[None]])
    assert "decimal commas" in first.notes[0]
    with pytest.raises(ValueError, match=r"t\.csv, line 2, column 1 \(`kind`\): `oak` is not a number"):
        files.read(tmp_path / "t.csv", target="kind")


@pytest.mark.parametrize(
    "call", [files.read, learn.moments, learn.load, records.inspect, lambda path: Plan(path).feed()]
)
def test_a_missing_file_raises_the_usual_error(client, tmp_path, call):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        call(tmp_path / "nowhere")


def test_what_is_written_is_read_by_other_libraries(tmp_path):
    files.write(tmp_path / "t.npy", NUMBERS)
    files.write(tmp_path / "t.csv", scipy.sparse.csr_array(NUMBERS), list("abcd"))
    assert np.array_equal(np.load(tmp_path / "t.npy"), NUMBERS)
    assert np.array_equal(pd.read_csv(tmp_path / "t.csv", dtype=str)[list("abcd")].map(float), NUMBERS)


def test_a_masked_value_is_written_as_missing(tmp_path):
    files.write(tmp_path / "t.csv", np.ma.masked_equal([[1, -999], [3, 4]], -999), ["a", "b"])
    assert (tmp_path / "t.csv").read_text() == "a,b\n1,\n3,4\n"


def test_trainers_get_every_sample_once_in_each_epoch(client, tmp_path):
    with RecordWriter(tmp_path / "t.records") as writer:
        for id in range(101):
            writer.write_sample(id=id, a=np.full(300, id, np.float32), b=np.zeros((20, 20)), c=np.arange(id % 3))
        with pytest.raises(ValueError, match="'id' has float64 values that its field's int64 cannot hold"):
            writer.write_sample(id=0.5)

    def train(trainer, plan):
        seen = []
        for batch in plan.feed(trainer, 2):
            assert (batch["a"].shape, batch["b"].shape) == ((batch.samples, 300), (batch.samples, 20, 20))
            assert [row.tolist() for row in batch["c"]] == [list(range(id % 3)) for id in batch["id"]]
            seen += [(batch.epoch, id) for id in batch["a"][:, 299]]
        return seen

    plan = Plan(tmp_path / "t.records", epochs=2, batch_size=16, shuffle=0)
    first, second = client.gather(client.map(train, range(2), plan=plan))
    assert first != sorted(first)
    assert sorted(first + second) == [(epoch, id) for epoch in range(2) for id in range(101)]


def test_levels_counts_and_distinct_ids(tmp_path):
    fields = [Field("advert", np.uint64), Field("user", level=1, shape=[2]), Field.count("adverts", 1)]
    with RecordWriter(tmp_path / "t.records", fields) as writer:
        writer.write_record(advert=[9, 7, 9], user=[[1, 2], [3, 4]], adverts=[2, 1])
    [batch] = pickle.loads(pickle.dumps(list(Plan(tmp_path).feed())))
    assert batch["user"][batch.parents(1)].tolist() == [[1, 2], [1, 2], [3, 4]]
    assert [part.tolist() for part in records.distinct(batch["advert"])] == [[9, 7], [0, 1, 0]]


def test_a_record_file_is_whole_or_says_where_it_is_not(tmp_path):
    path = tmp_path / "t.records"
    with pytest.raises(ValueError, match="`y` is missing"), RecordWriter(path, [Field("x"), Field("y")]) as writer:
        writer.write_sample(x=1)
    assert not list(tmp_path.iterdir())
    (tmp_path / "t.csv").write_text("x,kind\n1,oak\n2,ash\n")
    made = records.convert(tmp_path / "t.csv", path, label="kind")
    assert (made.samples, made.fields[1].names) == (2, ("ash", "oak"))
    assert next(Plan(path).feed())["kind"].tolist() == [1, 0]
    with pytest.raises(ValueError, match="one of the files that are read"):
        records.convert(tmp_path / "*.csv", tmp_path / "t.csv")
    path.write_bytes(path.read_bytes()[:30])
    with pytest.raises(ValueError, match="byte 30"):
        records.inspect(path)


def test_what_dask_adds_to_parquet_is_not_taken_for_data(client, tmp_path, caplog):
    import dask.dataframe as dd

    frame = pd.DataFrame({"shop": [1, 1, 2], "sales": [1.0, 2.0, 6.0]})
    dd.from_pandas(frame, npartitions=1).to_parquet(tmp_path, partition_on=["shop"])
    assert learn.moments(tmp_path).mean.tolist() == [3]
    assert "__null_dask_index__" in caplog.text and "folders' names" in caplog.text
