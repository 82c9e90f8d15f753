"""Corrects results that Dask itself would get wrong on a cluster."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from callsheet._dask import compat
from callsheet._dask.default import has_client
from callsheet._dask.hooks import wrap


@functools.cache
def install() -> None:
    wrap(*compat.UNPACKING, _unpack_by_optimizer, "dask.compute may return mixed collections out of order")
    wrap(*compat.PARQUET_FILTERS, _filter_with_nan, "a Parquet filter must have None in place of np.nan")


def _unpack_by_optimizer(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Dask groups collections by optimiser and forgets their order, so it gets them in groups already."""
    collections, repack = original(*args, **kwargs)
    if len(collections) < 3 or not has_client():
        return collections, repack
    groups: dict[Any, list[int]] = {}
    for position, collection in enumerate(collections):
        groups.setdefault(compat.optimizer_of(collection), []).append(position)
    order = [position for group in groups.values() for position in group]

    def repack_in_order(results: Sequence[Any]) -> Any:
        by_position = dict(zip(order, results, strict=True))
        return repack([by_position[position] for position in range(len(order))])

    return [collections[position] for position in order], repack_in_order


def _filter_with_nan(original: Callable[..., Any], filters: Any, *args: Any, **kwargs: Any) -> Any:
    """Dask knows `np.nan` in a filter by its identity, which a pickle loses."""
    import numpy as np

    def restore(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(restore, value))
        return np.nan if type(value) is float and math.isnan(value) else value

    return original(restore(filters), *args, **kwargs)
