"""Exceptions, crashes, limits, and what tasks print."""

import asyncio
import ctypes
import dataclasses
import os
import sys
import threading
import traceback
import types

import numpy as np
import pytest

from callsheet import (
    ActorDied,
    CancelledError,
    Client,
    KilledWorker,
    RemoteError,
    SerializationError,
    TimeLimitExceeded,
    _submission,
    as_completed,
    get_client,
    wait,
)


def block_in_native_code(mark):
    """Never returns, and never lets go of the GIL."""
    mark.write_text(str(os.getpid()))
    while True:
        ctypes.PyDLL(None).pause()


def test_an_exception_keeps_its_type_cause_and_traceback(client):
    class Refusal(Exception):
        def __init__(self, code, why):
            super().__init__(f"{code}: {why}")
            self.code = code

    def refuse():
        try:
            return {}["missing"]
        except KeyError as error:
            raise Refusal(7, "no") from error

    future = client.submit(refuse)
    with pytest.raises(Refusal, match=r"^7: no$") as caught:
        client.submit(str, future).result()
    assert (caught.value.code, type(caught.value.__cause__), future.status) == (7, KeyError, "error")
    assert traceback.extract_tb(future.traceback())[-1].line == 'raise Refusal(7, "no") from error'


def test_awkward_exceptions_still_arrive(client):
    def fail(make):
        raise make()

    def recurse():
        recurse()

    assert type(client.submit(fail, lambda: ValueError(threading.Lock())).exception()) is ValueError
    assert type(client.submit(fail, lambda: ValueError("x" * 2_000_000)).exception()) is ValueError
    unpicklable = client.submit(fail, lambda: type("Odd", (Exception,), {"lock": threading.Lock()})("why")).exception()
    assert type(unpicklable) is RemoteError and "Odd: why" in str(unpicklable)
    assert type(client.submit(recurse).exception()) is RecursionError
    assert client.submit(sys.exit, 3).exception().code == 3


def test_a_group_keeps_its_members_with_their_types_causes_and_tracebacks(client):
    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        code: int

    def fail(count):
        try:
            raise Frozen(code=3) from KeyError("why")
        except Frozen as error:
            rest = ExceptionGroup("inner", [OSError("x" * 100_000) for _ in range(count)])
            raise ExceptionGroup("outer", [error, rest]) from None

    group = client.submit(fail, 2).exception()
    first, inner = group.exceptions
    assert (group.message, first.code, type(first.__cause__), len(inner.exceptions)) == ("outer", 3, KeyError, 2)
    assert traceback.extract_tb(first.__traceback__)[-1].name == "fail"
    assert "left out" in str(client.submit(fail, 100).exception().exceptions[1].exceptions[-1])


@pytest.mark.parametrize(
    "kind",
    [
        CancelledError,
        asyncio.CancelledError,
        TimeoutError,
        StopIteration,
        StopAsyncIteration,
        ActorDied,
        SystemExit,
        KeyboardInterrupt,
    ],
)
def test_a_users_exception_is_not_taken_for_one_of_ours(cluster, client, kind):
    def fail(*_):
        raise kind("mine")

    async def fail_later(*_):
        fail()

    def raised(wait):
        try:
            wait()
        except BaseException as error:
            return error.__cause__ if type(error) is RuntimeError else error

    async def raised_in_loop(awaitable):
        try:
            await awaitable
        except BaseException as error:
            assert not isinstance(error, asyncio.CancelledError)
            return error.__cause__ if type(error) is RuntimeError else error

    async def await_in_each_way():
        async with Client(cluster, asynchronous=True) as other:
            future = other.submit(fail)
            ways = [future, other.gather([future]), anext(as_completed([future], with_results=True))]
            return [await raised_in_loop(way) for way in ways]

    methods = {"fail": fail, "fail_later": fail_later, "ping": lambda _: "alive"}
    actor = client.submit(type("Failing", (), methods), actor=True).result()
    errors = asyncio.run(await_in_each_way())
    for future in (client.submit(fail), client.submit(fail_later), actor.fail(), actor.fail_later()):
        errors.append(raised(future.result))
        errors.append(raised(lambda future=future: client.gather([future])))
        errors.append(raised(lambda future=future: list(as_completed([future], with_results=True))))
        assert wait(future).done == {future} and future.status == "error"
    assert {(type(error), str(error)) for error in errors} == {(kind, "mine")}
    assert actor.ping().result() == "alive"


def test_gather_raises_at_the_first_failure_and_names_where_it_began(client):
    def gather_in_task():
        inner = get_client()
        inner.gather([inner.submit(int, workers="absent"), inner.submit(int, "x", key="inner")])

    never = client.submit(int, workers="absent")
    parsed = client.submit(int, "seven", key=("parse", 7))
    for failing, note in [
        (parsed, r"The task \('parse', 7\) has failed\."),
        (client.submit(abs, parsed, key="size"), r"The task \('parse', 7\) has failed, and 'size' depends"),
        (client.submit(abs, client.submit(int, "six"), key="other"), r"The task `int` .* has failed, and 'other'"),
    ]:
        with pytest.raises(ValueError, match=note):
            client.gather({"first": never, "second": [failing]})
    assert never.status == "pending"
    with pytest.raises(ValueError, match="'inner'"):
        client.submit(gather_in_task).result()


def test_what_cannot_be_pickled_is_named(client):
    lock = threading.Lock()
    with pytest.raises(SerializationError, match=r"arguments of 'id' in the client.*_thread\.lock"):
        client.submit(id, [lock])
    with pytest.raises(SerializationError, match=r"function 'lambda'.*_thread\.lock"):
        client.submit(lambda: lock)
    with pytest.raises(SerializationError, match=r"result of '\w*lock' on worker 'worker-1'.*_thread\.lock"):
        client.submit(threading.Lock, workers="worker-1").result()


def test_a_module_that_a_worker_lacks_is_named(client, monkeypatch):
    module = types.ModuleType("only_in_the_client")
    exec("def answer(): return 42", vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    with pytest.raises(ModuleNotFoundError, match=r"'answer' on worker 'worker-0'.*only_in_the_client"):
        client.submit(module.answer, workers="worker-0").result()


def test_another_python_is_refused_naming_both(client, monkeypatch):
    ours = _submission.VERSION
    monkeypatch.setattr(_submission, "VERSION", "CPython 3.99")
    message = str(client.submit(abs, 1).exception())
    assert ours in message and "CPython 3.99" in message and "worker-" in message


def test_one_crash_among_a_thousand_fails_only_itself_and_its_dependents(client):
    def work(number):
        if number == 500:
            print("last words", "and a long line " * 200, file=sys.stderr)
            os.abort()
        return number

    futures = client.map(work, range(1000))
    dependent = client.submit(abs, futures[500])
    assert client.gather(futures, errors="skip") == [number for number in range(1000) if number != 500]
    for future in (futures[500], dependent):
        with pytest.raises(KilledWorker) as caught:
            future.result()
        for fact in ("SIGABRT", "worker-", "peak memory", "last words"):
            assert fact in str(caught.value)


def test_a_worker_serves_data_while_a_task_holds_the_gil(client, tmp_path, eventually):
    def hold_gil():
        (tmp_path / "started").touch()
        return ctypes.PyDLL(None).open(bytes(tmp_path / "pipe"), os.O_RDONLY) > 0

    os.mkfifo(tmp_path / "pipe")
    data = client.submit(np.ones, 500_000, workers="worker-0")
    wait(data)
    holder = client.submit(hold_gil, workers="worker-0")
    eventually((tmp_path / "started").exists)
    assert client.submit(np.sum, data, workers="worker-1").result() == data.result().sum() == 500_000
    assert not holder.done()
    (tmp_path / "pipe").write_bytes(b"")
    assert holder.result()


def test_cancelling_endless_native_code_frees_its_slot(client, tmp_path, eventually):
    neighbour = client.submit(np.ones, 500_000, workers="worker-0")
    wait(neighbour)
    stuck = client.submit(block_in_native_code, tmp_path / "started", workers="worker-0")
    eventually((tmp_path / "started").exists)
    stuck.cancel()
    assert client.submit(np.sum, neighbour, workers="worker-0").result() == 500_000
    assert not os.path.exists(f"/proc/{(tmp_path / 'started').read_text()}")
    with pytest.raises(CancelledError):
        stuck.result()


def test_a_time_limit_ends_native_code(client, tmp_path):
    with pytest.raises(TimeLimitExceeded, match="time limit"):
        client.submit(block_in_native_code, tmp_path / "started", time_limit="100ms").result()


def test_prints_reach_only_their_client_tagged_by_task(cluster, client, capsys, eventually):
    def chatter():
        print("to stdout", end="")
        print("to stderr", file=sys.stderr)

    out, err = [], []

    def has_printed(text):
        captured = capsys.readouterr()
        out.extend(captured.out.splitlines())
        err.extend(captured.err.splitlines())
        return any(text in line for line in out)

    with Client(cluster, set_as_default=False):
        client.submit(chatter).result()
        client.submit(print, "flood " * 500_000).result()
        eventually(lambda: has_printed("bytes of output were cut") and err)
    has_printed("")
    [line] = [line for line in out if "to stdout" in line]
    assert line.startswith("[chatter")
    assert err == [line.replace("stdout", "stderr")]
