"""The options of submit and map."""

import time
from functools import partial

import dask
import pytest

from callsheet import get_worker

OPTIONS = {"key": "k", "workers": "worker-0", "retries": 1, "priority": 0, "pure": False, "time_limit": 30}
OPTIONS |= {"resources": {"GPU": 1}, "actor": False, "fifo_timeout": 1, "batch_size": 2}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"retries": -1}, "retries="),
        ({"resources": {"GPU": -1}}, "resources="),
        ({"retries": 1.5}, "retries= must be a whole number from 0 to .*, not 1.5"),
        ({"resources": ["GPU"]}, "resources= must be like"),
        ({"retries": 1, "actor": True}, "does not apply to an actor"),
        ({"time_limit": 0}, "time_limit= must be above zero"),
        ({"time_limit": "soon"}, "not a duration"),
        ({"allow_other_workers": True}, "workers="),
        ({"actor_name": "a"}, "actor=True"),
        ({"actor": "a handle"}, "True or False"),
        ({"priority": float("nan")}, "priority="),
        ({"key": ["a"]}, "a key must be"),
    ],
)
def test_bad_options_are_refused(client, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        client.submit(abs, 1, **options)


@pytest.mark.parametrize("name", OPTIONS)
def test_an_option_that_the_function_might_be_meant_by_is_refused_until_that_has_its_own(client, name):
    function, option = eval(f"lambda x, {name}=None: {name}"), {name: OPTIONS[name]}
    with pytest.raises(TypeError, match=f"{name}= is both an option of map and a parameter"):
        client.map(function, [1], **option)
    assert client.gather(client.map(partial(function, **{name: "own"}), [1], **option)) == ["own"]
    assert client.gather(client.map(function, [1], ["own"], **option)) == ["own"]


def test_parameters_are_seen_in_any_callable(client):
    class Solver:
        def __init__(self, time_limit=None):
            pass

        def solve(self, *, time_limit=None):
            return time_limit

        def pick(self, separate_thread):
            return separate_thread

    for function in (Solver, Solver().solve, partial(Solver.solve, Solver())):
        with pytest.raises(TypeError, match="both an option of submit"):
            client.submit(function, time_limit=30)
    with pytest.warns(UserWarning, match=r"batch_size= .* does not reach"):
        client.map(lambda x, **settings: x, [1], batch_size=32)
    with client.get_executor(time_limit=30) as pool:
        assert pool.submit(Solver().solve).result() is None
    solver = client.submit(Solver, actor=True).result()
    assert client.gather([solver.pick(separate_thread=7), solver.solve(separate_thread=False)]) == [7, None]


def test_annotations_are_defaults_for_options(client):
    def where(_):
        return get_worker().name

    with dask.annotate(workers="worker-1", retries=1):
        assert client.gather([client.submit(where, -1), *client.map(where, range(4))]) == ["worker-1"] * 5
        assert client.submit(where, -2, workers="worker-0").result() == "worker-0"
        assert client.submit(list, [3], actor=True).result().pop().result() == 3


def test_any_numbers_order_tasks_as_priorities(client, tmp_path):
    def block():
        while not (tmp_path / "gate").exists():
            time.sleep(0.002)

    gate, priorities = client.submit(block), [-1e12, -0.2, -0.1, 0, 0.1, 0.9, 1, 2**40, 2**40 + 1]
    starts = [client.submit(lambda *_: time.monotonic(), gate, p, priority=p, workers="worker-0") for p in priorities]
    client.nthreads()
    (tmp_path / "gate").touch()
    times = client.gather(starts)
    assert times == sorted(times, reverse=True)
