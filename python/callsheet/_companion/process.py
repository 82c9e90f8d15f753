"""The companion's process. The scheduler starts it with its connection file, and relays calls to it.

Calls start in order, on one event loop. One that is made again after a broken link gets its first reply.
"""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import logging
import os
import pickle
import sys
import threading
from typing import Any

from callsheet import _distributed, _native
from callsheet._client.client import Client
from callsheet._companion.scheduler import Scheduler
from callsheet._interpreter import VERSION
from callsheet._options import has_parameter
from callsheet._serialization import dump, unpack_for
from callsheet._streams import flush

_CALLS_REMEMBERED = 65_536
_REPLY_BYTES_KEPT = 64 << 20
#: How long plugins, and a call that is under way, have once the scheduler has gone.
_CLOSING_SECONDS = 3.0
_FORGOTTEN = RuntimeError("the companion has made this call, but its result was lost with a link to the scheduler")

_logger = logging.getLogger("callsheet")

Ticket = tuple[int, int]


class Companion:
    def __init__(self, connection: _native.Connection) -> None:
        self._connection = connection
        self._client = Client._of_connection(connection, "companion")
        self._scheduler = Scheduler(self._client)
        #: The latest calls, oldest first, and whether each has ended.
        self._calls: dict[Ticket, bool] = {}
        self._replies: dict[Ticket, bytes | BaseException] = {}
        self._reply_bytes = 0
        self._tasks: set[asyncio.Future[Any]] = set()

    async def serve(self) -> None:
        loop, ended = asyncio.get_running_loop(), asyncio.Event()

        def read() -> None:
            with contextlib.suppress(ConnectionError):
                while True:
                    for ticket, body in _native.take_calls(self._connection):
                        loop.call_soon_threadsafe(self._begin, ticket, body)
            loop.call_soon_threadsafe(ended.set)
            threading.Timer(_CLOSING_SECONDS, os._exit, (0,)).start()

        threading.Thread(target=read, name="callsheet-calls").start()
        await ended.wait()
        for plugin in self._scheduler.plugins.values():
            try:
                if inspect.isawaitable(closing := plugin.close()):
                    await closing
            except Exception:
                _logger.exception("A scheduler plugin has failed to close")
        flush(sys.stdout, sys.stderr)
        os._exit(0)

    def _begin(self, ticket: Ticket, body: bytes) -> None:
        if ticket not in self._calls:
            self._calls[ticket] = False
            self._spawn(self._answer(ticket, body))
        elif self._calls[ticket]:
            _native.reply_to_call(self._connection, ticket, self._replies.get(ticket, _FORGOTTEN))

    def _spawn(self, work: Any) -> None:
        # The loop keeps only weak references to its tasks.
        self._tasks.add(task := asyncio.ensure_future(work))
        task.add_done_callback(self._tasks.discard)

    async def _answer(self, ticket: Ticket, body: bytes) -> None:
        reply: bytes | BaseException
        try:
            reply = dump(await self._call(body), "the result of a call", None).pickle
        except BaseException as error:
            reply = error
        _native.reply_to_call(self._connection, ticket, reply)
        flush(sys.stdout)
        self._calls[ticket], self._replies[ticket] = True, reply
        self._reply_bytes += _size_of(reply)
        while self._reply_bytes > _REPLY_BYTES_KEPT:
            self._reply_bytes -= _size_of(self._replies.pop(next(iter(self._replies))))
        if len(self._calls) > 2 * _CALLS_REMEMBERED:
            known = enumerate(self._calls.items())
            self._calls = {each: ended for age, (each, ended) in known if age >= _CALLS_REMEMBERED or not ended}

    async def _call(self, body: bytes) -> Any:
        version, pickled = pickle.loads(body)
        if version != VERSION:
            raise ValueError(f"the scheduler has {VERSION}, and this client {version}; use the same on both")
        target, args, kwargs, wait = unpack_for(self._client, (pickled,))[0]
        if isinstance(target, str):
            if target not in self._scheduler.handlers:
                raise NotImplementedError(
                    f"the scheduler has no handler {target!r}; `run_on_scheduler` can add one to "
                    "`dask_scheduler.handlers`, where it stays unless the companion dies or the scheduler is stopped"
                )
            target = self._scheduler.handlers[target]
            args = (None,) if has_parameter(getattr(target, "__func__", target), "comm") else ()
        elif has_parameter(target, "dask_scheduler"):
            kwargs["dask_scheduler"] = self._scheduler
        value = target(*args, **kwargs)
        if not inspect.isawaitable(value):
            return value
        return await value if wait else self._spawn(value)


def _size_of(reply: bytes | BaseException) -> int:
    return 4096 + (len(reply) if isinstance(reply, bytes) else 0)


if __name__ == "__main__":
    _distributed.install()
    asyncio.run(Companion(_native.join_as_companion(sys.argv[1])).serve())
