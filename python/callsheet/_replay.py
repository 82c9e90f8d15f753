"""What a replay of an actor's calls needs besides its state, and whether it has given the same replies."""

from __future__ import annotations

import copyreg
import importlib
import os
import random
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from callsheet._on_import import on_import

_BY_IDENTITY = (type, types.FunctionType, types.BuiltinFunctionType)
_BY_EQUALITY = (type(None), int, str, bytes, bytearray, memoryview)


class Saved(NamedTuple):
    """An actor with the global random generators. Backups name this class, or else hold the bare actor."""

    instance: Any
    python_state: Any
    #: `None` if `numpy.random` had not been imported.
    numpy_state: Any
    numpy_seed: list[int]


class Recipe(NamedTuple):
    """How to construct an actor that restarts. Its backups hold this, so its name and fields must stay."""

    interface: Any
    constructor: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Generators:
    """The global random generators of an actor's process."""

    def __init__(self) -> None:
        self._seed = memoryview(os.urandom(16)).cast("I").tolist()
        # NumPy's may first be imported after a snapshot, and must then start as it will in a replay.
        if "numpy.random" not in sys.modules:
            on_import("numpy.random", self._seed_numpy)

    def _seed_numpy(self) -> None:
        sys.modules["numpy.random"].seed(self._seed)

    def save(self, instance: Any) -> Saved:
        numpy = sys.modules.get("numpy.random")
        return Saved(instance, random.getstate(), numpy and numpy.get_state(legacy=False), self._seed)

    def restore(self, saved: Any) -> Any:
        """Sets them as they were, and returns the actor."""
        if not isinstance(saved, Saved):
            return saved
        random.setstate(saved.python_state)
        self._seed = saved.numpy_seed
        if saved.numpy_state is not None:
            importlib.import_module("numpy.random").set_state(saved.numpy_state)
        elif "numpy.random" in sys.modules:
            self._seed_numpy()
        return saved.instance


def is_same(first: Any, again: Any) -> bool:
    """Compares by value, as `==` does not for arrays, NaN, or objects without `__eq__`."""
    # Compared objects are kept, so that their ids cannot pass to others.
    pending, seen = [(first, again)], {}
    while pending:
        a, b = pair = pending.pop()
        if a is b or (id(a), id(b)) in seen:
            continue
        seen[id(a), id(b)] = pair
        if type(a) is not type(b):
            return False
        if isinstance(a, _BY_IDENTITY):
            is_equal = a.__qualname__ == b.__qualname__
        elif isinstance(a, _BY_EQUALITY):
            is_equal = a == b
        elif isinstance(a, float | complex):
            is_equal = repr(a) == repr(b)
        elif isinstance(a, set | frozenset):
            # Members that are hashed by identity cannot be paired.
            is_equal = len(a) == len(b) and all(hash(member) == object.__hash__(member) for member in a - b)
        else:
            ours, theirs = parts_of(a), parts_of(b)
            if type(a) is dict and a.keys() == b.keys():
                ours, theirs = list(a.values()), [b[key] for key in a]
            is_equal = len(ours) == len(theirs)
            pending.extend(zip(ours, theirs, strict=False))
        if not is_equal:
            return False
    return True


def parts_of(value: Any) -> list[Any]:
    """What pickle would make it from."""
    if type(value) in (list, tuple, dict):
        return list(value.items() if type(value) is dict else value)
    reducer: Any = copyreg.dispatch_table.get(type(value))
    reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]
