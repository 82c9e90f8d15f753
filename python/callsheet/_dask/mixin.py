"""The client's methods for Dask's collections."""

from typing import Any


class CollectionsMixin:
    def _collections_start(self, set_as_default: bool) -> None:
        """Called when the client has connected."""

    def _collections_stop(self) -> None:
        """Called when the client closes."""


def futures_of_collection(collection: Any) -> list[Any]:
    """The futures in a collection's graph."""
    from callsheet.future import Future

    return [value for value in collection.__dask_graph__().values() if isinstance(value, Future)]
