"""An actor, inside its executor."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from callsheet._serialization import pack, unpack, unreadable
from callsheet._structures import with_values
from callsheet.actor import DESCRIBE, Interface

if TYPE_CHECKING:
    from callsheet._native import PendingCall, _Incoming, _Outgoing


class Host:
    """Runs an actor's calls, which start in the order in which they arrive."""

    def __init__(self, name: str, argument: _Incoming, time_limit: float | None, flush: Callable[[], None]) -> None:
        self._name = name
        self._flush = flush
        try:
            interface, constructor, args, kwargs = unpack(argument)
        except Exception as error:
            raise unreadable(f"the actor {name!r}", error) from error
        args, kwargs = with_values((args, kwargs))
        self._loop = _Loop(time_limit) if interface is not None and interface.coroutines else None
        construct = functools.partial(constructor, *args, **kwargs)
        try:
            self._instance = construct() if self._loop is None else self._loop.run(construct)
        finally:
            flush()
        self._interface: Interface = interface or Interface.of(type(self._instance))
        if self._loop is None and self._interface.coroutines:
            self._loop = _Loop(time_limit)

    def serve(self, name: str, argument: _Incoming) -> _Outgoing | Callable[[PendingCall], None]:
        """The reply, or for an `async def` method what starts it."""
        try:
            call = unpack(argument)
        except Exception as error:
            raise unreadable(f"the arguments of {self._name}.{name}", error) from error
        if self._loop is None:
            return self._reply(name, call)
        if call is not None and name in self._interface.coroutines:
            return functools.partial(self._loop.start, functools.partial(self._await_reply, name, *call))
        reply: _Outgoing = self._loop.run(functools.partial(self._reply, name, call))
        return reply

    def end(self, reason: str) -> None:
        if self._loop is not None:
            self._loop.abandon(reason)
        # The process exits without collecting garbage, and `__del__` may have files to close.
        del self._instance
        self._flush()

    def _reply(self, name: str, call: tuple[Any, Any] | None) -> _Outgoing:
        try:
            if call is not None:
                value = getattr(self._instance, name)(*call[0], **call[1])
            else:
                value = self._interface if name == DESCRIBE else getattr(self._instance, name)
            if inspect.iscoroutine(value):
                value.close()
                raise TypeError(f"{self._name}.{name} returned a coroutine; declare it with `async def`")
            reply = pack(value, f"the result of {self._name}.{name}")
            return reply if self._loop is None else _detached(reply)
        finally:
            self._flush()

    async def _await_reply(self, name: str, args: Any, kwargs: Any) -> _Outgoing:
        try:
            return pack(await getattr(self._instance, name)(*args, **kwargs), f"the result of {self._name}.{name}")
        finally:
            self._flush()


def _detached(reply: _Outgoing) -> _Outgoing:
    """A copy that a coroutine cannot change before it is sent."""
    return reply if isinstance(reply, bytes) else (reply[0], [bytes(buffer) for buffer in reply[1]], reply[2])


class _Loop:
    """The thread of an actor with `async def` methods. Its plain methods run here too, so that none needs a lock."""

    def __init__(self, time_limit: float | None) -> None:
        import asyncio

        self._asyncio = asyncio
        self._time_limit = time_limit
        self._loop = asyncio.new_event_loop()
        self._running: dict[PendingCall, object] = {}
        threading.Thread(target=self._loop.run_forever, name="callsheet-actor", daemon=True).start()

    def run(self, function: Callable[[], Any]) -> Any:
        async def outcome() -> tuple[Any, BaseException | None]:
            try:
                return function(), None
            # Even `SystemExit` belongs to the caller, and must not stop the loop.
            except BaseException as error:
                return None, error

        value, error = self._asyncio.run_coroutine_threadsafe(outcome(), self._loop).result()
        if error is not None:
            raise error
        return value

    def start(self, method: Callable[[], Awaitable[_Outgoing]], call: PendingCall) -> None:
        async def answer() -> None:
            # The loop keeps only weak references to its tasks.
            self._running[call] = self._asyncio.current_task()
            limit = self._asyncio.timeout(self._time_limit)
            try:
                async with limit:
                    call.answer(await method())
            except BaseException as error:
                late = TimeoutError(f"the call ran past its time limit of {self._time_limit} s")
                call.fail(late if limit.expired() else error)
            finally:
                del self._running[call]

        self._asyncio.run_coroutine_threadsafe(answer(), self._loop)

    def abandon(self, reason: str) -> None:
        from callsheet.errors import ActorDied

        for call in list(self._running):
            call.fail(ActorDied(reason))
