"""Lets an open HDF5 dataset be sent to a task, as `da.from_array(dataset)` needs. h5py itself refuses."""

from __future__ import annotations

import functools
import os
from typing import Any

from callsheet._serialization import Pickler


def _reduce(node: Any) -> tuple[Any, ...]:
    if node.file.mode != "r":
        raise TypeError(f"{node.file.filename} is open for writing, which HDF5 allows in only one process")
    return _reopen, (os.path.abspath(node.file.filename), node.name)


def _reopen(path: str, name: str) -> Any:
    import h5py

    return h5py.File(path, "r")[name]


@functools.cache
def register() -> None:
    import h5py

    Pickler.dispatch_tables = Pickler.dispatch_tables.new_child({h5py.Dataset: _reduce, h5py.Group: _reduce})
