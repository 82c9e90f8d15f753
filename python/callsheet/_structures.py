"""Finds futures in lists, tuples, sets, deques and the values of dicts, of any subclass and however those nest."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Callable
from operator import is_
from typing import Any

from callsheet._functions import ATOMS
from callsheet._future import Future

_COLLECTIONS = (list, tuple, dict, set, frozenset, deque)


def replace_futures(value: Any, replace: Callable[[Future[Any]], Any], skipped: tuple[int, ...] = ()) -> Any:
    """`value` with a replacement for each future. Parts that have none, or whose ids are `skipped`, are not copied."""
    if isinstance(value, Future):
        return replace(value)
    if not isinstance(value, _COLLECTIONS) or id(value) in skipped:
        return value
    items = value.values() if isinstance(value, dict) else value
    if ATOMS.issuperset(map(type, items)):
        return value
    skipped += (id(value),)
    # A subclass may make new items each time that it is read.
    originals = list(items)
    replaced = [replace_futures(item, replace, skipped) for item in originals]
    return value if all(map(is_, replaced, originals)) else _with_items(value, replaced)


def _with_items(collection: Any, items: list[Any]) -> Any:
    """A subclass keeps its attributes, and its constructor may take anything."""
    kind = type(collection)
    if kind is list or kind is tuple:
        return kind(items)
    if isinstance(collection, tuple | frozenset):
        base: Any = tuple if isinstance(collection, tuple) else frozenset
        changed = base.__new__(kind, items)
    else:
        changed = copy.copy(collection)
        if isinstance(changed, dict):
            for key, item in zip(collection, items, strict=True):
                changed[key] = item
            return changed
        changed.clear()
        (changed.update if isinstance(changed, set) else changed.extend)(items)
    getattr(changed, "__dict__", {}).update(getattr(collection, "__dict__", ()))
    return changed


def find_futures(value: Any) -> list[Future[Any]]:
    found: list[Future[Any]] = []

    def note(future: Future[Any]) -> Future[Any]:
        found.append(future)
        return future

    replace_futures(value, note)
    return found


def with_values(value: Any) -> Any:
    """Waits for the futures in `value`, and puts their results in their places."""
    futures = find_futures(value)
    if not futures:
        return value
    results = iter(futures[0].client._results(futures))
    return replace_futures(value, lambda _: next(results))
