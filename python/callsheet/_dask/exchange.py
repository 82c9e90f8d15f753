"""An all-to-all exchange, as a Dask graph whose size grows with the sum of its two sides.

Each source splits its block into a list, one node gathers those lists, and each destination takes its share of that.
Any scheduler can run it. Ours gathers nothing: the lists become results in parts, and each part travels alone.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from dask.task_spec import Alias, Task, TaskRef

from callsheet._dask.compat import subgraph_of


class Share(NamedTuple):
    """One part of each list that a node gathers."""

    key: Any
    part: int
    part_count: int


def gather(key: tuple[str, int], sources: Sequence[Any]) -> dict[Any, Any]:
    """Its nodes. The sources must all differ, and each must give a list of the same length.

    The key is like those of blocks, so that the graph's keys can still be sorted.
    """
    return {key: (_gather, *sources), _guard(key): None}


def take(share: Share) -> Task:
    """Gives that part of each source, in their order."""
    return Task(None, _take, TaskRef(share.key), share.part, share.part_count, TaskRef(_guard(share.key)))


def take_as_tuple(share: Share) -> tuple[Any, ...]:
    """The same in Dask's older form, the only one whose keys `clone` and `bind` rename."""
    return _take, *share, _guard(share.key)


def _guard(key: tuple[str, int]) -> tuple[str, int]:
    """A second input, without which Dask would fuse the gathering into a lone destination."""
    return f"guard-{key[0]}", key[1]


def _gather(*lists: Sequence[Any]) -> Sequence[Sequence[Any]]:
    return lists


def _take(lists: Sequence[Sequence[Any]], part: int, _count: int, _guard: None) -> list[Any]:
    return [parts[part] for parts in lists]


def _key_of(argument: Any) -> Any:
    return argument.target if type(argument) is Alias else argument.key if type(argument) is TaskRef else None


def sources_of(node: Any) -> list[Any] | None:
    """The keys that it gathers, if it does."""
    keys = list(map(_key_of, node.args)) if getattr(node, "func", None) is _gather else [None]
    return None if None in keys else keys


def shares_in(node: Any) -> Iterator[Share]:
    """Also those of the nodes that Dask has fused into it."""
    if (share := share_of(node)) is not None:
        yield share
    elif isinstance(node, Task) and node.dependencies:
        subgraph = subgraph_of(node)
        for inner in (*node.args, *node.kwargs.values()) if subgraph is None else subgraph[0].values():
            yield from shares_in(inner)


def share_of(node: Any) -> Share | None:
    if getattr(node, "func", None) is _take and (key := _key_of(node.args[0])) is not None:
        return Share(key, *node.args[1:3])
    return None
