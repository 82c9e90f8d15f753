"""Refuses to store blocks into a target in memory, of which a task has only a copy."""

from __future__ import annotations

import contextlib
import zlib
from typing import Any

from callsheet import _serialization
from callsheet._dask.compat import store_function
from callsheet.errors import SerializationError


def register() -> None:
    _serialization.substitutes[store_function()] = store_block


def store_block(block: Any, target: Any, *args: Any, **kwargs: Any) -> Any:
    if _is_in_memory(target):
        raise _refusal(target)
    # Any other object may keep its data in arrays, which shows in that the write changes them.
    arrays = []
    with contextlib.suppress(SerializationError):
        arrays = _serialization.dump(target, "the target", 0).buffers
    before = list(map(zlib.crc32, arrays))
    result = store_function()(block, target, *args, **kwargs)
    if list(map(zlib.crc32, arrays)) != before:
        raise _refusal(target)
    return result


def _is_in_memory(target: Any) -> bool:
    import numpy as np

    if isinstance(target, np.memmap):
        # A copy has no mode. One that this very task has opened does reach its file.
        return target.mode not in ("r+", "w+")
    # The arrays of NumPy, SciPy, pandas, xarray and PyTorch have a priority. Zarr's have a store.
    is_array = hasattr(type(target), "__array_priority__") or isinstance(target, list | dict | bytearray)
    return is_array or type(getattr(target, "store", None)).__name__ == "MemoryStore"


def _refusal(target: Any) -> TypeError:
    return TypeError(
        f"cannot store into this {type(target).__name__}: tasks run in other processes, and would change only their "
        "copies of it; write `target[...] = x.compute()`, or store to files, as `to_zarr` and `to_npy_stack` do"
    )
