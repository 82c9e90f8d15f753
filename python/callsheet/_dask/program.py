"""Writes the nodes of one task as a program for `call.py`: plain lists, which are quick to pickle and to run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dask.task_spec import Alias, DataNode, Task, TaskRef

from callsheet._dask.call import Source, Step, private_copy, run_node, same
from callsheet._dask.compat import GraphNode, subgraph_of
from callsheet._dask.exchange import Share, share_of

_TASK_CALL = Task.__call__


def constant(value: Any) -> Source:
    return same, [value], {}, []


class Program:
    def __init__(self, input_count: int, shares: Mapping[Share, slice]) -> None:
        """`shares` has the inputs that are parts, where those come alone."""
        self.steps: list[Step] = []
        self._input_count = input_count
        self._shares = shares
        #: The latest step that reads each value.
        self._last_reads: dict[int, int] = {}

    def write(
        self,
        nodes: Sequence[tuple[Any, Any]],
        known: dict[Any, Source],
        spares: Mapping[Any, list[int]],
        resolve: Callable[[Any], Any],
    ) -> list[Step]:
        """`known` has the sources of the keys that the nodes read and do not make, and `spares` further inputs with
        the same values. The last node gives the result.
        """
        readers = Counter(resolve(key) for _, node in nodes for key in node.dependencies) if len(nodes) > 1 else None
        for position, (key, node) in enumerate(nodes, 1):
            scope: dict[Any, Source] = {}
            for dependency in node.dependencies:
                source = known.get(resolved := resolve(dependency))
                if readers is not None and type(source) is int:
                    readers[resolved] -= 1
                    # No node may see another's writes to its input.
                    if readers[resolved] and spares.get(resolved):
                        source = spares[resolved].pop()
                    elif readers[resolved]:
                        source = self._add_step((private_copy, [None], {}, [(0, source)]))
                if source is not None:
                    scope[dependency] = source
            known[key] = self._add_step(self._source(node, scope), is_passed_on=position < len(nodes))
        if len(self.steps) > 1:
            for number, step in self._last_reads.items():
                self.steps[step][1].append(number)
        return self.steps

    def _add_step(self, source: Source, *, is_passed_on: bool = False) -> int:
        self._note_reads(source)
        self.steps.append((source, [], is_passed_on))
        return self._input_count + len(self.steps) - 1

    def _note_reads(self, source: Source) -> None:
        if type(source) is int:
            self._last_reads[source] = len(self.steps)
        elif type(source) is tuple:
            for _, inner in source[3]:
                self._note_reads(inner)
        elif type(source) is slice:
            self._last_reads.update(dict.fromkeys(range(source.start, source.stop), len(self.steps)))

    def _source(self, node: Any, scope: Mapping[Any, Source]) -> Source:
        if not isinstance(node, Task) or type(node).__call__ is not _TASK_CALL:
            return self._other_source(node, scope)
        if self._shares and (inputs := self._shares.get(share_of(node))) is not None:  # type: ignore[arg-type]
            return inputs
        if (subgraph := subgraph_of(node)) is not None:
            return self._subgraph(*subgraph, scope)
        args, kwargs = list(node.args), dict(node.kwargs)
        holes: list[tuple[int | str, Source]] = []
        for position, argument in enumerate(node.args):
            if isinstance(argument, (GraphNode, TaskRef)):
                args[position] = None
                holes.append((position, self._source(argument, scope)))
        for name, argument in node.kwargs.items():
            if isinstance(argument, (GraphNode, TaskRef)):
                kwargs[name] = None
                holes.append((name, self._source(argument, scope)))
        return node.func, args, kwargs, holes

    def _other_source(self, node: Any, scope: Mapping[Any, Source]) -> Source:
        if isinstance(node, TaskRef):
            return scope[node.key]
        if type(node) is Alias:
            return scope[node.target]
        if type(node) is DataNode:
            return constant(node.value)
        if not isinstance(node, GraphNode):
            return constant(node)
        keys = list(node.dependencies)
        args = [node, {}, {key: slot for slot, key in enumerate(keys)}, *[None] * len(keys)]
        return run_node, args, {}, [(slot, scope[key]) for slot, key in enumerate(keys, 3)]

    def _subgraph(
        self, nodes: Mapping[Any, Any], output: Any, arguments: Mapping[Any, Any], outer: Mapping[Any, Source]
    ) -> Source:
        """Nodes that Dask has fused share their values, as they do on every scheduler."""
        scope: dict[Any, Source] = {}
        for key, argument in arguments.items():
            # What is read in parts has no source.
            if isinstance(argument, TaskRef) and argument.key not in outer:
                scope[key] = constant(None)
                continue
            source = self._source(argument, outer)
            scope[key] = source if type(source) is int else self._add_step(source)
        stack = [output]
        while stack:
            key = stack[-1]
            if key in scope:
                stack.pop()
            elif missing := [dependency for dependency in nodes[key].dependencies if dependency not in scope]:
                if len(stack) > len(nodes) * (len(nodes) + 1):
                    raise RuntimeError(f"Cycle detected at the key {key!r}")
                stack += missing
            elif len(stack) == 1:
                return self._source(nodes[key], scope)
            else:
                source = self._source(nodes[key], scope)
                scope[key] = source if type(source) is int else self._add_step(source)
        return scope[output]
