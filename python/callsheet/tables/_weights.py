"""A saved table's values, without a cluster."""

from __future__ import annotations

import os

import numpy as np
from numpy.typing import ArrayLike

from callsheet import _native
from callsheet.tables._arguments import Values, as_keys


class Weights:
    """The values in a file that a table's `export` or `save` wrote, in this process. Threads can share one."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._weights = _native.Weights(path)

    def get(self, keys: ArrayLike) -> Values:
        """A key-value table's rows, in an array with one more axis than `keys`."""
        keys = as_keys(keys)
        row_length, rows = self._weights.get(keys.reshape(-1))
        return np.frombuffer(rows, np.float32).reshape(*keys.shape, row_length)

    def values(self) -> Values:
        """An array table's values."""
        return np.frombuffer(self._weights.values(), np.float32)
