"""Overlaps a trainer's requests with its computing."""

from __future__ import annotations

from typing import Any, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike

from callsheet.tables._arguments import (
    Keys,
    SolverOptions,
    Values,
    as_keys,
)
from callsheet.tables._handles import KeyValueTable
from callsheet.tables._pending import Pending


class Embedding:
    """Wraps a table, or a trainer of one, so that requests travel while the caller computes.

    Rows that were fetched ahead lack the pushes made since, so they can be a step staler than the table's `consistency`
    allows. The end of a `with` block flushes.
    """

    def __init__(self, table: KeyValueTable) -> None:
        if not isinstance(table, KeyValueTable):
            raise TypeError(f"an Embedding wraps a KeyValueTable, not {type(table).__name__}")
        self._table = table
        #: The handles for the rows that were last returned, and for the next.
        self._turns = table._in_turn(False), table._in_turn(True)
        self._ahead: tuple[Keys, Pending[Values]] | None = None
        self._pushed: Pending[None] | None = None

    @property
    def table(self) -> KeyValueTable:
        """The handle that it uses."""
        return self._table

    def get(self, keys: ArrayLike, next_keys: ArrayLike | None = None) -> Values:
        """Returns the rows of `keys`, and begins to fetch those of `next_keys`. Unannounced keys are fetched now."""
        # The copy is for a caller who reuses the array.
        keys, coming = as_keys(keys), None if next_keys is None else as_keys(next_keys).copy()
        ahead, self._ahead = self._ahead, None
        following, current = self._turns
        self._turns = current, following
        rows = ahead[1] if ahead is not None and np.array_equal(ahead[0], keys) else current.get_async(keys)
        if coming is not None:
            self._ahead = coming, following.get_async(coming)
        return rows.result()

    def add(
        self, keys: ArrayLike, gradients: ArrayLike, *, weight: float | None = None, **options: Unpack[SolverOptions]
    ) -> None:
        """Sends a push without waiting for it. It waits for the one before, and raises that one's error."""
        self._await_push()
        self._pushed = self._turns[0].add_async(keys, gradients, weight=weight, **options)

    def flush(self) -> None:
        """Waits for the last push, and forgets what was fetched ahead, so that the next `get` sees every push."""
        self._ahead = None
        self._await_push()

    def _await_push(self) -> None:
        pushed, self._pushed = self._pushed, None
        if pushed is not None:
            pushed.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.flush()

    def __reduce__(self) -> tuple[Any, ...]:
        return Embedding, (self.table,)
