"""A client in the shape of `concurrent.futures.Executor`."""

from __future__ import annotations

import concurrent.futures
import functools
import inspect
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from callsheet._future import Future

if TYPE_CHECKING:
    from callsheet._client.client import Client

T = TypeVar("T")

_OPTIONS = ("allow_other_workers", "priority", "pure", "resources", "retries", "time_limit", "workers")


class ClientExecutor(concurrent.futures.Executor):
    """Its futures can be cancelled until they finish. Every call runs, unless it is made with `pure=True`."""

    def __init__(self, client: Client, **options: Any) -> None:
        if unknown := sorted(options.keys() - _OPTIONS):
            raise TypeError(f"get_executor has no options {unknown}; it takes {', '.join(_OPTIONS)}")
        self._client = client
        self._options = {"pure": False, **options}
        self._pending: set[concurrent.futures.Future[Any]] = set()
        self._lock = threading.Lock()
        self._is_shut_down = False

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> concurrent.futures.Future[T]:
        """Runs `fn(*args, **kwargs)` on the cluster."""
        outer: concurrent.futures.Future[T] = concurrent.futures.Future()
        with self._lock:
            if self._is_shut_down:
                raise RuntimeError("cannot schedule new futures after shutdown")
            # Here no keyword is in doubt: these are the function's, even `key`, and the options are not.
            submit = inspect.unwrap(type(self._client).submit)
            inner = [submit(self._client, functools.partial(fn, **kwargs) if kwargs else fn, *args, **self._options)]
            self._pending.add(outer)
        # In this order, since a `shutdown` on another thread may have `_on_done` empty the list at once.
        inner[0].add_done_callback(functools.partial(_pass_on, outer))
        outer.add_done_callback(functools.partial(self._on_done, inner))
        return outer

    def _on_done(self, inner: list[Future[Any]], outer: concurrent.futures.Future[Any]) -> None:
        # Taken out of the list, or the outer future would keep the result on the cluster.
        future = inner.pop()
        if outer.cancelled():
            future.cancel()
        with self._lock:
            self._pending.discard(outer)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more calls. The client stays open."""
        with self._lock:
            self._is_shut_down = True
            pending = list(self._pending)
        for future in pending if cancel_futures else ():
            future.cancel()
        if wait:
            concurrent.futures.wait(pending)


def _pass_on(outer: concurrent.futures.Future[T], inner: Future[T]) -> None:
    if inner.cancelled():
        outer.cancel()
    if outer.set_running_or_notify_cancel():
        try:
            outer.set_result(inner.result())
        except BaseException as error:
            outer.set_exception(error)
