"""Points Dask and joblib at callsheet while a client is open, and in executors."""

from __future__ import annotations

import contextlib
import sys
import threading
import warnings
from typing import Any, cast

from callsheet import _context
from callsheet._on_import import on_import

_NAME = "callsheet"
#: A program written for `distributed` may ask for it by name.
_BORROWED_NAMES = ("distributed", "dask.distributed")

_lock = threading.RLock()
#: The old value of each setting that we have changed.
_before: dict[str, Any] = {}


class _DefaultClient:
    """Has the shape that `dask.compute` and `dask.persist` look for."""

    def __call__(self, graph: Any, keys: Any, **options: Any) -> Any:
        return self._client().get(graph, keys, **options)

    def persist(self, collections: Any, **options: Any) -> Any:
        return self._client().persist(collections, **options)

    @staticmethod
    def _client() -> Any:
        client = _context.get_client()
        if client.asynchronous:
            raise RuntimeError("an asynchronous client cannot block; use `await client.compute(collection)`")
        return client


scheduler = _DefaultClient()


def has_client() -> bool:
    return _context.worker is not None or bool(_context.clients)


def as_scheduler() -> contextlib.AbstractContextManager[Any]:
    """Overrides the user's choice of a scheduler in a `with` block."""
    dask = sys.modules.get("dask")
    if dask is None or dask.config.get("scheduler", None) == _chosen_name():
        return contextlib.nullcontext()
    return cast(contextlib.AbstractContextManager[Any], dask.config.set(scheduler=_chosen_name()))


def _chosen_name() -> str:
    return "dask.distributed" if _context.is_distributed else _NAME


def follow_clients() -> None:
    """Call this whenever a client opens or closes. Each library is dealt with once it has been imported."""
    on_import("dask", _configure)
    on_import("joblib", _register_backend)
    on_import("h5py", _register_hdf5)
    on_import("distributed.client", _register_distributed)


def _register_backend() -> None:
    from callsheet._joblib import backend

    backend.register()


def _register_hdf5() -> None:
    from callsheet._dask import hdf5

    hdf5.register()


def _register_distributed() -> None:
    from callsheet._dask import distributed

    if not _context.is_distributed:
        distributed.register()


def _configure() -> None:
    in_executor = _context.worker is not None
    is_open, is_default = has_client(), in_executor or bool(_context.defaults)
    if sys.is_finalizing() or not (is_open or _before):
        return
    try:
        from callsheet._dask.compat import named_schedulers
    except ImportError as error:
        # The rest of callsheet needs no Dask, so this must not fail the client or the import.
        warnings.warn(f"Dask's collections will not run on the cluster: {error}", stacklevel=2)
        return
    from callsheet._dask import corrections, locks, shuffles, store

    corrections.install()
    locks.install()
    shuffles.install()
    on_import("dask.array", store.register)
    with _lock:
        named_schedulers[_NAME] = scheduler
        for name in _BORROWED_NAMES:
            if is_default and not _context.is_distributed:
                named_schedulers[name] = scheduler
            else:
                named_schedulers.pop(name, None)
        _set("scheduler", _chosen_name(), is_default)
        # These are the methods that `shuffles` stands in for. The disk shuffle works only on one host.
        _set("dataframe.shuffle.method", "tasks", is_open)
        _set("array.rechunk.method", "tasks", is_open)


def _set(name: str, value: str, wanted: bool) -> None:
    import dask

    current = dask.config.get(name, None)
    if wanted and name not in _before:
        _before[name] = current
        dask.config.set({name: value})
    elif not wanted and name in _before:
        before = _before.pop(name)
        # The user may have chosen something else meanwhile.
        if current == value:
            dask.config.set({name: before})
