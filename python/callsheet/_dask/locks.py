"""Gives Dask and xarray a lock of the whole cluster when they write to a file.

Both ask whether the scheduler is `distributed`, and take any other for threads in one process. The lock that they then
choose would let executors write to one HDF5 or netCDF file at once. Neither has a hook, so we wrap what they ask.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from dask.base import get_scheduler

import callsheet
from callsheet._dask import default
from callsheet._dask.compat import DASK_LOCK_CHOICES, XARRAY_LOCK_CHOICES, XARRAY_SCHEDULER_CHECKS
from callsheet._dask.hooks import wrap


def _client_of(scheduler: Any) -> callsheet.Client | None:
    get = get_scheduler(scheduler=scheduler)
    if get is default.scheduler:
        return callsheet.get_client()
    owner = getattr(get, "__self__", None)
    return owner if isinstance(owner, callsheet.Client) else None


def _dask_lock(original: Callable[..., Any], collection: Any = None, scheduler: Any = None) -> Any:
    client = _client_of(scheduler)
    return original(collection, scheduler) if client is None else callsheet.Lock(client=client)


def _xarray_scheduler(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    # That answer also makes xarray close the file after each write.
    return original(*args, **kwargs) if _client_of(None) is None else "distributed"


def _xarray_lock_type(original: Callable[..., Any], scheduler: str | None = None) -> Any:
    return original(scheduler) if _client_of(None) is None else callsheet.Lock


@functools.cache
def install() -> None:
    """The wrappers stay, and change nothing under any other scheduler."""
    wrappers: list[tuple[list[tuple[str, str]], Callable[..., Any]]] = [
        (DASK_LOCK_CHOICES, _dask_lock),
        (XARRAY_SCHEDULER_CHECKS, _xarray_scheduler),
        (XARRAY_LOCK_CHOICES, _xarray_lock_type),
    ]
    for places, wrapper in wrappers:
        for module, name in places:
            wrap(module, name, wrapper, "its writes get no lock of the cluster")
