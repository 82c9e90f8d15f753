"""Decodes a large input once, however many tasks of this executor read it.

Each task still gets objects of its own. The large containers in the value that hold only immutable items are kept, and
copied for each task, unless an earlier task has left its copy as it was. The rest of the value, its skeleton, is
unpickled each time.
"""

from __future__ import annotations

import io
import pickle
import sys
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from callsheet._functions import ATOMS
from callsheet._native import Confined, has_same_items
from callsheet._serialization import Pickler, dump, unpack
from callsheet.errors import SerializationError

if TYPE_CHECKING:
    from callsheet._native import _Incoming

#: A smaller pickle is decoded each time.
_BYTES_MIN = 64 << 10
#: A shorter container is part of the skeleton.
_ITEMS_MIN = 256
#: A value with more objects outside such containers is decoded each time.
_SKELETON_OBJECTS_MAX = 10_000
_ENTRIES_MAX = 4
#: The pickles that are kept take one part in this many of a thread's memory. Their objects take several times more.
_MEMORY_DIVISOR = 64
#: An entry goes when it has been unused for a second and for this many times as long as it took to decode.
_PATIENCE = 10
#: Whether each change to a dict changes its `ma_version_tag` (PEP 509), which follows its header and its length.
_HAS_DICT_VERSIONS = sys.implementation.name == "cpython" and sys.version_info < (3, 14) and sys.maxsize > 2**32

_bytes_max = 0
#: The least recently used is first. They are told apart by their length and their ends, and then compared in full.
_entries: dict[tuple[int, bytes], _Entry] = {}


@dataclass
class _Entry:
    used: float
    seconds: float = 0
    #: Set at the second reading, like the rest.
    pickled: bytes | None = None
    #: `None` if there is nothing to gain.
    skeleton: bytes | None = None
    containers: list[Any] = field(default_factory=list)
    #: The latest copy of each, and the version that it began with, by its number.
    copies: dict[int, tuple[Any, int | None]] = field(default_factory=dict)


def limit_to(memory_bytes: int) -> None:
    global _bytes_max
    _bytes_max = memory_bytes // _MEMORY_DIVISOR


def decode(packed: _Incoming | Confined) -> Any:
    if isinstance(packed, bytes):
        if len(packed) < _BYTES_MIN:
            return pickle.loads(packed)
        view = memoryview(packed)
    elif isinstance(packed, Confined):
        return packed.value
    else:
        view = memoryview(packed[0])
        if packed[1]:
            return unpack(packed)
    began, key = time.monotonic(), (len(view), bytes(view[:256]) + bytes(view[-256:]))
    entry = _entries.pop(key, None)
    if entry is None or (entry.skeleton is not None and not (entry.pickled or b"").startswith(view)):
        value = pickle.loads(view)
        entry = _Entry(began, time.monotonic() - began)
    elif entry.pickled is None:
        value = _keep(entry, view)
    else:
        value = pickle.loads(view) if entry.skeleton is None else _Joiner(entry).load()
    if len(view) <= _bytes_max:
        entry.used, _entries[key] = time.monotonic(), entry
        while len(_entries) > _ENTRIES_MAX or sum(length for length, _ in list(_entries)) > _bytes_max:
            _entries.pop(next(iter(list(_entries)), key), None)
    return value


def sweep() -> bool:
    """Drops what is no longer read, and says whether anything is left. It is called on another thread."""
    for key, entry in list(_entries.items()):
        if time.monotonic() - entry.used > max(1, _PATIENCE * entry.seconds):
            _entries.pop(key, None)
    return bool(_entries)


def _keep(entry: _Entry, view: memoryview) -> Any:
    original = _Recorder(view)
    value, entry.pickled = original.load(), b""
    splitters: list[_Splitter] = []

    def make(*args: Any, **kwargs: Any) -> _Splitter:
        splitters.append(_Splitter(*args, **kwargs))
        return splitters[-1]

    try:
        skeleton = dump(value, "an input", None, make)
    except SerializationError:
        return value
    # The futures in a value last only as long as its objects.
    if skeleton.holds or len(skeleton.pickle) > len(view) // 2:
        return value
    entry.pickled, entry.skeleton = bytes(view), skeleton.pickle
    entry.containers = [container for _, container in splitters[-1].containers.values()]
    copy = (joiner := _Joiner(entry)).load()
    # Unpickling has computed something, such as what a file holds, that may be different the next time.
    if joiner.names != original.names:
        entry.pickled, entry.skeleton, entry.containers, entry.copies = b"", None, [], {}
    return copy


def _are_immutable(items: Any) -> bool:
    kinds = set(map(type, items))
    if kinds <= ATOMS:
        return True
    if kinds - ATOMS != {tuple}:
        return False
    tuples = {id(item): item for item in items if type(item) is tuple}
    return _are_immutable([each for item in tuples.values() for each in item])


class _Recorder(pickle.Unpickler):
    """Notes the functions and classes that a pickle names."""

    def __init__(self, pickled: Any) -> None:
        super().__init__(io.BytesIO(pickled))
        self.names: set[tuple[str, str]] = set()

    def find_class(self, module: str, name: str) -> Any:
        self.names.add((module, name))
        return super().find_class(module, name)


class _Splitter(Pickler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        #: Each with its number, by its id.
        self.containers: dict[int, tuple[int, Any]] = {}
        self._objects = 0

    def persistent_id(self, value: Any) -> int | None:
        self._objects += 1
        if self._objects > _SKELETON_OBJECTS_MAX:
            raise ValueError("it has too many objects")
        if id(value) not in self.containers:
            if type(value) not in (dict, list, set, frozenset, tuple) or len(value) < _ITEMS_MIN:
                return None
            if not _are_immutable(value) or (type(value) is dict and not _are_immutable(value.values())):
                return None
            self.containers[id(value)] = len(self.containers), value
        return self.containers[id(value)][0]


class _Joiner(_Recorder):
    def __init__(self, entry: _Entry) -> None:
        super().__init__(entry.skeleton)
        self._copies = [_copy_of(entry, number) for number in range(len(entry.containers))]

    def persistent_load(self, number: int) -> Any:
        return self._copies[number]


def _version_of(container: Any) -> int | None:
    if type(container) is not dict or not _HAS_DICT_VERSIONS:
        return None
    import ctypes

    return ctypes.c_uint64.from_address(id(container) + object.__basicsize__ + 8).value


def _copy_of(entry: _Entry, number: int) -> Any:
    kept, alone = entry.containers[number], object()
    if type(kept) in (tuple, frozenset):
        return kept
    copy, version = entry.copies.pop(number, (None, None))
    is_alone = sys.getrefcount(copy) == sys.getrefcount(alone)
    if not (is_alone and (has_same_items(copy, kept) if version is None else _version_of(copy) == version)):
        del copy
        copy = kept.copy()
    entry.copies[number] = copy, _version_of(copy)
    return copy
