"""Everything that we take from Dask outside its documented interface.

When a release of Dask moves something, this is the module to change. Importing it imports Dask.
"""

from __future__ import annotations

import contextlib
import gc
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import dask

#: The first release in which `dask.persist` hands its collections to the scheduler.
OLDEST = (2026, 1)

_release = tuple(int(part) for part in re.findall(r"\d+", dask.__version__)[:2])
# A checkout without tags calls itself 0.0 or "unknown".
if (1, 0) <= _release < OLDEST:
    raise ImportError(
        f"callsheet needs Dask {OLDEST[0]}.{OLDEST[1]} or later, but {dask.__version__} is installed; "
        "run `pip install --upgrade dask`"
    )

from dask import base  # noqa: E402
from dask._collections import new_collection  # noqa: E402
from dask._expr import Expr, FinalizeCompute, HLGExpr  # noqa: E402
from dask._task_spec import GraphNode as GraphNode  # noqa: E402
from dask._task_spec import _execute_subgraph, convert_legacy_graph  # noqa: E402
from dask.core import flatten  # noqa: E402
from dask.highlevelgraph import HighLevelGraph  # noqa: E402

#: What `scheduler="name"` looks up.
named_schedulers: dict[str, Any] = base.named_schedulers

#: The functions that `locks` wraps, by module and name.
DASK_LOCK_CHOICES = [("dask.array.core", "get_scheduler_lock"), ("dask.dataframe.io.hdf", "get_scheduler_lock")]
XARRAY_LOCK_CHOICES = [("xarray.backends.locks", "_get_lock_maker")]
XARRAY_SCHEDULER_CHECKS = [("xarray.backends.writers", "get_dask_scheduler")]


#: What `shuffles` wraps.
FRAME_SHUFFLE = "dask.dataframe.dask_expr._shuffle", "TaskShuffle._layer"
#: Each with the parameter that may say "p2p".
FRAME_METHOD_CHOICES = [
    ("dask.dataframe.dask_expr._shuffle", "Shuffle._lower", "method"),
    ("dask.dataframe.dask_expr._merge", "Merge._lower", "shuffle_method"),
]
RECHUNK_PLANS = [("dask.array.rechunk", "rechunk"), ("dask.array", "rechunk")]
RECHUNK_STEP = "dask.array.rechunk", "_compute_rechunk"
BAG_SHUFFLE = "dask.bag.core", "groupby_tasks"

#: What `corrections` wraps.
UNPACKING = "dask.base", "unpack_collections"
PARQUET_FILTERS = "dask.dataframe.io.parquet.arrow", "_filters_to_expression"


def optimizer_of(collection: Any) -> Any:
    """What `dask.compute` groups its collections by. Those that are made of expressions have none."""
    from dask.delayed import Delayed

    # A delayed value has every attribute.
    if not isinstance(collection, Delayed):
        has_parts = getattr(collection, "__dask_exprs__", lambda: None)()
        if has_parts or isinstance(getattr(collection, "expr", None), Expr):
            return None
    return getattr(collection, "__dask_optimize__", None)


def look_for_distributed_again() -> None:
    """Dask remembers that it has looked for that package in vain."""
    base._DISTRIBUTED_AVAILABLE = None


def subgraph_of(task: Any) -> tuple[dict[Any, Any], Any, dict[Any, Any]] | None:
    """The nodes that Dask has fused into a task, the key of its result, and its arguments by their keys."""
    if task.func is not _execute_subgraph or type(task.args[0]) is not dict or type(task.args[2]) not in (tuple, list):
        return None
    return task.args[0], task.args[1], dict(zip(task.args[2], task.args[3:], strict=False))


@dataclass
class FrameShuffle:
    """What a shuffle of a dataframe has to do."""

    name: str
    sources: list[Any]
    #: An empty frame like the sources.
    meta: Any
    #: It has the number of each row's destination.
    column: str
    count: int
    #: The numbers of the destinations that are needed.
    wanted: Sequence[int]
    ignores_index: bool

    @classmethod
    def of(cls, shuffle: Any) -> FrameShuffle | None:
        """`None` if the program has asked for stages."""
        if (shuffle.options or {}).get("max_branch") or shuffle.partitioning_index != "_partitions":
            return None
        frame = shuffle.frame
        # Dask joins partitions first only to keep its graph small.
        if type(frame).__name__ == "RepartitionToFewer":
            frame = frame.frame
        sources = [(frame._name, number) for number in range(frame.npartitions)]
        wanted = list(shuffle._partitions)
        return cls(
            shuffle._name, sources, frame._meta, "_partitions", shuffle.npartitions_out, wanted, shuffle.ignore_index
        )


def split_frame(frame: Any, column: str, count: int, ignores_index: bool) -> Mapping[int, Any]:
    """For any kind of frame."""
    from dask.dataframe.shuffle import shuffle_group

    pieces: Mapping[int, Any] = shuffle_group(frame, column, 0, count, count, ignores_index, count)
    return pieces


def join_frames(frames: list[Any], ignores_index: bool) -> Any:
    from dask.dataframe.core import _concat

    return _concat(frames, ignores_index)


def overlaps(old_chunks: Any, new_chunks: Any) -> list[list[list[tuple[int, slice]]]]:
    """For each axis and each new chunk, the old chunks that it takes from, each with its slice."""
    from dask.array.rechunk import old_to_new

    found: list[list[list[tuple[int, slice]]]] = old_to_new(old_chunks, new_chunks)
    return found


def join_blocks(blocks: list[Any], shape: Sequence[int]) -> Any:
    from dask.array.core import concatenate_shaped

    return concatenate_shaped(blocks, shape)


def store_function() -> Any:
    """What `da.store` runs for each block, with that and the target as its first arguments."""
    from dask.array.core import load_store_chunk

    return load_store_chunk


@contextlib.contextmanager
def without_collection() -> Iterator[None]:
    """A large graph is millions of objects that are no garbage, which the collector would walk again and again."""
    was_enabled = gc.isenabled()
    if was_enabled:
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@dataclass
class Graph:
    """Tasks by key, in either of Dask's forms, and each annotation's value by key."""

    tasks: dict[Any, Any] = field(default_factory=dict)
    annotations: dict[str, dict[Any, Any]] = field(default_factory=dict)
    #: Whether it came as a plain mapping.
    is_handwritten: bool = False

    @without_collection()
    def add(self, source: Any) -> None:
        """Takes in an expression, a high-level graph or a plain mapping."""
        if isinstance(source, HighLevelGraph):
            self.tasks.update(source.to_dict())
            self._annotate_layers(source)
        elif hasattr(source, "__dask_graph__"):
            self.tasks.update(source.__dask_graph__())
            for name, values in getattr(source, "__dask_annotations__", dict)().items():
                self.annotations.setdefault(name, {}).update(values)
        else:
            self.tasks.update(source)
            self.is_handwritten = True

    def _annotate_layers(self, graph: Any) -> None:
        for layer in graph.layers.values():
            for name, value in (layer.annotations or {}).items():
                values = self.annotations.setdefault(name, {})
                values.update((key, value(key) if callable(value) else value) for key in layer)


def to_nodes(tasks: Mapping[Any, Any], keys: Container[Any]) -> dict[Any, Any]:
    """Turns old-style tuples and raw data into nodes. A value found in `keys` counts as a reference."""
    nodes: dict[Any, Any] = convert_legacy_graph(tasks, keys)
    return nodes


def finalized(collections: Sequence[Any], optimize: bool) -> tuple[Graph, list[Any]]:
    """One graph for the collections, and for each of them the key of its whole result."""
    graph, keys = Graph(), [None] * len(collections)
    for positions, group in _groups(collections, optimize):
        expr = FinalizeCompute(group).optimize()
        graph.add(expr)
        for position, key in zip(positions, flatten(expr.__dask_keys__()), strict=True):
            keys[position] = key
    return graph, keys


@dataclass
class Blocks:
    """The keys of a collection's blocks, and the way back from them to a collection."""

    keys: list[Any]
    collection: Any
    #: The optimised expression, if the collection is made of one.
    expr: Any

    def rebuild(self, blocks: Mapping[Any, Any]) -> Any:
        own = {key: blocks[key] for key in self.keys}
        if hasattr(self.expr, "exprs") and hasattr(self.collection, "__dask_rebuild_from_exprs__"):
            return base._rebuild_composite_collection(self.collection, self.expr, own, cull_to_child_keys=True)
        # Optimising a dataframe can change its partitions, so the original no longer describes them.
        source = self.collection if self.expr is None else new_collection(self.expr)
        rebuild, state = source.__dask_postpersist__()
        return rebuild(own, *state)


def in_blocks(collections: Sequence[Any], optimize: bool) -> tuple[Graph, list[Blocks]]:
    """One graph for the collections, and the blocks of each."""
    graph, found = Graph(), {}
    for positions, group in _groups(collections, optimize):
        expr = group.optimize()
        graph.add(expr)
        parts = [None] * len(positions) if isinstance(group.operands[0], HLGExpr) else expr.operands
        for position, keys, part in zip(positions, expr.__dask_keys__(), parts, strict=True):
            found[position] = Blocks(list(flatten(keys)), collections[position], part)
    return graph, [found[position] for position in range(len(collections))]


def _groups(collections: Sequence[Any], optimize: bool) -> list[tuple[list[int], Any]]:
    """Splits collections by optimiser. Left to do that itself, Dask returns their keys out of order."""
    whole = base.collections_to_expr(list(collections), optimize)
    groups: dict[Any, list[int]] = {}
    for position, part in enumerate(whole.operands):
        optimizer = part.low_level_optimizer if isinstance(part, HLGExpr) else Expr
        groups.setdefault(optimizer, []).append(position)
    return [(positions, type(whole)(*(whole.operands[at] for at in positions))) for positions in groups.values()]
