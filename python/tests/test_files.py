"""Tables read into arrays, record files and the feeder."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import scipy.io
import scipy.sparse
from sklearn.datasets import dump_svmlight_file

from callsheet import files, learn, records, trainers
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
    assert files.read(files.File(tmp_path, columns="shop")).values.ravel().tolist() == [1, 1, 2]


def test_an_index_durations_and_periods_in_parquet_are_read_only_by_name(tmp_path):
    waits, months = pd.to_timedelta([5, 7], unit="m"), pd.period_range("2024-05", periods=2, freq="M")
    frame = pd.DataFrame({"plot": [11.0, 12.0], "wait": waits, "month": months, "x": [1, 2], "y": [3, 4]})
    frame.set_index("plot").to_parquet(tmp_path / "frame.parquet")
    pyarrow.parquet.write_table(
        pa.table({"x": [1, 2], "y": [3, 4], "wait": pa.array(waits)}), tmp_path / "arrow.parquet"
    )
    for path in tmp_path.iterdir():
        table = files.read(path, target=-1)
        assert (table.columns, table.targets.tolist()) == (["x"], [3, 4]), path.name
    assert files.read(tmp_path / "frame.parquet", target="plot").targets.tolist() == [11, 12]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_missing_value_matches_floats_of_any_precision(tmp_path, dtype):
    column = np.array([0, -99.9, -99.8], dtype)
    np.save(tmp_path / "t.npy", np.c_[column, column])
    pd.DataFrame({"a": column, "b": column}).to_parquet(tmp_path / "t.parquet")
    for path in tmp_path.iterdir():
        table = files.read(files.File(path, na=[-99.9, 1e-60]), label=-1)
        assert np.isnan(table.values).ravel().tolist() == [label is None for label in table.labels] == [0, 1, 0]


def test_the_integers_of_binary_formats_are_not_rounded_into_records(tmp_path):
    np.save(tmp_path / "t.npy", [2**60 + 1])
    pd.DataFrame({"id": [2**60 + 1]}).to_parquet(tmp_path / "t.parquet")
    for name in ("t.npy", "t.parquet"):
        with pytest.raises(ValueError, match=f"row 1.*{2**60 + 1} has more digits"):
            records.convert(tmp_path / name, tmp_path / "t.records", dtype="float64")


def test_truth_values_are_the_same_classes_however_they_were_saved(client, tmp_path):
    frame = pd.DataFrame({"a": [3, 0], "b": [0, 3], "late": [True, False]})
    frame.to_parquet(tmp_path / "t.parquet")
    model = learn.MultinomialNB().fit(tmp_path / "t.parquet")
    assert model.classes_.tolist() == [False, True] and model.score(frame[["a", "b"]], frame["late"]) == 1
    for yes, no in [("TRUE", "FALSE"), ("true", "false"), (1, 0)]:
        (tmp_path / "t.csv").write_text(f"a,b,late\n3,0,{yes}\n0,3,{no}\n")
        assert model.score(tmp_path / "t.csv") == 1
        assert len(model.partial_fit(tmp_path / "t.csv").classes_) == 2


def test_accents_make_one_class_and_come_back_as_they_were_given(client):
    X, composed, decomposed = np.array([[3, 0], [0, 3], [3, 0]]), "th\u00e9", "the\u0301"
    assert learn.MultinomialNB().fit(X, [composed, "eau", decomposed]).class_count_.tolist() == [1, 2]
    model = learn.MultinomialNB().fit(X, given := [decomposed, "eau", decomposed])
    assert model.predict(X).tolist() == given and model.score(X, [composed, "eau", composed]) == 1


def test_an_estimator_reads_a_file_as_it_read_its_own(client, tmp_path, caplog):
    path = tmp_path / "t.csv"
    path.write_text("a,b\n1,5\n,\n77,2\n9,3\n")
    model = learn.KMeans(2).set_params(random_state=0)
    with pytest.warns(UserWarning, match="dropped 2 of 4"):
        model.fit(learn.File(path, na=77))
    loaded = learn.from_bytes(model.to_bytes())
    for missing in (model.labels_ < 0, loaded.predict(path) < 0, np.isnan(loaded.transform(path)[:, 0])):
        assert missing.tolist() == [False, True, True, False]
    ratings = trainers.MatrixFactorization(epochs=2).fit([["kim", "rye"], ["lou", "oat"]], [1, 5])
    ratings.predict([["kim", "corn"]])
    assert "0 have a user and 1 an item that training never saw" in caplog.text
