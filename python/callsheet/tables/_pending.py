"""The future of a request to a table."""

from __future__ import annotations

import threading
import time
from collections.abc import Generator
from typing import Any, Generic, TypeVar, cast

import numpy as np

from callsheet import _native
from callsheet._asynchronous import in_thread
from callsheet._units import Duration, seconds

T = TypeVar("T")


class Pending(Generic[T]):
    """The future of `get_async` or `add_async`. It can be awaited, and the request goes on if it is dropped."""

    def __init__(self, request: _native.Request, shape: tuple[int, ...] | None) -> None:
        self._request = request
        self._shape = shape
        self._lock = threading.Lock()
        self._outcome: tuple[Any, Exception | None] | None = None

    def done(self) -> bool:
        """Whether every shard involved has answered."""
        return self._request.is_done()

    def result(self, timeout: Duration | None = None) -> T:
        """Waits for the values, or for the push to be taken. After a `TimeoutError` it can be called again."""
        limit, began = seconds(timeout), time.monotonic()
        if not self._lock.acquire(timeout=-1 if limit is None else min(max(limit, 0), threading.TIMEOUT_MAX)):
            raise TimeoutError("the shards have not answered yet")
        try:
            if self._outcome is None:
                if limit is not None:
                    self._request.settle_within(limit - (time.monotonic() - began))
                self._outcome = self._take()
        finally:
            self._lock.release()
        value, error = self._outcome
        if error is not None:
            raise error
        return cast(T, value)

    def _take(self) -> tuple[Any, Exception | None]:
        try:
            memory = self._request.take()
        except Exception as error:
            return None, error
        return None if self._shape is None else np.frombuffer(memory, np.float32).reshape(self._shape), None

    async def _awaited(self) -> T:
        return self.result() if self.done() else cast(T, await in_thread(self.result))

    def __await__(self) -> Generator[Any, None, T]:
        return self._awaited().__await__()
