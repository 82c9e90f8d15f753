"""Tables that outlive one training run: summed repeats, deleting, finding by name, and serving."""

import gc

import numpy as np
import pytest

from callsheet import Client
from callsheet.tables import ArrayTable, KeyValueTable, Weights


def test_rowwise_adagrad_takes_one_step_on_the_sum_of_a_repeated_key(client):
    table = KeyValueTable(2, solver="rowwise_adagrad", learning_rate=0.5, initial=0, epsilon=1e-20)
    table.add([7, 8, 7], [[1, 0], [2, 2], [0, 7]], sum_repeats=True)
    np.testing.assert_allclose(table.get([7, 8]), [[-0.1, -0.7], [-0.5, -0.5]], rtol=1e-6)
    table.add([8], [[4, 4]])
    np.testing.assert_allclose(table.get(8), [-0.5 - 2 / 20**0.5] * 2, rtol=1e-6)
    with pytest.raises(ValueError, match="key 7 is inf"):
        table.add([7, 7], np.full((2, 2), 3e38), sum_repeats=True)


@pytest.mark.parametrize("durable", [False, True])
def test_rows_that_are_deleted_or_evicted_read_as_at_first(client, durable):
    table, keys = KeyValueTable(3, durable=durable), np.arange(100)
    first = table.get(keys)
    table.add(keys, np.ones((100, 3)))
    assert (table.delete([0, 1, 1, 500]), table.evict()) == (2, 0)
    table.add(keys[90:], np.ones((10, 3)))
    assert table.evict() == 88
    assert table.rows()[0].tolist() == keys[90:].tolist()
    np.testing.assert_array_equal(table.get(keys[:90]), first[:90])


def test_a_table_is_found_by_its_name_while_it_lives(cluster, client, eventually):
    def actors():
        return {actor["id"] for actor in client._status()["actors"]}

    others = actors()
    table = KeyValueTable(1, name="users", solver="add", initial=0)
    with Client(cluster, set_as_default=False) as other:
        KeyValueTable.find("users", client=other).add([3], [[2]])
    assert client.submit(lambda: KeyValueTable.find("users").get(3).item()).result() == 2
    with pytest.raises(ValueError, match="is a `KeyValueTable`"):
        ArrayTable.find("users")
    with pytest.raises(Exception, match="does not exist"):
        KeyValueTable.find("nobody")
    del table
    gc.collect()
    eventually(lambda: actors() <= others)
    with pytest.raises(Exception, match="has ended"):
        KeyValueTable.find("users")


def test_exported_weights_are_served_without_the_solvers_state(client, tmp_path):
    table, dense = KeyValueTable(8, solver="adamw", padding=0), ArrayTable(2_501)
    table.add(np.arange(500), np.ones((500, 8)))
    table.save(tmp_path / "all"), table.export(tmp_path / "weights"), dense.export(tmp_path / "dense")
    assert (tmp_path / "weights").stat().st_size < 0.4 * (tmp_path / "all").stat().st_size
    keys = [[0, 1], [499, 2**40]]
    for name in ("all", "weights"):
        np.testing.assert_array_equal(Weights(tmp_path / name).get(keys), table.get(keys))
    np.testing.assert_array_equal(Weights(tmp_path / "dense").values(), dense.get())
    with pytest.raises(ValueError, match="call `values`"):
        Weights(tmp_path / "dense").get([1])
