"""submit, map, gather and scatter."""

import collections
import functools
import operator
import os
import random

import numpy as np
import pytest

from callsheet import Future, fire_and_forget, get_client, get_worker, wait

Point = collections.namedtuple("Point", "x y")


def test_futures_are_replaced_wherever_they_nest(client):
    a, b = client.map(operator.neg, [1, 2])
    nested = {"list": [a, (b, a)], "set": {a}, "point": Point(a, 0), "ordered": collections.OrderedDict(b=b)}
    expected = {"list": [-1, (-2, -1)], "set": {-1}, "point": Point(-1, 0), "ordered": collections.OrderedDict(b=-2)}
    assert client.submit(lambda x, y: (x, y), nested, y=b).result() == (expected, -2)
    assert client.gather(nested) == expected
    assert list(client.gather(iter([a, b]))) == [-1, -2]


def test_futures_are_replaced_in_subclasses_which_keep_their_attributes(client):
    future = client.submit(abs, -1)
    for base in (list, tuple, set, frozenset, collections.deque):
        batch = type("Batch", (base,), {})([future])
        batch.label = "kept"
        assert client.submit(lambda b: (list(b), b.label), batch).result() == ([1], "kept")
        assert client.gather(batch) == base([1])


def test_an_async_function_is_awaited_and_may_await_other_tasks(client):
    async def outer(x):
        return await get_client().submit(abs, x, workers="worker-0")

    assert client.submit(outer, -4, workers="worker-0").result() == 4


def test_cached_functions_and_properties_of_a_script_can_be_sent(client):
    @functools.lru_cache(maxsize=50)
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    class Lazy:
        @functools.cached_property
        def value(self):
            return fibonacci(80), fibonacci.cache_info().maxsize

    assert client.submit(fibonacci, 10).result() == 55
    assert client.submit(lambda: Lazy().value).result() == (fibonacci(80), 50)


def test_map_takes_several_iterables_keywords_and_keys(client):
    ten = client.submit(int, 10)
    assert client.gather(client.map(lambda x, y, z: x + y + z, [1, 2], range(5), z=ten)) == [11, 13]
    assert client.gather(client.map(round, [1.26], ndigits=1)) == [1.3]
    assert [future.key for future in client.map(abs, [1, 2], key=["a", ("b", 1)])] == ["a", ("b", 1)]
    assert client.map(abs, [1], key="size")[0].key.startswith("size-")


def test_equal_calls_run_once_unless_they_are_impure(client):
    def draw(_):
        return random.random()

    first, second, other = client.submit(draw, 1), client.submit(draw, 1), client.submit(draw, 1, pure=False)
    assert first.key == second.key != other.key
    assert first.result() == second.result() != other.result()
    first.release()
    assert second.status == "finished"
    assert Future(second.key).result() == second.result()
    one, two = client.map(int, "12")
    assert client.gather([client.submit(str, one), client.submit(str, two)]) == ["1", "2"]


def test_local_classes_come_back_as_themselves(client):
    class Box:
        def __init__(self, content):
            self.content = content

    box = client.submit(Box, 3).result()
    assert (type(box), box.content) == (Box, 3)


@pytest.mark.parametrize("size", [10, 100_000, 3_000_000])
def test_arrays_of_any_size_as_closures_arguments_and_results(client, size):
    array, one = np.arange(size), client.submit(int, 1)
    assert client.gather(client.map(lambda i: array[i], [1, 2])) == [1, 2]
    result = client.submit(np.add, array, one).result()
    result -= 1
    assert np.array_equal(result, array)
    assert client.submit(lambda x: x * 2, bytes(size * 6)).result() == bytes(size * 12)


def test_a_task_that_writes_to_its_input_changes_nobody_elses(client):
    block = client.submit(np.zeros, (1000, 500), order="F")
    assert client.gather(client.map(lambda x, n: x.__iadd__(n).max(), [block] * 4, range(4))) == [0, 1, 2, 3]
    assert not block.result().any()


def test_map_sends_a_large_repeated_argument_once_and_each_task_gets_its_own_copy(client):
    def bump(first, number, second):
        first += number
        second += number
        return first.max() + second.max()

    array = np.zeros(200_000)
    futures = client.map(bump, [array] * 6, range(6), second=array + 1)
    assert client.gather(futures) == [1, 3, 5, 7, 9, 11]
    shared = client._share("bump", [(array,), (array,)], {}, pure=True, priority=0)
    assert shared[0] == shared[1] != []


def test_scatter_keeps_the_shape_and_copies_the_data(client):
    assert client.gather(client.scatter((1, [2]))) == (1, [2])
    assert client.scatter(Point(1, 2)).y.result() == 2
    named = client.scatter({"x": 1})
    assert (named["x"].key, named["x"].status) == ("x", "finished")
    array = np.ones(300_000)
    future = client.scatter(array, broadcast=True)
    assert client.scatter(array).key == future.key != client.scatter(array, hash=False).key
    array[:] = 0
    assert client.submit(np.sum, future).result() == 300_000
    [(_, _, holders)] = client._connection.holdings([future._remote.id()])
    assert sorted(holders) == ["worker-0", "worker-1"]


def test_workers_are_chosen_by_name_address_or_number(client):
    def where():
        return get_worker().name, get_worker().address

    for address in client.nthreads():
        name, found = client.submit(where, workers=[address], pure=False).result()
        assert found == address
        for alias in (name, int(name[-1])):
            assert client.submit(where, workers=alias, pure=False).result() == (name, address)
    assert client.submit(abs, -1, workers="absent", allow_other_workers=True, resources={"GPU": 1}).result() == 1


def test_retries(client, tmp_path):
    def flaky():
        with open(tmp_path / "tries", "a") as file:
            file.write("x")
        assert os.path.getsize(tmp_path / "tries") == 3
        return "third"

    assert client.submit(flaky, retries=2).result() == "third"


def test_tasks_submit_tasks_and_return_futures(client):
    def fibonacci(n):
        return n if n < 2 else sum(get_client().gather(get_client().map(fibonacci, [n - 1, n - 2])))

    assert client.submit(fibonacci, 3).result() == 2
    inner = client.submit(lambda: get_client().submit(abs, -5)).result()
    assert inner.result() == 5
    assert client.submit(lambda: inner.result() + 1).result() == 6


def test_fire_and_forget_outlives_its_client(client, tmp_path, eventually):
    fire_and_forget(client.submit((tmp_path / "mark").write_text, client.submit(str, 7)))
    client.close()
    eventually(lambda: (tmp_path / "mark").exists() and (tmp_path / "mark").read_text() == "7")


def test_results_are_freed_with_their_last_future(client, eventually):
    future = client.submit(bytes, 100_000)
    wait(future)
    task = future._remote.id()
    assert client._connection.holdings([task])
    del future
    eventually(lambda: task not in [held for held, _, _ in client._connection.holdings(None)])


def test_a_task_with_several_results_runs_once_and_gives_a_future_for_each(client, tmp_path):
    def measure(count):
        with open(tmp_path / "runs", "a") as runs:
            runs.write(".")
        return count, b"x" * count, [count]

    number, large, nested = client.submit(measure, client.submit(int, 2_000_000), num_returns=3, key="measured")
    assert client.gather([number, client.submit(len, large), nested]) == [2_000_000, 2_000_000, [2_000_000]]
    assert client.submit(measure, 1, num_returns=3, key="measured")[0].result() == 2_000_000
    assert (large.key, (tmp_path / "runs").read_text()) == (("measured", 1), ".")


def test_equal_calls_with_several_results_share_them_and_make_up_for_one_that_has_gone(client):
    first, second = (client.submit(divmod, 17, 5, num_returns=2) for _ in range(2))
    assert [each._remote for each in first] == [each._remote for each in second]
    first[1].cancel()
    assert client.gather(client.submit(divmod, 17, 5, num_returns=2)) == (3, 2)


@pytest.mark.parametrize(("result", "found"), [((1,), "1"), ([1, 2, 3], "more"), (5, "one int")])
def test_another_number_of_results_fails_them_all(client, result, found):
    for future in client.submit(lambda: result, num_returns=2):
        with pytest.raises(ValueError, match=f"num_returns=2 .* has returned {found}"):
            future.result()
