"""What becomes of a wait that fails or is interrupted."""

from __future__ import annotations

import contextlib
import functools
import re
import traceback
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, cast

if TYPE_CHECKING:
    from callsheet._future import Future
    from callsheet._native import Remote
    from callsheet._reference import Key

F = TypeVar("F", bound=Callable[..., Any])

#: For each output of a graph, the keys of that graph's tasks by their ids. The engine knows only ids.
graph_keys: weakref.WeakKeyDictionary[Remote, Mapping[str, Key]] = weakref.WeakKeyDictionary()

_ORIGIN = re.compile(r"task `.*?` \((\d+-\d+)\)|value (\d+-\d+)")


def first_failure(futures: Iterable[Future[Any]]) -> BaseException:
    """The exception of the first future that has failed, or else of one that was cancelled."""
    future = min(futures, key=lambda each: {"error": 0, "cancelled": 1}.get(each.status, 2))
    error = future._remote.error()
    assert error is not None
    note_key(error, future)
    return error


def note_key(error: BaseException, future: Future[Any]) -> None:
    """Adds the key of the task where the future's error began."""
    note = f"The task {future.key!r} {'was cancelled' if future.cancelled() else 'has failed'}."
    origin = None if future.cancelled() else _ORIGIN.match(future._remote.error_text() or "")
    if origin is not None and (own := future._subject()) not in (None, task := origin[1] or origin[2]):
        keys = graph_keys.get(future._remote, {})
        if task not in keys:
            keys = future.client._keys_up_to(own)
        name = f"task {keys[task]!r}" if task in keys else origin[0]
        note = f"The {name} has failed, and {future.key!r} depends on it."
    # An exception may be a frozen dataclass.
    with contextlib.suppress(AttributeError):
        error.add_note(note)


def clear_frames(error: BaseException) -> None:
    """Empties our frames in its traceback. A notebook keeps that, and its futures would keep their tasks going."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__", "").startswith("callsheet."):
            # One that is still running must empty itself.
            with contextlib.suppress(RuntimeError):
                frame.clear()


def releases_on_error(function: F) -> F:
    """After an error or Ctrl-C, only the tasks whose futures the caller still has go on."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except BaseException as error:
            del args, kwargs
            clear_frames(error)
            raise

    return cast(F, call)
