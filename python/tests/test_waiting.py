"""Futures, and the ways to wait for them."""

import asyncio
import os
import queue
import re
import signal
import time
from functools import partial

import dask
import numpy as np
import pytest

from callsheet import CancelledError, as_completed, futures_of, progress, wait


@pytest.fixture
def gated(client, tmp_path):
    """A task, and the function that lets it finish."""

    def await_gate():
        while not (tmp_path / "gate").exists():
            time.sleep(0.002)
        return "through"

    return client.submit(await_gate), (tmp_path / "gate").touch


def test_a_wait_that_times_out_leaves_the_task_running(gated):
    future, open_gate = gated
    for waiting in (future.result, future.exception, lambda timeout: wait(future, timeout)):
        with pytest.raises(TimeoutError):
            waiting("10ms")
    with pytest.raises(TimeoutError):
        next(as_completed([future], timeout=0.01))
    assert (future.status, future.done()) == ("pending", False)
    open_gate()
    assert (future.result(), future.status, future.exception(), future.traceback()) == (
        "through",
        "finished",
        None,
        None,
    )


def test_a_timeout_says_why_the_work_cannot_start(client, eventually):
    stuck = client.submit(int, resources={"TPU": 1})
    dependent = client.submit(abs, stuck)
    actor = client.submit(list, actor=True, resources={"TPU": 1})

    def says(waiting, pattern):
        with pytest.raises(TimeoutError) as raised:
            waiting(0.01)
        return re.fullmatch(f"the wait timed out.*\n{pattern}.*TPU.*", str(raised.value))

    for waiting in (stuck.result, stuck.exception, partial(wait, [stuck]), lambda t: asyncio.run(stuck._result(t))):
        eventually(partial(says, waiting, ".*cannot start: "))
    eventually(partial(says, dependent.result, ".*is waiting for 1 of its 1 inputs\n.*cannot start: "))
    eventually(partial(says, actor.result, "actor `list` is waiting: "))


def test_wait_for_the_first_or_for_all_whether_they_fail_or_not(client, gated):
    future, open_gate = gated
    failed = client.submit(divmod, 1, 0)
    assert wait([future, failed], return_when="FIRST_COMPLETED") == ({failed}, {future})
    open_gate()
    assert wait([failed, future]) == ({failed, future}, set())
    assert futures_of({"a": [future, (failed, future)], "b": 1}) == [future, failed]
    assert client.gather([failed, future, {"a": failed}], errors="skip") == ["through", {"a": None}]


def test_as_completed_goes_by_finishing_order_and_takes_more(client, gated):
    future, open_gate = gated
    quick = client.submit(abs, -1)
    completed = as_completed([future, quick], with_results=True, raise_errors=False)
    assert next(completed) == (quick, 1)
    assert (completed.count(), completed.has_ready(), completed.next_batch(block=False)) == (1, False, [])
    completed.add(client.submit(divmod, 1, 0))
    assert next(completed)[1][0] is ZeroDivisionError
    open_gate()
    assert list(completed.batches()) == [[(future, "through")]]
    assert completed.is_empty()


def test_callbacks_hear_of_every_ending_even_after_one_has_raised(client, gated):
    future, _ = gated
    heard = queue.Queue()
    future.add_done_callback(lambda _: 1 / 0)
    for watched in (future, client.submit(abs, 1), client.submit(divmod, 1, 0)):
        watched.add_done_callback(lambda done: heard.put(done.status))
    future.cancel()
    assert {heard.get(), heard.get(), heard.get()} == {"cancelled", "finished", "error"}


def test_cancelling_reaches_dependents_and_frees_the_key(client, gated):
    future, _ = gated
    earlier = client.submit(len, future)
    client.cancel([future])
    assert future.cancelled()
    for waiting in (future.result, future.exception, earlier.result, client.submit(str, future).result):
        with pytest.raises(CancelledError):
            waiting()
    with pytest.raises(CancelledError):
        wait([future])
    assert client.submit(abs, -2, key=future.key).result() == 2


@pytest.mark.parametrize(
    "waiting",
    [
        lambda client, work: client.submit(work).result(),
        lambda client, work: client.gather(client.map(work, [1])),
        lambda client, work: wait(client.submit(work)),
        lambda client, work: progress(client.submit(work)),
        lambda client, work: next(as_completed([client.submit(work)])),
        lambda client, work: dask.delayed(work)().compute(),
        lambda client, work: client.compute([dask.delayed(work)()], sync=True),
    ],
)
def test_ctrl_c_stops_work_that_only_the_wait_had_though_its_traceback_is_kept(client, tmp_path, eventually, waiting):
    def work(*_):
        (tmp_path / "pid").write_text(str(os.getpid()))
        while True:
            os.kill(caller, signal.SIGUSR1)
            time.sleep(0.01)

    def interrupt_the_wait(_, frame):
        if frame.f_code.co_name in ("_value", "_results", "wait", "advance", "__next__"):
            signal.signal(signal.SIGUSR1, signal.SIG_IGN)
            raise KeyboardInterrupt

    caller = os.getpid()
    signal.signal(signal.SIGUSR1, interrupt_the_wait)
    with pytest.raises(KeyboardInterrupt) as kept:
        waiting(client, work)
    eventually(lambda: not os.path.exists(f"/proc/{(tmp_path / 'pid').read_text()}"))
    signal.signal(signal.SIGUSR1, signal.SIG_DFL)
    assert kept.tb is not None


def test_futures_can_be_awaited(client, gated):
    future, open_gate = gated

    async def main():
        slow = asyncio.ensure_future(future)
        assert (await client.submit(np.ones, 500_000)).sum() == 500_000
        actor = await client.submit(list, [4], actor=True)
        assert await actor.pop() == 4
        with pytest.raises(ZeroDivisionError):
            await client.submit(divmod, 1, 0)
        open_gate()
        results = [result async for _, result in as_completed(client.map(abs, [1, 2]), with_results=True)]
        return await slow, sorted(results)

    assert asyncio.run(main()) == ("through", [1, 2])
