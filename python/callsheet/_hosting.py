"""An actor, inside its executor."""

from __future__ import annotations

import functools
import inspect
import selectors
import threading
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from callsheet._actor import DESCRIBE, Interface
from callsheet._native import note_loop_running
from callsheet._options import has_parameter
from callsheet._replay import Generators, Recipe, is_same
from callsheet._serialization import Pickled, dump_for_keeping, pack, unpack, unpack_with, unreadable
from callsheet._structures import with_values
from callsheet.errors import ActorDied, TimeLimitExceeded

if TYPE_CHECKING:
    from callsheet._native import PendingCall, _Incoming, _Outgoing

#: How long past its time limit a call has to end by itself.
_WATCH_SECONDS = 0.5


class Host:
    """Runs an actor's calls, which start in the order in which they arrive."""

    def __init__(
        self, name: str, argument: _Incoming, time_limit: float | None, flush: Callable[[], None], is_saved: bool
    ) -> None:
        """`argument` is what `save` gave, or else the constructor with its arguments."""
        self._name = name
        self._flush = flush
        self._loop: _Loop | None = None
        self._generators = Generators()
        try:
            loaded = unpack(argument)
        except Exception as error:
            raise unreadable(f"the actor {name!r}", error) from error
        # Taken now, since the actor may change its arguments.
        is_recipe = isinstance(loaded, Recipe)
        self._recipe = _detached(dump_for_keeping(loaded, f"the actor {name!r}")) if is_recipe else None
        if is_saved and not is_recipe:
            interface, self._instance = None, self._generators.restore(loaded)
        else:
            interface, self._instance = self._construct(time_limit, *loaded)
        self.interface: Interface = interface or Interface.of(type(self._instance))
        if self._loop is None and self.interface.coroutines:
            self._loop = _Loop(time_limit)
        self.changers = [name for name in self.interface.methods if name not in self.interface.read_only]

    def _construct(
        self, time_limit: float | None, interface: Interface | None, constructor: Any, args: Any, kwargs: Any
    ) -> tuple[Interface | None, Any]:
        args, kwargs = with_values((args, kwargs))
        self._loop = _Loop(time_limit) if interface is not None and interface.coroutines else None
        construct = functools.partial(constructor, *args, **kwargs)
        try:
            return interface, construct() if self._loop is None else self._loop.run(construct)
        finally:
            self._flush()

    def save(self) -> _Outgoing | None:
        """Its state, or `None` while an `async def` call is under way."""
        if self._recipe is not None:
            return self._recipe
        loop = self._loop

        def dump() -> Pickled:
            return dump_for_keeping(self._generators.save(self._instance), f"the state of the actor {self._name!r}")

        if loop is None:
            return dump()
        state: _Outgoing | None = loop.run(lambda: None if loop.is_busy() else _detached(dump()))
        return state

    def serve(self, name: str, arguments: list[_Incoming]) -> _Outgoing | Callable[[PendingCall], None]:
        """The reply, or for an `async def` method what starts it. Futures' values follow the arguments' pickle."""
        try:
            call = unpack(arguments[0]) if len(arguments) == 1 else unpack_with(arguments[0], arguments[1:])
        except Exception as error:
            raise unreadable(f"the arguments of {self._name}.{name}", error) from error
        # Dask's option means nothing here, but a method may have a parameter of that name.
        if (
            call
            and "separate_thread" in call[1]
            and not has_parameter(getattr(self._instance, name), "separate_thread")
        ):
            del call[1]["separate_thread"]
        if self._loop is None:
            return self._reply(name, call)
        if call is not None and name in self.interface.coroutines:
            return functools.partial(self._loop.start, functools.partial(self._await_reply, name, *call))
        reply: _Outgoing = self._loop.run(functools.partial(self._reply, name, call))
        return reply

    def starts_afresh(self) -> bool:
        return self._recipe is not None

    def is_same_reply(self, first: _Incoming, again: _Incoming) -> bool:
        return is_same(unpack(first), unpack(again))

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
                value = self.interface if name == DESCRIBE else getattr(self._instance, name)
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
    return (reply[0], [bytes(buffer) for buffer in reply[1]], reply[2]) if isinstance(reply, tuple) else reply


class _MeteredSelector(selectors.DefaultSelector):
    """An actor with a loop is busy whenever that is not waiting here."""

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout == 0:
            return super().select(timeout)
        note_loop_running(False)
        try:
            return super().select(timeout)
        finally:
            note_loop_running(True)


class _Loop:
    """The thread of an actor with `async def` methods. Its plain methods run here too, so that none needs a lock."""

    def __init__(self, time_limit: float | None) -> None:
        import asyncio

        self._asyncio = asyncio
        self._time_limit = time_limit
        self._loop = asyncio.SelectorEventLoop(_MeteredSelector())
        self._running: dict[PendingCall, object] = {}
        threading.Thread(target=self._loop.run_forever, name="callsheet-actor", daemon=True).start()
        #: When each unanswered call began, if there is a time limit.
        self._began: dict[PendingCall, float] = {}
        if time_limit is not None:
            threading.Thread(target=self._watch, args=(time_limit,), name="callsheet-limit", daemon=True).start()

    def _watch(self, limit: float) -> None:
        """A coroutine that blocks the loop cannot be cancelled, but its caller must not wait for ever."""
        while True:
            time.sleep(_WATCH_SECONDS)
            for call, began in self._began.copy().items():
                if time.monotonic() > began + limit + _WATCH_SECONDS and self._began.pop(call, None) is not None:
                    call.fail(
                        TimeLimitExceeded(
                            f"the call ran past its time limit of {limit} s, and the actor's event loop is blocked; "
                            "in an `async def` method, pass slow work to asyncio.to_thread"
                        )
                    )

    def is_busy(self) -> bool:
        return bool(self._running)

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
            call.begin()
            limit = self._asyncio.timeout(self._time_limit)
            try:
                async with limit:
                    call.answer(await method())
            except BaseException as error:
                late = TimeLimitExceeded(f"the call ran past its time limit of {self._time_limit} s")
                call.fail(late if limit.expired() else error)
            finally:
                del self._running[call]
                self._began.pop(call, None)

        if self._time_limit is not None:
            self._began[call] = time.monotonic()
        self._asyncio.run_coroutine_threadsafe(answer(), self._loop)

    def abandon(self, reason: str) -> None:
        for call in list(self._running):
            call.fail(ActorDied(reason))
