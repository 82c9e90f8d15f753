"""The base of futures and actor handles, which becomes a subclass of Dask's `TaskRef` if Dask is ever imported."""

from __future__ import annotations

from typing import Any, TypeAlias

from callsheet._on_import import on_import

#: A string, a number, or a tuple of those.
Key: TypeAlias = Any


class _Keyed:
    # The same layout as `TaskRef`, or one could not replace the other.
    __slots__ = ("key",)

    key: Key


class Reference(_Keyed):
    __slots__ = ()

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other

    def __str__(self) -> str:
        return repr(self)


def _adopt_task_ref() -> None:
    try:
        from dask.task_spec import TaskRef
    except ImportError:
        # This Dask is too old, which a client reports when it starts.
        return
    Reference.__bases__ = (TaskRef,)


on_import("dask", _adopt_task_ref)


def check_key(key: Key) -> None:
    if type(key) is tuple:
        for part in key:
            check_key(part)
    elif not isinstance(key, str | int | float):
        raise TypeError(f"a key must be a string, a number or a tuple of those, not {key!r}")
