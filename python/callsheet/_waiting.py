"""Functions over many futures."""

from __future__ import annotations

import collections
import contextlib
import itertools
import queue
import threading
import time
from collections.abc import Iterable, Iterator, ValuesView
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

from callsheet import _callbacks, _context
from callsheet._actor import Actor, ActorStart
from callsheet._asynchronous import contained, in_thread
from callsheet._dask.mixin import futures_of_collection
from callsheet._failures import releases_on_error
from callsheet._future import Future, explain_timeout
from callsheet._native import Remote, Watcher
from callsheet._slots import lending
from callsheet._units import Duration, seconds
from callsheet.errors import CancelledError

if TYPE_CHECKING:
    import asyncio

    from callsheet._client.client import Client

ALL_COMPLETED = "ALL_COMPLETED"
FIRST_COMPLETED = "FIRST_COMPLETED"


class DoneAndNotDoneFutures(NamedTuple):
    """What `wait` returns."""

    done: set[Future[Any]]
    not_done: set[Future[Any]]


def futures_of(o: Any, client: Client | None = None) -> list[Future[Any]]:
    """The futures in a Dask collection, or in lists, tuples, sets and dicts of futures and collections.

    Given a client, it raises `CancelledError` if any of them has been cancelled.
    """
    found: dict[Future[Any], None] = {}
    _search((o,), found, {})
    if client is not None:
        _refuse_cancelled(found)
    return list(found)


def _search(items: Iterable[Any], found: dict[Future[Any], None], seen: dict[int, Any]) -> None:
    for item in items:
        if isinstance(item, Future):
            found[item] = None
        elif isinstance(item, Actor):
            found[ActorStart(item)] = None
        elif id(item) in seen:
            continue
        elif isinstance(item, list | tuple | set | frozenset | dict | Iterator | ValuesView):
            seen[id(item)] = item
            _search(item.values() if isinstance(item, dict) else item, found, seen)
        elif hasattr(type(item), "__dask_graph__"):
            _search(futures_of_collection(item), found, seen)


def _refuse_cancelled(futures: Iterable[Future[Any]]) -> None:
    cancelled = [future.key for future in futures if future.cancelled()]
    if cancelled:
        raise CancelledError(f"{len(cancelled)} of the futures were cancelled, the first being {cancelled[0]!r}")


@releases_on_error
def wait(fs: Any, timeout: Duration | None = None, return_when: str = ALL_COMPLETED) -> DoneAndNotDoneFutures:
    """Waits until all of the futures, or the first, have finished or failed. It also takes Dask collections.

    It raises `TimeoutError` when the time is up, and `CancelledError` if one of them was cancelled.
    """
    if return_when not in (ALL_COMPLETED, FIRST_COMPLETED):
        raise NotImplementedError("return_when must be 'ALL_COMPLETED' or 'FIRST_COMPLETED'")
    futures = futures_of(fs)
    client = futures[0].client if futures else _context.default()
    if client is not None and client.asynchronous:
        return cast(DoneAndNotDoneFutures, in_thread(wait, futures, timeout, return_when))
    try:
        if futures and return_when == ALL_COMPLETED:
            futures[0].client._connection.wait([future._remote for future in futures], seconds(timeout))
        elif futures and not any(future.done() for future in futures):
            watcher = Watcher()
            for future in futures:
                watcher.add(future._remote, id(future))
            watcher.take(futures[0].client._connection, seconds(timeout))
    except TimeoutError as error:
        explain_timeout(error, futures, timeout)
        raise
    done = set(futures) if return_when == ALL_COMPLETED else {future for future in futures if future.done()}
    _refuse_cancelled(done)
    return DoneAndNotDoneFutures(done, set(futures) - done)


def fire_and_forget(obj: Any) -> None:
    """Lets the tasks of these futures run to their end, even after the futures and their client have gone."""
    for future in futures_of(obj):
        future._remote.detach()


class as_completed:
    """Yields futures in the order in which they finish. More can be added meanwhile, from any thread.

    With `with_results` it yields `(future, result)`. A failed task then raises its exception; without `raise_errors`
    its result is `(type, exception, traceback)`. The result of a cancelled one is its `CancelledError`. `timeout`
    limits the whole iteration.
    """

    def __init__(
        self,
        futures: Iterable[Future[Any]] | None = None,
        loop: object = None,
        with_results: bool = False,
        raise_errors: bool = True,
        *,
        timeout: Duration | None = None,
    ) -> None:
        self.with_results = with_results
        self.raise_errors = raise_errors
        limit = seconds(timeout)
        self._deadline = None if limit is None else time.monotonic() + limit
        self._watcher = Watcher()
        self._tokens = itertools.count()
        self._watched: dict[int, Future[Any]] = {}
        #: How often each has been added, until it finishes. As in Dask, a holder of `lock` may clear this and `queue`.
        self.futures: collections.Counter[Future[Any]] = collections.Counter()
        #: Those that have finished, and are yet to be yielded.
        self.queue: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        self.lock = threading.Lock()
        self._taking = threading.Lock()
        self._news: tuple[asyncio.AbstractEventLoop, asyncio.Event] | None = None
        self.update(futures or ())

    def update(self, futures: Iterable[Future[Any]]) -> None:
        """Adds futures."""
        for future in futures:
            if not isinstance(future, Future):
                raise TypeError(f"Input must be a future, got {future!r}")
            with self.lock:
                token = next(self._tokens)
                self._watched[token] = future
                self.futures[future] += 1
                self._watcher.add(future._remote, token)
                if self._news is not None:
                    _callbacks.wakeups.when_done(future._remote, self._wake)

    def add(self, future: Future[Any]) -> None:
        """Adds one future."""
        self.update((future,))

    def count(self) -> int:
        """The number of futures that have yet to be yielded."""
        with self.lock:
            return self.futures.total() + self.queue.qsize()

    def is_empty(self) -> bool:
        """Whether no future is left to yield."""
        with self.lock:
            return not self.futures and self.queue.empty()

    def has_ready(self) -> bool:
        """Whether the next future can be had without waiting."""
        if self._taking.acquire(blocking=False):
            try:
                self._collect(self._watcher.take_ready())
            finally:
                self._taking.release()
        return not self.queue.empty()

    def clear(self) -> None:
        """Forgets all futures."""
        with self.lock:
            self._watched.clear()
            self.futures.clear()
            self.queue = queue.SimpleQueue()
            # A thread that is waiting must notice.
            self._watcher.add(Remote.cancelled(), -1)
            self._watcher = Watcher()

    def next_batch(self, block: bool = True) -> list[Any]:
        """All that have finished. With `block` it waits for at least one."""
        self.has_ready()
        batch = [next(self)] if block else []
        while not self.queue.empty():
            batch.append(self._present(self.queue.get_nowait()))
        return batch

    def batches(self) -> Iterator[list[Any]]:
        """Yields lists of all that have finished since the last list."""
        while True:
            try:
                yield self.next_batch()
            except StopIteration:
                return

    def __iter__(self) -> Self:
        return self

    @releases_on_error
    def __next__(self) -> Any:
        with self._taking:
            while self.queue.empty():
                with self.lock:
                    if not self.futures:
                        raise StopIteration
                    watcher, client = self._watcher, next(reversed(self.futures)).client
                self._collect(watcher.take(client._connection, self._time_left()))
            future = self.queue.get_nowait()
        return self._present(future)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        import asyncio

        with self.lock:
            if self._news is None:
                self._news = asyncio.get_running_loop(), asyncio.Event()
                for future in self.futures:
                    _callbacks.wakeups.when_done(future._remote, self._wake)
        while not self.has_ready():
            if self.is_empty():
                raise StopAsyncIteration
            with lending():
                await asyncio.wait_for(self._news[1].wait(), self._time_left())
            self._news[1].clear()
        future = self.queue.get_nowait()
        return await in_thread(self._present, future) if self.with_results else future

    def _wake(self) -> None:
        if self._news is not None:
            # The loop may have been closed meanwhile.
            with contextlib.suppress(RuntimeError):
                self._news[0].call_soon_threadsafe(self._news[1].set)

    def _time_left(self) -> float | None:
        return None if self._deadline is None else self._deadline - time.monotonic()

    def _collect(self, tokens: list[int]) -> None:
        with self.lock:
            for future in (self._watched.pop(token) for token in tokens if token in self._watched):
                if future in self.futures:
                    self.futures[future] -= 1
                    if not self.futures[future]:
                        del self.futures[future]
                    self.queue.put(future)

    def _present(self, future: Future[Any]) -> Any:
        if not self.with_results:
            return future
        error = future._remote.error()
        if error is None:
            return future, future._value(self._time_left())
        if future.cancelled():
            return future, error
        if self.raise_errors:
            raise contained(error, (StopIteration, StopAsyncIteration))
        return future, (type(error), error, error.__traceback__)

    def __repr__(self) -> str:
        return f"<as_completed: waiting={self.futures.total()} done={self.queue.qsize()}>"
