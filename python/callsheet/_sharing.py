"""Sends an argument that many tasks of a `map` have only once, if it is large.

A task cannot tell. It gets its own copy, and objects that its arguments have in common are still one object.
"""

from __future__ import annotations

import collections
import io
import pickle
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from callsheet._functions import ATOMS
from callsheet._serialization import Pickled, Pickler, dump, hold
from callsheet._structures import find_futures

_BYTES_MIN = 32 << 10
_NUMBERS = ATOMS - {str, bytes}


class Opaque:
    """A pickle that travels unopened."""

    def __init__(self, pickled: Any, buffers: Sequence[Any]) -> None:
        self._pickled = pickled
        self._buffers = buffers

    def unpickler(self) -> _Unpickler:
        return _Unpickler(io.BytesIO(self._pickled), buffers=self._buffers)

    def __reduce__(self) -> tuple[Any, ...]:
        wrap = pickle.PickleBuffer
        return Opaque, (wrap(self._pickled), [wrap(buffer) for buffer in self._buffers])


class _Unpickler(pickle.Unpickler):
    #: The objects of each bundle, by their numbers in its pickle.
    bundles: Sequence[dict[int, Any]] = ()

    def persistent_load(self, place: tuple[int, int]) -> Any:
        return self.bundles[place[0]][place[1]]


class Bundle(NamedTuple):
    """Values that the same tasks have, in one pickle."""

    values: list[Any]
    pickled: Pickled
    #: The number of each object in the pickle, and that object, by its id.
    memo: dict[int, tuple[int, Any]]


def repeated(rows: Sequence[tuple[Any, ...]], common: Sequence[Any]) -> Iterator[tuple[Sequence[int], list[Any]]]:
    """Groups the values that several rows have, by the numbers of those rows. Every row has the `common` ones."""
    found: dict[int, tuple[Any, set[int]]] = {}
    for column in zip(*rows, strict=True):
        if not _NUMBERS.issuperset(map(type, column)):
            counts = collections.Counter(map(id, column))
            for number, value in enumerate(column):
                if counts[id(value)] > 1 and _may_be_large(value):
                    found.setdefault(id(value), (value, set()))[1].add(number)
    found |= {id(value): (value, set(range(len(rows)))) for value in common if _may_be_large(value)}
    groups: dict[frozenset[int], list[Any]] = {}
    for value, numbers in found.values():
        if not find_futures(value):
            groups.setdefault(frozenset(numbers), []).append(value)
    return ((list(numbers), values) for numbers, values in groups.items())


def _may_be_large(value: Any) -> bool:
    return type(value) not in ATOMS or (type(value) not in _NUMBERS and len(value) >= _BYTES_MIN)


def bundle(values: list[Any], what: str) -> Bundle | None:
    """`None` if they are so small that each task may as well carry them."""
    picklers: list[Pickler] = []

    def make(*args: Any, **kwargs: Any) -> Pickler:
        picklers.append(Pickler(*args, **kwargs))
        return picklers[-1]

    pickled = dump(values, what, pickler=make)
    return Bundle(values, pickled, picklers[-1].memo.copy()) if pickled.size >= _BYTES_MIN else None


class _ReferringPickler(Pickler):
    bundles: Sequence[Bundle] = ()

    def persistent_id(self, value: Any) -> tuple[int, int] | None:
        for position, each in enumerate(self.bundles):
            if (entry := each.memo.get(id(value))) is not None:
                return position, entry[0]
        return None


class Referring:
    """Is unpickled as `value`, and takes whatever that has in common with the bundles from those.

    `sources` are unpickled as the bundles' pickles.
    """

    def __init__(self, value: Any, bundles: Sequence[Bundle], sources: Sequence[Any], what: str) -> None:
        def make(*args: Any, **kwargs: Any) -> Pickler:
            pickler = _ReferringPickler(*args, **kwargs)
            pickler.bundles = bundles
            return pickler

        self._pickled = dump(value, what, pickler=make)
        self._bundles = bundles
        self._sources = sources

    def __reduce__(self) -> tuple[Any, ...]:
        for pickled in (self._pickled, *(each.pickled for each in self._bundles)):
            for reference in pickled.holds:
                hold(reference)
        return _join, (Opaque(self._pickled.pickle, self._pickled.buffers), *self._sources)


def _join(value: Opaque, *sources: Opaque) -> Any:
    unpickler = value.unpickler()
    unpickler.bundles = list(map(_objects_of, sources))
    return unpickler.load()


def _objects_of(source: Opaque) -> dict[int, Any]:
    unpickler = source.unpickler()
    unpickler.load()
    return unpickler.memo.copy()
