"""Lets the blocking methods of a client with `asynchronous=True` be awaited."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


def in_event_loop() -> bool:
    asyncio = sys.modules.get("asyncio")
    return asyncio is not None and asyncio._get_running_loop() is not None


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

    threading.Thread(target=call, name="callsheet-awaited", daemon=True).start()
    value, error = await asyncio.wrap_future(outcome)
    if error is not None:
        raise for_coroutine(error)
    return value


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
    """For an asynchronous client, the method gives a coroutine. Its own calls block, since they are off the loop."""

    @functools.wraps(method)
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return in_thread(method, self, *args, **kwargs) if self.asynchronous else method(self, *args, **kwargs)

    return cast(F, call)


def immediate(method: F) -> F:
    """For a method that is quick and must happen even if nobody awaits it."""

    @functools.wraps(method)
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        value = method(self, *args, **kwargs)
        return Done(value) if self.asynchronous else value

    return cast(F, call)


async def once_settled(future: Any, method: Callable[[], Any], timeout: float | None) -> Any:
    """Calls a blocking method of a future, without keeping a thread while the task runs."""
    import asyncio

    await asyncio.wait_for(future._settled(), None if future.done() else timeout)
    return await in_thread(method)


class AsynchronousMixin:
    """`await` and `async with` for a client or a cluster, which is ready as soon as it has been made."""

    _is_asynchronous = False

    @property
    def asynchronous(self) -> bool:
        """Whether calls must be awaited: it was made with `asynchronous=True`, and this thread runs an event loop."""
        return self._is_asynchronous and in_event_loop()

    def __await__(self) -> Generator[Any, None, Any]:
        return Done(self).__await__()

    async def __aenter__(self) -> Any:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await in_thread(cast(Any, self).close)
