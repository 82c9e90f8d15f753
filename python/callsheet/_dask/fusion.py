"""Decides which nodes of a graph run as one task, so that their results pass as objects.

A node joins the task that alone reads it, if both belong to one block of a collection. Delayed calls do not join, nor
do the blocks that a node combines, since they can run at the same time.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any


def fuse(
    needs: Mapping[Any, Sequence[Any]],
    written: Callable[[Any], Iterable[Any]],
    kept: Collection[Any],
    options_of: Callable[[Any], Any],
) -> dict[Any, list[Any]]:
    """Gives the keys of each task, by its last one.

    `needs` has the keys that each node reads, and every node after those. `written` gives the same keys as the node
    has them, which may be aliases. A key in `kept` ends its task.
    """
    readers: dict[Any, list[Any]] = {}
    #: Nodes that are combined with others which can run at the same time.
    combined: set[Any] = set()
    #: How many times blocks have been combined on the way to each node.
    stages: dict[Any, int] = {}
    sizes = Counter(map(_layer, needs))
    for key, inputs in needs.items():
        stage = 0
        for each in inputs:
            readers.setdefault(each, []).append(key)
            stage = max(stage, stages.get(each, 0))
        if len(inputs) > 1:
            is_reduction = False
            for keys in (inputs, list(written(key))):
                if len(layers := Counter(map(_layer, keys))) < len(inputs):
                    combined.update(
                        each for each, as_read in zip(inputs, keys, strict=True) if layers[_layer(as_read)] > 1
                    )
                    is_reduction = True
            stage += is_reduction
            # With only one block, its inputs are all that can run at once.
            if sizes[_layer(key)] == 1:
                combined.update(inputs)
        stages[key] = stage
    can_wait = _those_that_can_wait(needs, readers, combined)
    ends: dict[Any, Any] = {}
    for key in reversed(list(needs)):
        ends[key] = key
        if key in kept or key in combined or type(key) is not tuple:
            continue
        end = ends[readers[key][0]]
        if (
            all(ends[reader] == end and type(reader) is tuple for reader in readers[key])
            and (stages[key] == stages[end] or key in can_wait)
            and options_of(key) == options_of(end)
        ):
            ends[key] = end
    tasks: dict[Any, list[Any]] = {}
    for key in needs:
        tasks.setdefault(ends[key], []).append(key)
    return tasks


def _layer(key: Any) -> Any:
    return key[0] if type(key) is tuple and key else key


def _those_that_can_wait(
    needs: Mapping[Any, Sequence[Any]], readers: Mapping[Any, Sequence[Any]], combined: Collection[Any]
) -> set[Any]:
    """The nodes that can be put off to a later stage without keeping more in memory.

    Each input of such a node is stored anyway, is put off with it, or is shared out among the nodes of its layer.
    """
    reads = Counter((key, _layer(reader)) for key, all_readers in readers.items() for reader in all_readers)
    found: set[Any] = set()
    for key, inputs in needs.items():
        if all(
            each not in combined
            and (each not in needs or (each in found and len(readers[each]) == 1) or reads[each, _layer(key)] > 1)
            for each in inputs
        ):
            found.add(key)
    return found
