"""What `distributed` has besides callsheet's own names: its aliases, and the helpers that libraries borrow."""

from __future__ import annotations

import builtins
import contextlib
import enum
import functools
import inspect
import logging
import pickle
import pkgutil
import socket
import sys
import threading
import warnings
from collections.abc import Callable
from time import monotonic, time
from typing import Any
from urllib.parse import urlsplit

from dask.sizeof import sizeof as safe_sizeof
from dask.utils import Dispatch, format_bytes, format_time, funcname, key_split, parse_bytes, parse_timedelta, tmpfile

from callsheet import _context, _native, errors
from callsheet._actor import ActorFuture as BaseActorFuture
from callsheet._asynchronous import Done as NoOpAwaitable
from callsheet._asynchronous import in_thread as offload
from callsheet._client.client import Client
from callsheet._client.pool import ClientExecutor
from callsheet._clusters.base import Cluster
from callsheet._event_loop import EventLoop
from callsheet._notebook import in_notebook as is_kernel
from callsheet._serialization import dump
from callsheet._slots import worker_client as local_client
from callsheet._units import Duration, seconds
from callsheet._waiting import DoneAndNotDoneFutures, wait

__all__ = [
    "BaseActorFuture",
    "ClientExecutor",
    "Cluster",
    "CommClosedError",
    "CompatibleExecutor",
    "DoneAndNotDoneFutures",
    "FutureCancelledError",
    "FuturesCancelledError",
    "LINUX",
    "MACOS",
    "NoOpAwaitable",
    "Status",
    "WINDOWS",
    "WorkerStartTimeoutError",
    "_get_global_client",
    "_wait",
    "check_dtype_support",
    "dask_deserialize",
    "dask_serialize",
    "deserialize",
    "dumps",
    "format_bytes",
    "format_time",
    "funcname",
    "get_address_host",
    "get_address_host_port",
    "get_ip",
    "import_term",
    "is_kernel",
    "iscoroutinefunction",
    "key_split",
    "loads",
    "local_client",
    "log_errors",
    "monotonic",
    "offload",
    "parse_address",
    "parse_bytes",
    "parse_host_port",
    "parse_timedelta",
    "print",
    "register_generic",
    "register_serialization",
    "safe_sizeof",
    "serialize",
    "sync",
    "temp_default_client",
    "thread_state",
    "time",
    "tmpfile",
    "to_serialize",
    "unparse_address",
    "warn",
]

CompatibleExecutor = Client
FutureCancelledError = FuturesCancelledError = errors.CancelledError
CommClosedError = ConnectionError
WorkerStartTimeoutError = TimeoutError
LINUX, MACOS, WINDOWS = (sys.platform == name for name in ("linux", "darwin", "win32"))
Status = enum.StrEnum("Status", "undefined created init starting running paused stopping stopped closing closed failed")

print = builtins.print
warn = warnings.warn
import_term = pkgutil.resolve_name
iscoroutinefunction = inspect.iscoroutinefunction
_get_global_client = _context.default
_wait = functools.partial(offload, wait)
loads = pickle.loads

#: Every value goes by pickle, so what libraries register with these is never asked for.
dask_serialize, dask_deserialize = Dispatch("dask_serialize"), Dispatch("dask_deserialize")


def register_serialization(*args: Any, **kwargs: Any) -> None:
    pass


register_generic = check_dtype_support = register_serialization


def dumps(x: Any, **options: Any) -> bytes:
    return dump(x, f"an object of type {type(x).__name__}", None).pickle


def serialize(x: Any, *args: Any, **options: Any) -> tuple[dict[str, Any], list[bytes]]:
    return {"serializer": "pickle"}, [dumps(x)]


def deserialize(header: dict[str, Any], frames: list[bytes], *args: Any, **options: Any) -> Any:
    return loads(frames[0])


def to_serialize(x: Any) -> Any:
    return x


class _ThreadState(threading.local):
    def __getattr__(self, name: str) -> Any:
        task = _native.task_id()
        if task is None or name not in ("key", "execution_state"):
            raise AttributeError(name)
        return task if name == "key" else {"worker": _context.worker}


thread_state = _ThreadState()


def sync(loop: Any, func: Callable[..., Any], *args: Any, callback_timeout: Duration | None = None, **kw: Any) -> Any:
    runner = EventLoop(getattr(loop, "asyncio_loop", loop))
    return runner.call(functools.partial(func, *args, **kw), seconds(callback_timeout))


def temp_default_client(client: Client) -> contextlib.AbstractContextManager[None]:
    return client.as_current()


class _ErrorLog:
    """A context manager, or a decorator."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception):
            logging.getLogger("distributed").error("%s", error, exc_info=error)

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        async def await_call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        return functools.wraps(function)(await_call if iscoroutinefunction(function) else call)


def log_errors(func: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    return _ErrorLog() if func is None else _ErrorLog()(func)


def parse_address(addr: str, strict: bool = False) -> tuple[str, str]:
    scheme, _, place = addr.rpartition("://")
    if strict and not scheme:
        raise ValueError(f"{addr!r} has no scheme; write it as tcp://{addr}")
    return scheme or "tcp", place


def unparse_address(scheme: str, loc: str) -> str:
    return f"{scheme}://{loc}"


def parse_host_port(address: str | tuple[str, int], default_port: int | None = None) -> tuple[str, int]:
    if isinstance(address, tuple):
        return address
    parts = urlsplit(f"//{parse_address(address)[1]}")
    port = default_port if parts.port is None else parts.port
    if port is None:
        raise ValueError(f"{address!r} has no port")
    return parts.hostname or "", port


def get_address_host_port(addr: str, strict: bool = False) -> tuple[str, int]:
    return parse_host_port(parse_address(addr, strict)[1])


def get_address_host(addr: str) -> str:
    return parse_host_port(addr, 0)[0]


def get_ip(host: str | None = None, port: int = 80) -> str:
    """This machine's address on the way to a host, or else to the scheduler. Nothing is sent."""
    with contextlib.suppress(ValueError):
        host = host or get_address_host(_context.get_client()._address)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((host or socket.gethostname(), port))
        return str(probe.getsockname()[0])
