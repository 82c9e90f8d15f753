"""What an executor runs for a batch of calls.

It must not import joblib, whose import loads the backend, which imports this.
"""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Shared:
    """Stands in a batch for an argument that was uploaded apart."""

    index: int


class Batch:
    """A batch of joblib's calls, with its large arguments taken out."""

    def __init__(self, calls: Any, take_out: Callable[[Any], Any]) -> None:
        self.calls = copy.copy(calls)
        self.calls.items = _map_arguments(calls.items, take_out)


def joblib_batch(batch: Batch, *shared: Any) -> Any:
    calls = batch.calls
    calls.items = _map_arguments(calls.items, lambda value: shared[value.index] if type(value) is Shared else value)
    return calls()


def _map_arguments(items: Iterable[Any], change: Callable[[Any], Any]) -> list[Any]:
    return [
        (function, [change(value) for value in args], {name: change(value) for name, value in kwargs.items()})
        for function, args, kwargs in items
    ]
