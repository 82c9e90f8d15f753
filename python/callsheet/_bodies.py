"""The layout of a task's body: a tag, the length of the function's pickle, that pickle, and then the arguments."""

import pickle
from collections.abc import Sequence
from typing import Any

#: The function has no state, so tasks may share one copy.
SHARED = 0
#: Each task gets a copy of its own.
PRIVATE = 1
#: The function is the code of the task's definition, and not in the body.
DEFINED = 2

HEAD_BYTES = 5


def head(tag: int, function: bytes) -> bytes:
    """What comes before the pickle of `(args, kwargs)`. Without that pickle, the last input holds it."""
    return (len(function) << 8 | tag).to_bytes(HEAD_BYTES, "little") + function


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
