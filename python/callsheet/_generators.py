"""Tasks whose results are read while they run."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterable, Callable, Iterable
from types import AsyncGeneratorType, GeneratorType
from typing import TYPE_CHECKING, Any, Generic, NoReturn, Self, TypeVar

from callsheet._asynchronous import contained, for_coroutine
from callsheet._functions import name_of
from callsheet._future import Future, explain_timeout
from callsheet._native import Stream, Yielder
from callsheet._serialization import pack, with_handles
from callsheet._units import Duration, seconds

if TYPE_CHECKING:
    from callsheet._native import _Outgoing

T = TypeVar("T")


class FutureStream(Generic[T]):
    """A generator's items in order, each as a future that is done. Read it with `for` or `async for`.

    If the generator raises, so does the loop, after the items before that. The generator is stopped when this is closed
    or deleted, and the futures that have been taken stay good.
    """

    def __init__(self, generator: Future[None], prefetch: int | None) -> None:
        self._client, self._key = generator.client, generator.key
        self._has_handles = generator._remote in with_handles
        self._stream = Stream(self._client._connection, generator._remote, prefetch)

    def next(self, timeout: Duration | None = None) -> Future[T]:
        """Like `next(stream)`. After a `TimeoutError` the stream goes on; the generator's own is a `RuntimeError`."""
        while (upcoming := self._upcoming()) is not None:
            try:
                self._client._connection.wait((upcoming._remote,), seconds(timeout))
            except TimeoutError as late:
                explain_timeout(late, (upcoming,), timeout)
                raise
            try:
                item = self._take()
            except (StopIteration, TimeoutError) as error:
                raise contained(error, (StopIteration,) if timeout is None else (Exception,))  # noqa: B904
            if item is not None:
                return item
        raise StopIteration

    def close(self) -> None:
        """Ends the stream, and stops the generator."""
        self._stream.close()

    def _upcoming(self) -> Future[T] | None:
        remote = self._stream.upcoming()
        return None if remote is None else Future(self._key, self._client, remote)

    def _take(self) -> Future[T] | None:
        """`None` at the end, or if another thread has been quicker."""
        remote = self._stream.take()
        if remote is None:
            return None
        key = self._client._unique_key(f"{self._key}".rpartition("-")[0])
        self._client._live[key] = remote
        if self._has_handles:
            with_handles.add(remote)
        return Future(key, self._client, remote)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Future[T]:
        return self.next()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Future[T]:
        while (upcoming := self._upcoming()) is not None:
            await upcoming._settled()
            try:
                item = self._take()
            except BaseException as error:
                raise for_coroutine(contained(error, (StopAsyncIteration,)))  # noqa: B904
            if item is not None:
                return item
        raise StopAsyncIteration

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a stream has one reader, and cannot be sent; pass on its futures")


def generate(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """The task that yields the items of `function(*args, **kwargs)`."""
    items, yielder, name = function(*args, **kwargs), Yielder(), name_of(function)

    def packed(item: Any) -> _Outgoing:
        return pack(item, f"an item of {name!r}")

    async def send_all() -> None:
        async with contextlib.aclosing(items) if type(items) is AsyncGeneratorType else contextlib.nullcontext():
            async for item in items:
                yielder.send(packed(item))

    if isinstance(items, AsyncIterable):
        import asyncio

        asyncio.run(send_all())
    elif isinstance(items, Iterable):
        with contextlib.closing(items) if type(items) is GeneratorType else contextlib.nullcontext():
            for item in items:
                yielder.send(packed(item))
    else:
        raise TypeError(f"{name!r} has returned one {type(items).__name__}; to be streamed, it must yield its items")
    yielder.finish()
