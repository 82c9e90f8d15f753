"""The client's methods for Dask's collections. Importing this module does not import Dask."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, cast

from callsheet._asynchronous import awaitable
from callsheet._failures import releases_on_error
from callsheet._future import Future
from callsheet._options import ANNOTATIONS
from callsheet._reference import Key

if TYPE_CHECKING:
    from callsheet._client.client import Client

#: These ask for what always happens: tasks start in order, data comes from its worker, and xarray flushes its file.
#: The last is for Dask's local schedulers.
_ALWAYS_MET = ("fifo_timeout", "direct", "flush", "num_workers")


class CollectionsMixin:
    """Each method takes `workers`, `allow_other_workers`, `resources`, `retries` and `priority`, as `submit` does."""

    @releases_on_error
    def get(self, dsk: Any, keys: Any, *, sync: bool = True, asynchronous: bool | None = None, **options: Any) -> Any:
        """Runs a Dask graph, and returns the values of a key or of nested lists of keys in the same shape.

        With `sync=False` it returns their futures at once.
        """
        # First, because the end of this import loads the modules below.
        import dask  # noqa: F401

        from callsheet._dask.compat import Graph
        from callsheet._dask.submit import submit_graph

        client, graph = cast("Client", self), Graph()
        graph.add(dsk)
        outputs: dict[Key, None] = {}
        _map_keys(outputs.setdefault, keys)
        futures = submit_graph(client, graph, outputs, _known(options), keep=not sync)
        if not sync:
            return _map_keys(futures.__getitem__, keys)
        return cast(Any, self)._values_of(futures, keys, asynchronous=asynchronous)

    @awaitable
    def _values_of(self, futures: dict[Key, Future[Any]], keys: Any) -> Any:
        values = dict(zip(futures, cast("Client", self)._results(list(futures.values())), strict=True))
        return _map_keys(values.__getitem__, keys)

    @releases_on_error
    def compute(
        self,
        collections: Any,
        sync: bool = False,
        optimize_graph: bool = True,
        *,
        traverse: bool = True,
        **options: Any,
    ) -> Any:
        """Starts to compute a collection, or a list of them, and returns a future for the whole of each.

        Other values come back as they are; with `traverse`, containers are searched for collections. With `sync` it
        returns the results.
        """
        import dask

        from callsheet._dask.compat import finalized
        from callsheet._dask.submit import submit_graph

        client, options = cast("Client", self), _known(options)
        is_many = isinstance(collections, list | tuple | set | frozenset)
        items = list(collections) if is_many else [collections]
        if traverse:
            items = [dask.delayed(item) if isinstance(item, _CONTAINERS) else item for item in items]
        positions = [position for position, item in enumerate(items) if dask.is_dask_collection(item)]
        if positions:
            graph, keys = finalized([items[position] for position in positions], optimize_graph)
            futures = submit_graph(client, graph, keys, options, keep=True)
            for position, key in zip(positions, keys, strict=True):
                items[position] = futures[key]
        result = items if is_many else items[0]
        return client.gather(result) if sync else result

    def persist(self, collections: Any, optimize_graph: bool = True, **options: Any) -> Any:
        """Starts to compute a collection, or a list of them, and returns the same, backed by blocks on workers."""
        import dask

        from callsheet._dask.compat import in_blocks
        from callsheet._dask.submit import submit_graph

        options = _known(options)
        is_many = isinstance(collections, list | tuple | set | frozenset)
        items = list(collections) if is_many else [collections]
        for item in items:
            if not dask.is_dask_collection(item):
                raise TypeError(f"persist takes Dask collections, not {type(item).__name__}; for data, use scatter")
        if not items:
            return []
        graph, parts = in_blocks(items, optimize_graph)
        keys = [key for part in parts for key in part.keys]
        futures = submit_graph(cast("Client", self), graph, keys, options, keep=True)
        results = [part.rebuild(futures) for part in parts]
        return results if is_many else results[0]


_CONTAINERS = (list, tuple, set, dict, Iterator)


def _map_keys(function: Callable[[Key], Any], keys: Any) -> Any:
    return [_map_keys(function, item) for item in keys] if isinstance(keys, list) else function(keys)


def _known(options: Mapping[str, Any]) -> dict[str, Any]:
    """Only warns of the rest, because Dask gives every scheduler the options that were meant for any."""
    if options.get("actors"):
        raise NotImplementedError("a graph cannot start actors; pass it a handle from submit(Class, actor=True)")
    ignored = sorted(
        name for name, value in options.items() if name not in ANNOTATIONS + _ALWAYS_MET and value is not None
    )
    if ignored:
        warnings.warn(f"callsheet does not act on the options {ignored}", stacklevel=4)
    return {name: value for name, value in options.items() if name in ANNOTATIONS}


def futures_of_collection(collection: Any) -> list[Future[Any]]:
    """The futures in a collection's graph."""
    graph = collection.__dask_graph__()
    return [value for value in (graph or {}).values() if isinstance(value, Future)]
