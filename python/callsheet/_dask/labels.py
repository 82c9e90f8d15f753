"""Labels the tasks of a graph so that a task which runs again, and builds it anew, gives each the same label.

Neither keys nor the order of submission would do: keys may be random, and `dask.order` breaks its ties by them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from dask.task_spec import Alias, Task, TaskRef
from dask.utils import key_split

from callsheet._dask.plan import Plan


def stable_labels(plan: Plan, outputs: Iterable[Any]) -> dict[Any, str]:
    """A label is the key without its token. Equal ones are numbered along the arguments of the outputs."""
    labels: dict[Any, str] = {}
    counts: Counter[str] = Counter()
    stack = list(outputs)
    while stack:
        key = plan.resolve(stack.pop())
        if key in plan.nodes and key not in labels:
            stem = f"{key_split(key)}{key[1:] if isinstance(key, tuple) else ''}"
            counts[stem] += 1
            labels[key] = f"{stem} {counts[stem]}"
            stack.extend(_references(plan.nodes[key]))
    return labels


def _references(argument: Any) -> Iterator[Any]:
    """Unlike a node's `dependencies`, they are in the order in which they were written."""
    if isinstance(argument, TaskRef):
        yield argument.key
    elif isinstance(argument, Alias):
        yield argument.target
    elif isinstance(argument, Task) and argument.dependencies:
        for inner in (*argument.args, *argument.kwargs.values()):
            yield from _references(inner)
