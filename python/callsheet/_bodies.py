"""The layout of a task's body: a tag, the length of the function's pickle, that pickle, and then the arguments."""

import mmap
import os
import pickle
import weakref
from collections.abc import Sequence
from typing import Any

from callsheet._functions import Snapshot
from callsheet._native import memory_file

#: The function has no state, so tasks may share one copy.
SHARED = 0
#: Each task gets a copy of its own.
PRIVATE = 1
#: The function is the code of the task's definition. The body has only the places of its buffers in that.
DEFINED = 2

HEAD_BYTES = 5
_ALIGNMENT = 64


def head(tag: int, function: bytes) -> bytes:
    """What comes before the pickle of `(args, kwargs)`. Without that pickle, the last input holds it."""
    return (len(function) << 8 | tag).to_bytes(HEAD_BYTES, "little") + function


def arguments_at(position: int) -> bytes:
    """In place of the pickle of `(args, kwargs)`, when the input that holds it is followed by others."""
    return pickle.dumps(position, 5)


def as_code(pickled: bytes, buffers: Sequence[memoryview]) -> tuple[bytes, bytes]:
    """A large function as the code of a definition, and the head of its tasks' bodies."""
    parts: list[Any] = [pickled]
    places, end = [], len(pickled)
    for buffer in buffers:
        padding = -end % _ALIGNMENT
        parts += (bytes(padding), buffer)
        places.append((end + padding, end := end + padding + buffer.nbytes))
    return b"".join(parts), head(DEFINED, pickle.dumps(places) if places else b"")


class DefinedFunction:
    """Gives each task the function as it was sent. Its arrays are mapped copy-on-write, so they cost little."""

    def __init__(self, code: bytes) -> None:
        self._code = code
        self._file: int | None = None
        self._function: Any = None
        self._snapshot: Snapshot | None = None
        self._has_state = False

    def load(self, places: bytes) -> Any:
        if places:
            buffers = self._map(pickle.loads(places))
            return pickle.loads(self._code, buffers=buffers)
        if self._snapshot is not None and self._snapshot.holds():
            return self._function
        function = pickle.loads(self._code)
        self._snapshot = None if self._has_state else Snapshot.of(function)
        self._has_state = self._snapshot is None
        self._function = None if self._has_state else function
        return function

    def _map(self, places: list[tuple[int, int]]) -> list[memoryview]:
        if self._file is None:
            descriptor = memory_file("callsheet-function")
            weakref.finalize(self, os.close, descriptor)
            with open(descriptor, "wb", closefd=False) as file:
                file.write(self._code)
            self._file, self._code = descriptor, self._code[: places[0][0]]
        memory = memoryview(mmap.mmap(self._file, 0, access=mmap.ACCESS_COPY))
        return [memory[start:end] for start, end in places]


class ScatteredArguments:
    """Arguments that are too large for a body. They are unpickled only once the task's inputs are known."""

    def __init__(self, pickled: Any, buffers: Sequence[Any]) -> None:
        self._pickled = pickled
        self._buffers = buffers

    def load(self) -> Any:
        return pickle.loads(self._pickled, buffers=self._buffers)

    def __reduce__(self) -> tuple[Any, ...]:
        wrap = pickle.PickleBuffer
        return ScatteredArguments, (wrap(self._pickled), [wrap(buffer) for buffer in self._buffers])
