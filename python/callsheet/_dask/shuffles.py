"""Has Dask's shuffles and rechunks use an exchange of one stage while a client is open."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import dask
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from tlz import concat, groupby

from callsheet import _context
from callsheet._dask import compat
from callsheet._dask.default import has_client
from callsheet._dask.exchange import Share, gather, take_as_tuple
from callsheet._dask.hooks import wrap

_OTHERWISE = "its shuffles take more tasks than they need"


@functools.cache
def install() -> None:
    wrap(*compat.FRAME_SHUFFLE, _frame_layer, _OTHERWISE)
    for module, path, parameter in compat.FRAME_METHOD_CHOICES:
        wrap(module, path, functools.partial(_lower_frame, parameter), "method='p2p' fails")
    for module, path in compat.RECHUNK_PLANS:
        wrap(module, path, _plan_rechunk, _OTHERWISE)
    wrap(*compat.RECHUNK_STEP, _rechunk_step, _OTHERWISE)
    wrap(*compat.BAG_SHUFFLE, _group_bag, _OTHERWISE)


def _may_run_here() -> bool:
    """On another scheduler with several processes, an exchange would pass everything through one task."""
    chosen = dask.config.get("scheduler", None)
    names = ("callsheet", "distributed", "dask.distributed") if _context.is_distributed else ("callsheet",)
    return has_client() and (not isinstance(chosen, str) or chosen in names)


def _frame_layer(original: Callable[..., Any], expr: Any) -> Any:
    from callsheet._dask import frames

    shuffle = compat.FrameShuffle.of(expr) if _may_run_here() else None
    return original(expr) if shuffle is None else frames.layer(shuffle)


def _lower_frame(parameter: str, original: Callable[..., Any], expr: Any) -> Any:
    chosen = getattr(expr, parameter, None) or dask.config.get("dataframe.shuffle.method", None)
    if (
        chosen == "p2p"
        and _may_run_here()
        and (changed := expr.substitute_parameters({parameter: "tasks"})) is not expr
    ):
        return changed
    return original(expr)


def _plan_rechunk(
    original: Callable[..., Any],
    x: Any,
    chunks: Any = "auto",
    threshold: Any = None,
    block_size_limit: Any = None,
    balance: bool = False,
    method: str | None = None,
) -> Any:
    """Dask adds steps to keep its graph small, unless the threshold is out of reach."""
    if _may_run_here() and (method or dask.config.get("array.rechunk.method", None)) in ("tasks", "p2p"):
        has_sizes = all(size > 0 for axis in x.chunks for size in axis)
        is_staged = method == "tasks" or (method is None and threshold is not None) or not has_sizes
        method, threshold = "tasks", threshold if is_staged else math.inf
    return original(x, chunks, threshold, block_size_limit, balance, method)


def _rechunk_step(original: Callable[..., Any], x: Any, chunks: Any) -> Any:
    from callsheet._dask import rechunk

    exchanged = rechunk.by_exchange(x, chunks) if _may_run_here() else None
    return original(x, chunks) if exchanged is None else exchanged


def _group_bag(original: Callable[..., Any], bag: Any, grouper: Any, *args: Any, **kwargs: Any) -> Any:
    if not _may_run_here() or args or any(kwargs.values()):
        return original(bag, grouper, *args, **kwargs)
    token, count = tokenize(bag, grouper, "exchange"), bag.npartitions
    name, gathered = f"shuffle-{token}", (f"shuffle-gather-{token}", 0)
    splits = [(f"shuffle-split-{token}", number) for number in range(count)]
    # A grouper must not be taken for a key or a task.
    split = functools.partial(_split_items, grouper=grouper, count=count)
    layer: dict[Any, Any] = {key: (split, (bag.name, key[1])) for key in splits} | gather(gathered, splits)
    for number in range(count):
        layer[name, number] = _join_items, take_as_tuple(Share(gathered, number, count))
    return type(bag)(HighLevelGraph.from_collections(name, layer, dependencies=[bag]), name, count)


def _split_items(items: Iterable[Any], grouper: Any, count: int) -> list[list[tuple[Any, list[Any]]]]:
    parts: list[list[tuple[Any, list[Any]]]] = [[] for _ in range(count)]
    for key, group in groupby(grouper, items).items():
        parts[int(tokenize(key), 16) % count].append((key, group))
    return parts


def _join_items(parts: list[list[tuple[Any, list[Any]]]]) -> list[tuple[Any, list[Any]]]:
    groups: dict[Any, list[Any]] = {}
    for key, group in concat(parts):
        groups.setdefault(key, []).extend(group)
    return list(groups.items())
