"""What `run`, plugins and uploads do inside each executor. An executor does one chore at a time."""

from __future__ import annotations

import contextlib
import functools
import inspect
import logging
import pickle
import threading
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from callsheet._context import get_worker
from callsheet._serialization import unreadable

if TYPE_CHECKING:
    import asyncio

    from callsheet._uploads import Upload

_logger = logging.getLogger("callsheet")

#: The token of the latest call of each `run` that has happened here, by its chore's name.
_runs: dict[str, str] = {}
#: Kept chores that lacked a module. A file that is uploaded again moves behind the chores that import it.
_deferred: dict[str, bytes] = {}
_background: set[object] = set()


def kept(name: str, pickled: bytes) -> None:
    """Does a chore that later executors repeat."""
    _deferred.pop(name, None)
    try:
        load(pickled)()
    except ModuleNotFoundError:
        _deferred[name] = pickled
        raise


def discard(name: str) -> None:
    _deferred.pop(name, None)


def load(pickled: bytes) -> Any:
    try:
        return pickle.loads(pickled)
    except Exception as error:
        raise unreadable("a function or plugin", error) from error


def run(name: str | None, token: str, pickled: bytes, wait: bool) -> Any:
    if name is not None:
        _runs[name] = token
    function, args, kwargs = load(pickled)
    with contextlib.suppress(TypeError, ValueError):
        if "dask_worker" in inspect.signature(function).parameters:
            kwargs["dask_worker"] = get_worker()
    return _finish(function(*args, **kwargs), wait)


def run_if_missed(name: str, token: str, pickled: bytes, wait: bool) -> None:
    if _runs.get(name) != token:
        try:
            run(name, token, pickled, wait)
        except ModuleNotFoundError:
            del _runs[name]
            raise


def names_of_runs() -> list[str]:
    return list({*_runs, *(name for name in _deferred if name.startswith("run "))})


def has_plugin(name: str) -> bool:
    return name in get_worker().plugins


def add_plugin(name: str, plugin: Any) -> None:
    remove_plugin(name)
    worker = get_worker()
    worker.plugins[name] = plugin
    try:
        if hasattr(plugin, "setup"):
            _finish(plugin.setup(worker))
    except BaseException:
        del worker.plugins[name]
        raise


def remove_plugin(name: str) -> bool:
    worker = get_worker()
    plugin = worker.plugins.pop(name, None)
    if hasattr(plugin, "teardown"):
        _finish(plugin.teardown(worker))
    return plugin is not None


def install(upload: Upload, should_load: bool) -> None:
    upload.install(should_load)
    for name, pickled in list(_deferred.items()):
        # An upload is in place even if its import has failed, so only the others are tried again.
        if not name.startswith("upload "):
            try:
                kept(name, pickled)
            except ModuleNotFoundError:
                continue
            except Exception:
                _logger.exception("Setting up a new executor has failed")


def _finish(value: Any, wait: bool = True) -> Any:
    if not inspect.isawaitable(value):
        return value
    import asyncio

    async def outcome(awaitable: Awaitable[Any]) -> Callable[[], Any]:
        try:
            result = await awaitable
        # Even `SystemExit` must not stop the loop.
        except BaseException as error:
            if not wait:
                _logger.exception("A coroutine that was started by `run` has failed")
            return functools.partial(_raise, error)
        return lambda: result

    running = asyncio.run_coroutine_threadsafe(outcome(value), _loop())
    if wait:
        return running.result()()
    _background.add(running)
    running.add_done_callback(_background.discard)
    return None


def _raise(error: BaseException) -> None:
    raise error


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    """It outlives each chore, since a coroutine may leave tasks on it."""
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="callsheet-chores", daemon=True).start()
    return loop
