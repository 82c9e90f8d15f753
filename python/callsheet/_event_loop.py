"""An event loop that other threads give work to."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import inspect
import queue
import threading
import weakref
from collections.abc import Callable
from typing import Any

from callsheet import _fork
from callsheet._asynchronous import running_loop
from callsheet._slots import lending

#: A lent slot starts another executor, which takes far longer than a call of the scheduler.
_LENDING_SECONDS = 0.1


class EventLoop:
    def __init__(self, loop: asyncio.AbstractEventLoop, stopping: asyncio.Event | None = None) -> None:
        self.asyncio = loop
        self._stopping = stopping
        self._tornado: Any = None

    @classmethod
    def start(cls, owner: object) -> EventLoop:
        """It runs on a thread of its own, until it is stopped or its owner is collected."""
        started: queue.SimpleQueue[EventLoop] = queue.SimpleQueue()

        async def serve() -> None:
            started.put(cls(asyncio.get_running_loop(), stopping := asyncio.Event()))
            await stopping.wait()

        threading.Thread(target=asyncio.run, args=(serve(),), name="callsheet-loop", daemon=True).start()
        loop = started.get()
        weakref.finalize(owner, loop.stop).atexit = False
        return loop

    def stop(self) -> None:
        """Cancels what runs on it, unless it is somebody else's."""
        if self._stopping is not None and not _fork.is_child:
            with contextlib.suppress(RuntimeError):
                self.asyncio.call_soon_threadsafe(self._stopping.set)

    def tornado(self) -> Any:
        from tornado.ioloop import IOLoop

        if self._tornado is None:
            self._tornado = IOLoop.current() if running_loop() is self.asyncio else self.call(IOLoop.current)
        return self._tornado

    def call(self, function: Callable[[], Any], timeout: float | None = None) -> Any:
        """Calls it on the loop, awaits what it returns, and waits for that. A long wait lends out a task's slot."""
        _fork.check()
        if running_loop() is self.asyncio:
            raise RuntimeError("`sync` cannot block the event loop that it waits for; await the coroutine")
        if self.asyncio.is_closed():
            raise RuntimeError("the event loop has ended with its client or cluster; start a new one")
        running = self.spawn(function, timeout)
        try:
            if concurrent.futures.wait([running], _LENDING_SECONDS).not_done:
                with lending():
                    running.result()
            value, error = running.result()
        finally:
            running.cancel()
        if error is not None:
            raise error
        return value

    def spawn(
        self, function: Callable[[], Any], timeout: float | None = None
    ) -> concurrent.futures.Future[tuple[Any, BaseException | None]]:
        """The exception comes as a value, since even `SystemExit` must not stop the loop."""

        async def outcome() -> tuple[Any, BaseException | None]:
            try:
                async with asyncio.timeout(timeout):
                    value = function()
                    return await value if inspect.isawaitable(value) else value, None
            except BaseException as error:
                return None, error

        return asyncio.run_coroutine_threadsafe(outcome(), self.asyncio)
