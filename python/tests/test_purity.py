"""A result depends on its call alone, and calls are merged only when they are equal."""

import importlib
import operator
import random
import types

import numpy as np
import pytest

from callsheet import Queue, TimeLimitExceeded, wait
from callsheet.tables import ArrayTable

SIZES = [3, 3_000, 300_000]


def in_turn(client, function, *args):
    """The results of three calls in one executor."""
    return [client.submit(function, *args, pure=False, workers="worker-0").result() for _ in range(3)]


def script(source, **names):
    scope = {"__name__": "__main__", **names}
    exec(source, scope)
    return scope


def test_calls_that_hold_a_handle_are_not_merged_unless_that_is_asked(client):
    def use(*_, **__):
        pass

    actor = client.submit(list, actor=True)
    for handle in (actor, actor.result(), actor.result().append, Queue(), ArrayTable(4)):
        boxed, padded = types.SimpleNamespace(deep=[{"handle": handle}]), [handle, bytes(100_000)]
        for call in [
            (use, handle),
            (use, boxed),
            (lambda boxed=boxed: None,),
            (use, client.scatter(boxed)),
            (use, client.submit(lambda x: x, boxed)),
        ]:
            first, second = (client.submit(*call) for _ in range(2))
            assert first.key != second.key
            first, second = (client.submit(*call, pure=True) for _ in range(2))
            assert first.key == second.key
        assert len({future.key for future in client.map(use, [1, 1], padded=padded)}) == 2
    add = [lambda numbers: numbers.append(1).result(), actor]
    wait([client.submit(*add), client.submit(*add), client.submit(*add, key="k"), client.submit(*add, key="k")])
    assert actor.result().count(1).result() == 3


def test_a_changed_closure_or_global_is_never_stale(client):
    scope = script("def helper(): return SCALE\ndef scaled(): return helper()")
    items = []

    def read():
        return number, list(items)

    def read_number():
        return number

    for number in range(3):
        scope["SCALE"] = number
        items.append(number)
        assert client.submit(scope["scaled"]).result() == number
        assert client.submit(read_number).result() == number
        assert client.submit(operator.call, read_number).result() == number
        assert client.submit(read).result() == (number, items)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(
    "source",
    [
        "def read(): return n\ndef bump():\n global n\n n += 1\n return len(padding) and read()",
        "def bump(seen=[]): return len(padding) and (seen.append(0) or len(seen))",
        "def bump():\n array[0] += 1\n return array[0]",
        "def bump():\n bump.n = getattr(bump, 'n', 0) + 1\n return len(padding) and bump.n",
        "def bump():\n globals()['m'] = globals().get('m', 0) + 1\n return len(padding) and globals()['m']",
        "class C: pass\ndef bump():\n C.n = getattr(C, 'n', 0) + 1\n return len(padding) and C.n",
    ],
)
def test_no_task_sees_what_another_did_to_its_function(client, source, size):
    bump = script(source, n=0, padding=bytes(8 * size), array=np.zeros(size))["bump"]
    assert in_turn(client, bump) == in_turn(client, operator.call, bump) == [1, 1, 1]


@pytest.mark.parametrize("size", SIZES)
def test_functions_that_travel_together_share_their_globals(client, size):
    source = "def read(): return len(padding) and n\ndef bump():\n global n\n n += 1"
    scope = script(source, n=0, padding=bytes(8 * size))
    assert client.submit(lambda read, bump: bump() or read(), scope["read"], scope["bump"]).result() == 1


def test_a_result_leaves_the_clients_class_as_it_is(client):
    scope = script("class Model:\n rate = 1\n def scaled(self): return self.rate * SCALE", SCALE=1)
    older = client.submit(scope["Model"])
    scope["Model"].rate = 2
    older.result()
    scope["SCALE"] = 10
    assert client.submit(lambda model, kind: model.scaled(), older, scope["Model"]).result() == 20


@pytest.mark.parametrize("pure", [True, False])
@pytest.mark.parametrize("size", SIZES)
def test_arguments_of_a_map_are_one_object_only_where_they_were(client, size, pure):
    def compare(layer, twin, again, *, model, optimizer):
        layer += 1
        return [float(each[0]) for each in (twin, again, model["layer"], optimizer[0])]

    layer, twin = np.zeros(size), np.zeros(size)
    shared = {"model": {"layer": layer}, "optimizer": [layer], "pure": pure}
    futures = client.map(compare, [layer, layer, np.ones(1)], [twin] * 3, [layer] * 3, **shared)
    assert client.gather(futures) == [[0, 1, 1, 1], [0, 1, 1, 1], [0, 0, 0, 0]]
    futures = client.map(np.shares_memory, [layer, layer, 0], [0, twin, twin], pure=pure)
    assert client.gather(futures) == [False] * 3


def test_tasks_draw_from_their_own_global_generators(client):
    for draw in (random.random, np.random.rand, lambda pick=random.uniform: pick(0, 1)):
        assert len(set(in_turn(client, draw))) == 3
    assert len(set(in_turn(client, random.Random(1).random))) == 1


def test_a_key_that_is_used_again_brings_back_no_older_result(client):
    kept = [client.submit(str, client.scatter({"x": value})["x"]) for value in range(2)]
    kept += [client.submit(str, client.submit(abs, value, key="y")) for value in range(2, 4)]
    assert client.gather(kept) == ["0", "1", "2", "3"]
    chains = [client.submit(str, client.submit(abs, -1)) for _ in range(2)]
    assert chains[0].key == chains[1].key


def test_a_call_that_passed_its_time_limit_runs_again_under_another(client, tmp_path):
    def await_gate():
        while not (tmp_path / "gate").exists():
            pass

    killed = client.submit(await_gate, time_limit="50ms")
    assert isinstance(killed.exception(), TimeLimitExceeded)
    (tmp_path / "gate").touch()
    assert client.submit(await_gate, time_limit=60).result() is None


@pytest.mark.parametrize("size", SIZES[:2])
def test_calls_after_an_upload_run_the_new_code(client, tmp_path, monkeypatch, size):
    monkeypatch.syspath_prepend(tmp_path)
    source, padding, kept = tmp_path / f"rates_{size}.py", bytes(8 * size), []
    for rate in (1, 20):
        source.write_text(f"def rate(): return {rate}")
        client.upload_file(source)
        module = importlib.reload(importlib.import_module(source.stem))
        for function in (module.rate, lambda rate=module.rate: len(padding) and rate()):
            kept.append(client.submit(function, workers="worker-0"))
        wait(kept)
    assert client.gather(kept) == [1, 1, 20, 20]
