"""A value that is, or will be, on the cluster."""

from __future__ import annotations

import builtins
import contextlib
import math
import time
import weakref
from collections.abc import Callable, Generator, Iterable
from types import TracebackType
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, cast

from callsheet import _callbacks, _failures, _serialization
from callsheet._asynchronous import Done, for_coroutine, in_thread, once_settled
from callsheet._left_out import FUTURE, refuses
from callsheet._native import Options, Remote
from callsheet._reference import Key, Reference
from callsheet._slots import lending
from callsheet._units import Duration, seconds

if TYPE_CHECKING:
    from callsheet._client.client import Client

T = TypeVar("T")

_RELEASED = Remote.cancelled()
#: How long the scheduler has to say why a wait has timed out.
_EXPLAIN_SECONDS = 0.5
#: The results whose keys were chosen, and do not follow from their calls or contents.
named: weakref.WeakSet[Remote] = weakref.WeakSet()
#: The types of the results for which that is known.
types: weakref.WeakKeyDictionary[Remote, type] = weakref.WeakKeyDictionary()


@refuses("Future", FUTURE)
class Future(Reference, Generic[T]):
    """The result of a task, or scattered data.

    Pass it to `submit` in place of its value, or get that with `result()` or `await`. The task is cancelled, and its
    result freed, once no future or other task refers to it.
    """

    __slots__ = ("__dict__", "__weakref__", "_remote", "client")

    client: Client
    _remote: Remote

    def __init__(self, key: Key, client: Client | None = None, _remote: Remote | None = None) -> None:
        """Another future for a key that the client already has a future for."""
        if _remote is None or client is None:
            from callsheet._context import get_client

            client = client or get_client()
            known = client._future_for(key)
            if known is None:
                raise KeyError(f"this client has no future with the key {key!r}")
            _remote = known._remote
        self.key = key
        self.client = client
        self._remote = _remote

    @property
    def status(self) -> str:
        """`pending`, `finished`, `error` or `cancelled`."""
        return self._remote.status()

    @property
    def type(self) -> builtins.type | None:
        """The type of its value, or `None` unless it has finished. A task looks at a large one where it is."""
        if self.status != "finished":
            return None
        if self._remote not in types and self._remote.is_inline():
            types[self._remote] = type(self._value(None))
        elif self._remote not in types:
            look = self.client._prepare(type, "type", Options())
            types[self._remote] = self.client._submit_call(look, (self,), {}, None, False, math.inf)._value(None)
        return types[self._remote]

    def done(self) -> bool:
        """Whether it has finished, failed or been cancelled."""
        return self._remote.status() != "pending"

    def cancelled(self) -> bool:
        """Whether it has been cancelled or released."""
        return self._remote.status() == "cancelled"

    def result(self, timeout: Duration | None = None) -> T:
        """Waits for the value, or raises the task's exception. After a `TimeoutError` the work goes on."""
        if self.client.asynchronous:
            return cast(T, self._result(seconds(timeout)))
        try:
            return self._value(timeout)
        except BaseException as error:
            if isinstance(error, TimeoutError):
                explain_timeout(error, (self,), timeout)
            del self
            _failures.clear_frames(error)
            raise

    def _token(self) -> Any:
        """What tells its value from any other, in the key of a call that takes it."""
        return (self.key, self._remote.id()) if self._remote in named and not self.cancelled() else self.key

    def _subject(self) -> str | None:
        """The id under which the scheduler knows what this waits for."""
        return self._remote.id()

    def _value(self, timeout: Duration | None) -> T:
        try:
            packed = self._remote.value(seconds(timeout))
        except BaseException as error:
            # Only in a graph may the caller not know which task it was.
            if self.status == "error" and self._remote in _failures.graph_keys:
                _failures.note_key(error, self)
            raise
        value: T = _serialization.unpack_for(self.client, (packed,))[0]
        return value

    def exception(self, timeout: Duration | None = None) -> BaseException | None:
        """Waits, and returns what the task raised, if anything. It raises `CancelledError` if it was cancelled."""
        if self.client.asynchronous:
            return cast(BaseException, once_settled(self, self.exception, seconds(timeout)))
        try:
            self.client._connection.wait((self._remote,), seconds(timeout))
        except TimeoutError as late:
            explain_timeout(late, (self,), timeout)
            raise
        error = self._remote.error()
        if error is not None and self.cancelled():
            raise error
        return error

    def traceback(self, timeout: Duration | None = None) -> TracebackType | None:
        """Waits, and returns the traceback of what the task raised, if anything."""
        if self.client.asynchronous:
            return cast(TracebackType, once_settled(self, self.traceback, seconds(timeout)))
        error = self.exception(timeout)
        return None if error is None else error.__traceback__

    def add_done_callback(self, fn: Callable[[Self], object]) -> None:
        """Calls `fn(future)` on a background thread, once this has finished, failed or been cancelled."""
        _callbacks.callbacks.when_done(self._remote, lambda: fn(self))

    def retry(self, asynchronous: bool | None = None) -> Any:
        """Runs the task again if it has failed. See `Client.retry`."""
        return cast(Any, self.client).retry([self], asynchronous=asynchronous)

    def cancel(
        self,
        reason: str | None = None,
        msg: str | None = None,
        asynchronous: bool | None = None,
        *,
        grace: Duration | None = None,
    ) -> Any:
        """Stops the task even if it is running, cancels those that wait for it, and frees its result.

        With a `grace`, a running task gets `KeyboardInterrupt`, and that long for its `finally` before it is killed.
        """
        self._remote.cancel(seconds(grace))
        return Done() if asynchronous or self.client.asynchronous else None

    def release(self) -> None:
        """Gives up this reference to the result, as deleting the future would."""
        self._remote = _RELEASED

    async def _settled(self) -> None:
        import asyncio

        if self.done():
            return
        loop, event = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            # The loop may have been closed meanwhile.
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(event.set)

        _callbacks.wakeups.when_done(self._remote, wake)
        with lending():
            await event.wait()

    async def _result(self, timeout: float | None = None) -> T:
        import asyncio

        began = time.monotonic()
        if not self.done():
            try:
                async with asyncio.timeout(timeout):
                    await self._settled()
            except TimeoutError as error:
                error.args = ("the wait timed out; the work goes on, and can be waited for again",)
                await in_thread(explain_timeout, error, (self,), timeout)
                raise
        try:
            return self._value(0)
        except BaseException as error:
            if self.status == "error" or not isinstance(error, TimeoutError):
                raise for_coroutine(error)  # noqa: B904
        # The value is large, and still on its worker.
        left = None if timeout is None else timeout - (time.monotonic() - began)
        return cast(T, await in_thread(self._value, left))

    def __await__(self) -> Generator[Any, None, T]:
        return self._result().__await__()

    def __dask_tokenize__(self) -> Any:
        return "callsheet.Future", self._token()

    def __copy__(self) -> Future[T]:
        return Future(self.key, self.client, self._remote)

    def __deepcopy__(self, memo: object) -> Future[T]:
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        _serialization.hold(self._remote)
        return _restore, (self.client.id, self._remote.id(), self.key)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.status}, key: {self.key}>"


def explain_timeout(error: TimeoutError, futures: Iterable[Future[Any]], timeout: Duration | None) -> None:
    """Adds what the first unfinished future is waiting for. A timeout of zero is a poll, and asks nothing."""
    future = next((future for future in futures if not future.done()), None)
    if future is None or not seconds(timeout):
        return
    from callsheet.errors import CancelledError

    with contextlib.suppress(CancelledError, ConnectionError, LookupError, TimeoutError):
        if (subject := future._subject()) is not None:
            error.args = ("\n".join([str(error), *future.client._connection.explain(subject, _EXPLAIN_SECONDS)]),)


def _restore(origin: str, task: str, key: Key) -> Future[Any]:
    client = _serialization.owner(origin)
    known = client._live.get(key)
    if isinstance(known, Remote) and known.status() != "cancelled" and known.id() == task:
        return Future(key, client, known)
    remote = client._connection.future_of(task)
    if client._live.setdefault(key, remote) is not remote:
        client._replaced[remote] = key
    named.add(remote)
    return Future(key, client, remote)
