"""Reduces a Dask graph to the tasks that must run, in the order to submit them.

Keys belong to one graph. The only results shared between graphs are those that a future holds.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import dask
from dask.order import order
from dask.task_spec import Alias, DataNode

from callsheet._dask.compat import Graph, to_nodes
from callsheet._dask.exchange import Share, shares_in, sources_of
from callsheet._dask.fusion import fuse


class MissingKey(KeyError):
    def __str__(self) -> str:
        return (
            f"{self.args[0]!r} is neither in the graph nor held by this client; "
            "if it was persisted, its future was released or belongs to another client"
        )


@dataclass
class Plan:
    #: The nodes to run, by key. None is an alias.
    nodes: dict[Any, Any]
    #: What the cluster already holds, by key.
    held: dict[Any, Any]
    #: For each alias, the key in `nodes` or `held` that it leads to.
    aliases: dict[Any, Any]
    #: The keys that each node reads, without aliases.
    needs: dict[Any, list[Any]] = field(default_factory=dict)
    #: The keys of each task's nodes, by the last of them. Each task comes after those it needs.
    tasks: dict[Any, list[Any]] = field(default_factory=dict)
    #: The sources of each node that gathers results in parts.
    groups: dict[Any, list[Any]] = field(default_factory=dict)
    #: What each node takes of those.
    shares: dict[Any, list[Share]] = field(default_factory=dict)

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


def make_plan(
    graph: Graph, outputs: Collection[Any], find: Callable[[Any], Any], options_of: Callable[[Any], Any]
) -> Plan:
    """`find` gives the live future of a key, or None. Only nodes with equal options share a task."""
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
            plan.needs[key] = [plan.resolve(dependency) for dependency in node.dependencies]
    kept = set(map(plan.resolve, outputs))
    _find_groups(plan, kept)
    if graph.is_handwritten or dask.config.get("optimization.fuse.active", None) is False:
        plan.tasks = {key: [key] for key in plan.nodes}
    else:
        kept.update(plan.groups, *plan.groups.values())
        kept.update(key for key, node in plan.nodes.items() if type(node) is DataNode or node.block_fusion)
        fused = fuse(plan.needs, lambda key: plan.nodes[key].dependencies, kept, options_of)
        plan.tasks = {key: fused[key] for key in plan.nodes if key in fused}
    return plan


def _find_groups(plan: Plan, outputs: Collection[Any]) -> None:
    """A result can be in parts only if nothing reads it whole."""
    found = {key: sources for key, node in plan.nodes.items() if (sources := sources_of(node)) is not None}
    if not found:
        return
    reads = Counter(key for needs in plan.needs.values() for key in needs)
    shares = {
        key: list(shares_in(plan.nodes[key])) for key, needs in plan.needs.items() if not found.keys().isdisjoint(needs)
    }
    shared = Counter(key for taken in shares.values() for key in {plan.resolve(share.key) for share in taken})
    for key, sources in found.items():
        members = list(map(plan.resolve, sources))
        is_private = all(each in plan.nodes and each not in outputs and reads[each] == 1 for each in members)
        if is_private and key not in outputs and shared[key] == reads[key]:
            plan.groups[key] = members
    for key, taken in shares.items():
        plan.shares[key] = [share for share in taken if plan.resolve(share.key) in plan.groups]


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
