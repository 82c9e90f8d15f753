"""Finds futures in lists, tuples, sets and the values of dicts, however those nest."""

from __future__ import annotations

import copy
from collections.abc import Callable
from operator import is_
from typing import Any

from callsheet._functions import ATOMS
from callsheet._future import Future

_COLLECTIONS = (list, tuple, set, frozenset)


def replace_futures(value: Any, replace: Callable[[Future[Any]], Any], _path: tuple[int, ...] = ()) -> Any:
    """`value` with a replacement for each future. Parts that have none are not copied."""
    if isinstance(value, Future):
        return replace(value)
    is_dict = isinstance(value, dict)
    if not (is_dict or type(value) in _COLLECTIONS or (isinstance(value, tuple) and hasattr(value, "_make"))):
        return value
    items = value.values() if is_dict else value
    if ATOMS.issuperset(map(type, items)) or id(value) in _path:
        return value
    _path += (id(value),)
    replaced = [replace_futures(item, replace, _path) for item in items]
    if all(map(is_, replaced, items)):
        return value
    if is_dict:
        changed = copy.copy(value)
        for key, item in zip(value, replaced, strict=True):
            changed[key] = item
        return changed
    return getattr(value, "_make", type(value))(replaced)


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
