"""Events: the latest messages of each topic, and those who follow them. Every function here blocks."""

from __future__ import annotations

import contextlib
import functools
import logging
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from callsheet._asynchronous import running_loop
from callsheet._coordination.link import Shared, run_blocking, withdrawing
from callsheet._reference import check_key
from callsheet._serialization import dump, unpack
from callsheet.errors import CancelledError

if TYPE_CHECKING:
    from callsheet._client.client import Client

#: How long the end of a subscription waits for the events that came before it.
_DRAIN_SECONDS = 2.0

_logger = logging.getLogger("callsheet")


class Topic(Shared):
    _kind = "topic"

    def __init__(self, name: Any, client: Client) -> None:
        check_key(name)
        super().__init__(name, client)

    def events(self) -> tuple[tuple[float, Any], ...]:
        return tuple(map(unpack, run_blocking(self._ask("follow", 0, waits=False)).values))


def log(client: Client, topics: Any, message: Any) -> None:
    event = dump((time.time(), message), "an event", None)
    if event.holds:
        raise TypeError("an event cannot keep a future or an actor alive; publish that as a dataset, and log its name")
    for name in topics if isinstance(topics, list | tuple | set | frozenset) else [topics]:
        run_blocking(Topic(name, client)._tell("log", value=event))


class Subscription:
    """A thread that gives each later event to a handler, on the client's event loop. It does not keep the client."""

    def __init__(self, client: Client, name: Any, handler: Callable[[tuple[float, Any]], object]) -> None:
        topic = Topic(name, client)
        self.handler = handler
        self._follow = functools.partial(client._connection.coordinate, topic._title, "follow")
        self._loop = client._loop()
        self._is_ending = False
        self._claim = self._follow(run_blocking(topic._ask("follow")).number, None, True)
        self._thread = threading.Thread(target=self._run, name="callsheet-events", daemon=True)
        self._thread.start()

    def end(self) -> None:
        self._is_ending = True
        self._claim.stop_waiting()
        if running_loop() is not self._loop.asyncio and threading.current_thread() is not self._thread:
            self._thread.join(_DRAIN_SECONDS)

    def _run(self) -> None:
        with contextlib.suppress(ConnectionError, CancelledError):
            is_last = False
            while True:
                with withdrawing(self._claim) as claim:
                    cursor, events = claim.answer()
                for event in events:
                    self._deliver(event)
                if cursor is None or is_last or self._loop.asyncio.is_closed():
                    return
                self._claim = self._follow(cursor, None, True)
                if is_last := self._is_ending:
                    self._claim.stop_waiting()

    def _deliver(self, event: bytes) -> None:
        try:
            self._loop.call(functools.partial(self.handler, unpack(event)))
        except Exception:
            if not self._is_ending:
                _logger.exception("The handler of a topic has failed")
