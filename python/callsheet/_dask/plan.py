"""Reduces a Dask graph to the tasks that must run, in the order to submit them.

Keys belong to one graph. The only results shared between graphs are those that a future holds.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from dask.order import order
from dask.task_spec import Alias

from callsheet._dask.compat import Graph, to_nodes


class MissingKey(KeyError):
    def __str__(self) -> str:
        return (
            f"{self.args[0]!r} is neither in the graph nor held by this client; "
            "if it was persisted, its future was released or belongs to another client"
        )


@dataclass
class Plan:
    #: The nodes to run, by key. Each comes after those it needs, and none is an alias.
    nodes: dict[Any, Any]
    #: What the cluster already holds, by key.
    held: dict[Any, Any]
    #: For each alias, the key in `nodes` or `held` that it leads to.
    aliases: dict[Any, Any]

    def resolve(self, key: Any) -> Any:
        return self.aliases.get(key, key)


class _Keys:
    """The values that count as references in an old-style task."""

    def __init__(self, graph: Graph, find: Callable[[Any], Any]) -> None:
        self.tasks, self.find = graph.tasks, find
        # A string in a bag is data, even if some future has it for a key.
        self.held_types = (str, tuple) if graph.is_handwritten else (tuple,)

    def __contains__(self, key: object) -> bool:
        return key in self.tasks or (isinstance(key, self.held_types) and self.find(key) is not None)


def make_plan(graph: Graph, outputs: Iterable[Any], find: Callable[[Any], Any]) -> Plan:
    """`find` gives the live future of a key, or None."""
    every = to_nodes(graph.tasks, _Keys(graph, find))
    needed: dict[Any, Any] = {}
    held: dict[Any, Any] = {}
    stack = list(outputs)
    while stack:
        key = stack.pop()
        if key in needed or key in held:
            continue
        if (future := find(key)) is not None:
            held[key] = future
        elif key in every:
            needed[key] = every[key]
            stack.extend(every[key].dependencies)
        else:
            raise MissingKey(key)

    plan = Plan({}, held, {})
    for key in _in_order(needed):
        node = needed[key]
        if isinstance(node, Alias):
            plan.aliases[key] = plan.resolve(node.target)
        else:
            plan.nodes[key] = node
    return plan


def _in_order(nodes: dict[Any, Any]) -> Iterator[Any]:
    """Follows `dask.order`, which keeps memory low and refuses cycles, but may rank a node before its inputs."""
    ranks = order(nodes)
    left = set(nodes)
    for first in sorted(nodes, key=ranks.__getitem__):
        stack = [first]
        while stack:
            key = stack[-1]
            if key not in left:
                stack.pop()
            elif missing := [dependency for dependency in nodes[key].dependencies if dependency in left]:
                stack.extend(sorted(missing, key=ranks.__getitem__, reverse=True))
            else:
                left.remove(key)
                yield key
