"""Lets the blocking methods of a client or a cluster be awaited, and gives each an event loop."""

from __future__ import annotations

import contextvars
import functools
import sys
import threading
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, TypeVar, cast

from callsheet._units import Duration, seconds

if TYPE_CHECKING:
    from callsheet._event_loop import EventLoop

F = TypeVar("F", bound=Callable[..., Any])


_starting_loop = threading.Lock()


def running_loop() -> Any:
    asyncio = sys.modules.get("asyncio")
    return asyncio and asyncio._get_running_loop()


class Done:
    """The outcome of something that has already happened, which may be awaited or dropped."""

    def __init__(self, value: Any = None) -> None:
        self._value = value

    def __await__(self) -> Generator[Any, None, Any]:
        yield from ()
        return self._value


async def in_thread(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Like `asyncio.to_thread`, but a call that was abandoned delays neither other calls nor the loop's end."""
    import asyncio
    from concurrent.futures import Future

    # An exception goes as a value, since `wrap_future` takes some types for its own.
    outcome: Future[tuple[Any, BaseException | None]] = Future()

    def call() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result((function(*args, **kwargs), None))
            except BaseException as error:
                outcome.set_result((None, error))

    threading.Thread(target=contextvars.copy_context().run, args=(call,), name="callsheet-awaited", daemon=True).start()
    value, error = await asyncio.wrap_future(outcome)
    if error is not None:
        raise for_coroutine(error)
    return value


class Blocking:
    """A coroutine function that only runs a blocking one, which `sync` can therefore call in its place."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return in_thread(self.function, *args, **kwargs)


def for_coroutine(error: BaseException) -> BaseException:
    """What a coroutine raises for a task's exception."""
    import asyncio

    return contained(error, (asyncio.CancelledError, StopIteration))


def contained(error: BaseException, signals: tuple[type[BaseException], ...]) -> BaseException:
    """Wraps a task's exception if it would end the caller's loop or coroutine without a word, as generators do."""
    if not isinstance(error, signals):
        return error
    wrapper = RuntimeError(f"a task raised {type(error).__name__}")
    wrapper.__cause__ = error
    return wrapper


def awaitable(method: F) -> F:
    """For an asynchronous client, the method gives a coroutine. Its own calls block, since they are off the loop.

    The keyword `asynchronous` decides that for one call.
    """

    @functools.wraps(method)
    def call(self: Any, /, *args: Any, asynchronous: bool | None = None, **kwargs: Any) -> Any:
        if self.asynchronous if asynchronous is None else asynchronous:
            return in_thread(method, self, *args, **kwargs)
        if running_loop() is None or not self.asynchronous:
            return method(self, *args, **kwargs)
        return _off_loop(method, self, *args, **kwargs)

    return cast(F, call)


def _off_loop(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """For a call that blocks on a loop's thread, where the methods that it calls would give coroutines."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(contextvars.copy_context().run, function, *args, **kwargs).result()


def immediate(method: F) -> F:
    """For a method that is quick and must happen even if nobody awaits it."""

    @functools.wraps(method)
    def call(self: Any, /, *args: Any, asynchronous: bool | None = None, **kwargs: Any) -> Any:
        is_awaited = self.asynchronous if asynchronous is None else asynchronous
        value = method(self, *args, **kwargs)
        return Done(value) if is_awaited else value

    return cast(F, call)


async def once_settled(future: Any, method: Callable[[], Any], timeout: float | None) -> Any:
    """Calls a blocking method of a future, without keeping a thread while the task runs."""
    import asyncio

    await asyncio.wait_for(future._settled(), None if future.done() else timeout)
    return await in_thread(method)


class AsynchronousMixin:
    """`await`, `async with` and an event loop for a client or a cluster, which is ready as soon as it has been made."""

    _is_asynchronous = False
    _event_loop: EventLoop | None = None

    def _choose_loop(self, asynchronous: bool, loop: Any = None) -> None:
        """Unless it is given one that is running, it starts its own when that is first needed."""
        self._is_asynchronous = asynchronous
        given = getattr(loop, "asyncio_loop", loop) or (running_loop() if asynchronous else None)
        if given is not None and given.is_running():
            from callsheet._event_loop import EventLoop

            self._event_loop = EventLoop(given)

    def _loop(self) -> EventLoop:
        from callsheet._event_loop import EventLoop

        with _starting_loop:
            self._event_loop = self._event_loop or EventLoop.start(self)
        return self._event_loop

    def _stop_loop(self) -> None:
        if self._event_loop is not None:
            self._event_loop.stop()

    @property
    def asynchronous(self) -> bool:
        """Whether calls must be awaited: on its `loop`, and with `asynchronous=True` on any event loop."""
        if self._event_loop is None and not self._is_asynchronous:
            return False
        running = running_loop()
        return running is not None and (self._is_asynchronous or running is self._loop().asyncio)

    @property
    def loop(self) -> Any:
        """Its event loop, as Tornado's `IOLoop`. It has a thread of its own, unless this was made on a running one."""
        return self._loop().tornado()

    io_loop = loop

    def sync(
        self,
        func: Callable[..., Any],
        /,
        *args: Any,
        asynchronous: bool | None = None,
        callback_timeout: Duration | None = None,
        **kwargs: Any,
    ) -> Any:
        """Runs a coroutine function on `loop`, and returns its result. If calls are awaited, it gives a coroutine."""
        limit = seconds(callback_timeout)
        if self.asynchronous if asynchronous is None else asynchronous:
            import asyncio

            awaited = func(*args, **kwargs)
            return awaited if limit is None else asyncio.wait_for(awaited, limit)
        if limit is None and isinstance(func, Blocking):
            return func.function(*args, **kwargs)
        return self._loop().call(functools.partial(func, *args, **kwargs), limit)

    def __await__(self) -> Generator[Any, None, Any]:
        return Done(self).__await__()

    async def __aenter__(self) -> Any:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await in_thread(cast(Any, self).close)
