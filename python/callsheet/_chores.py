"""What `run`, plugins and uploads broadcast to each executor, which runs one at a time.

Pickles in stored journals name this module and its functions, so they cannot be renamed.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect
import logging
import pickle
import sys
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from callsheet._context import get_worker
from callsheet._native import set_teardown
from callsheet._serialization import unreadable

if TYPE_CHECKING:
    from callsheet._event_loop import EventLoop
    from callsheet._uploads import Upload

_logger = logging.getLogger("callsheet")

_REMEMBERED_CALLS = 1024

#: The token of the latest call of each replayed `run` that has happened here, by its broadcast's name.
_runs: dict[str, str] = {}
#: The tokens of the latest calls, and the outcome of the last. A call comes again if its answer was lost.
_calls: collections.deque[str] = collections.deque(maxlen=_REMEMBERED_CALLS)
_last_outcome: Callable[[], Any]
#: Why each kept broadcast has failed, by its name. No task starts while there is one.
_failures: dict[str, str] = {}
#: Those that lacked a module. A file that is uploaded again moves behind the broadcasts that import it.
_deferred: dict[str, bytes] = {}
_background: set[object] = set()
#: Whether a task has run here.
is_used = False
_is_outdated = False


def kept(name: str, pickled: bytes) -> None:
    """Runs a broadcast that later executors repeat."""
    _deferred.pop(name, None)
    _failures.pop(name, None)
    try:
        load(pickled)()
    except BaseException as error:
        _failures[name] = "".join(traceback.format_exception_only(error)).strip()
        if isinstance(error, ModuleNotFoundError):
            _deferred[name] = pickled
        raise


def discard(name: str) -> None:
    _deferred.pop(name, None)
    # A file that cannot be imported has changed nothing, but a plugin may be half set up.
    if (failure := _failures.pop(name, None)) is not None and not name.startswith("upload "):
        _failures[f"former {name}"] = failure


def setup_failure() -> str | None:
    if _is_outdated:
        return "a plugin has asked for new executors"
    for name, failure in _failures.items():
        kind = name.partition(" ")[0]
        what = {"run": "replay of a `run`", "callback": "worker callback"}.get(kind, name)
        remedy = {"run": ", or call `restart`", "plugin": ", or unregister it"}.get(kind, "")
        return f"the {what} failed in its executor, which can therefore run nothing; mend it{remedy}: {failure}"
    return None


def load(pickled: bytes) -> Any:
    try:
        return pickle.loads(pickled)
    except Exception as error:
        raise unreadable("a function or plugin", error) from error


def call(pickled: bytes, wait: bool = True) -> Any:
    function, args, kwargs = load(pickled)
    with contextlib.suppress(TypeError, ValueError):
        if "dask_worker" in inspect.signature(function).parameters:
            kwargs["dask_worker"] = get_worker()
    return _finish(function(*args, **kwargs), wait)


def run(name: str | None, token: str, pickled: bytes, wait: bool) -> Any:
    """Makes a call once, however often it is asked for."""
    global _last_outcome
    # Callbacks in journals of version 1 all have an empty token.
    if not token or token not in _calls:
        _calls.append(token)
        if name is not None:
            _runs[name] = token
        try:
            value = call(pickled, wait)
        except BaseException as error:
            _last_outcome = functools.partial(_raise, error)
        else:
            _last_outcome = lambda: value  # noqa: E731
    if token != _calls[-1]:
        raise RuntimeError("the function has been called, but its result was lost with the link to the scheduler")
    return _last_outcome()


def run_if_missed(name: str, token: str, pickled: bytes, wait: bool) -> None:
    if _runs.get(name) != token:
        call(pickled, wait)
        _runs[name] = token


def names_of_runs() -> list[str]:
    return list({*_runs, *(name for name in _failures if name.startswith("run "))})


def has_plugin(name: str) -> bool:
    return name in get_worker().plugins


def was_given_plugin(name: str) -> bool:
    return has_plugin(name) or f"plugin {name}" in _failures


def add_plugin(name: str, plugin: Any) -> None:
    global _is_outdated
    remove_plugin(name)
    worker = get_worker()
    worker.plugins[name] = plugin
    try:
        if hasattr(plugin, "setup"):
            _finish(plugin.setup(worker))
    except BaseException:
        del worker.plugins[name]
        raise
    _is_outdated |= is_used and getattr(plugin, "restart", False) is True
    set_teardown(_remove_plugins)


def _remove_plugins() -> None:
    from callsheet._streams import flush

    get_worker().status = "closing"
    for name in reversed(list(get_worker().plugins)):
        try:
            remove_plugin(name)
        except BaseException:
            _logger.exception("The teardown of the plugin %r has failed", name)
    flush(sys.stdout, sys.stderr)


def remove_plugin(name: str) -> None:
    worker = get_worker()
    plugin = worker.plugins.pop(name, None)
    if not worker.plugins:
        set_teardown(None)
    if hasattr(plugin, "teardown"):
        _finish(plugin.teardown(worker))


def install(upload: Upload, should_load: bool) -> None:
    upload.install(should_load)
    for name in list(_deferred):
        # Another upload that is tried again may have done it meanwhile. A failure is on record.
        if name in _deferred:
            with contextlib.suppress(Exception):
                kept(name, _deferred[name])


def _finish(value: Any, wait: bool = True) -> Any:
    if not inspect.isawaitable(value):
        return value
    if wait:
        return event_loop().call(lambda: value)
    running = event_loop().spawn(lambda: value)
    _background.add(running)
    running.add_done_callback(_end_in_background)
    return None


def _end_in_background(running: Any) -> None:
    _background.discard(running)
    if (error := running.result()[1]) is not None:
        _logger.error("A coroutine that was started by `run` has failed", exc_info=error)


def _raise(error: BaseException) -> None:
    raise error


@functools.cache
def event_loop() -> EventLoop:
    """It outlives each broadcast, since a coroutine may leave tasks on it."""
    from callsheet._event_loop import EventLoop

    return EventLoop.start(get_worker())
