"""The two kinds of table."""

from __future__ import annotations

import dataclasses
import json
import os
from typing import TYPE_CHECKING, Any, ClassVar, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike

from callsheet import _context, _native, _serialization
from callsheet.tables._arguments import (
    Keys,
    Options,
    SolverOptions,
    Values,
    as_keys,
    as_values,
    converted,
)
from callsheet.tables._pending import Pending

if TYPE_CHECKING:
    from callsheet._client.client import Client


@dataclasses.dataclass(frozen=True, kw_only=True)
class ShardStatistics:
    """One shard's figures."""

    worker: str
    #: Those that have been written.
    rows: int
    #: The memory of its keys, rows, solver's state and index.
    bytes: int
    pushes: int
    #: Pushes that it has ignored, because an earlier attempt at their task had made them.
    repeats: int
    keys_read: int
    keys_pushed: int
    traffic_bytes: int
    #: The mean number of steps between a caller's read of a batch and its push for it, and the most.
    staleness: float
    staleness_max: int
    #: The keys that it was sent, over those that an even split would have sent it.
    skew: float


class _Table:
    """What both kinds have in common."""

    _has_keys: ClassVar[bool]
    _client: Client
    _table: _native.Table
    #: Shards measure a push's staleness from the last read of the same turn.
    _is_odd_turn = False

    def _create(self, length: int, client: Client | None, options: Options) -> None:
        self._client = client or _context.get_client()
        self._table = _native.Table.create(self._client._connection, self._has_keys, length, converted(options))

    @classmethod
    def _of(cls, client: Client, table: _native.Table) -> Self:
        handle = cls.__new__(cls)
        handle._client, handle._table = client, table
        return handle

    def _in_turn(self, is_odd: bool) -> Self:
        handle = self._of(self._client, self._table)
        handle._is_odd_turn = is_odd
        return handle

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, client: Client | None = None, **options: Unpack[Options]) -> Self:
        """Starts a table from a file that `save` wrote. Options, such as `shards`, replace the saved ones."""
        client = client or _context.get_client()
        return cls._of(client, _native.Table.load(client._connection, cls._has_keys, path, converted(options)))

    @classmethod
    def find(cls, name: str, *, client: Client | None = None) -> Self:
        """The living table that was last given this `name`, by any client of the cluster."""
        client = client or _context.get_client()
        return cls._of(client, _native.Table.find(client._connection, cls._has_keys, name))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the options, the values and the solver's state to one file, as of one step of its trainers."""
        self._table.save(path)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Saves the values without the solver's state, for `Weights` to serve."""
        self._table.export(path)

    @property
    def shards(self) -> int:
        """How many actors share the values."""
        return self._table.shards()

    def trainer(self, index: int) -> Self:
        """Joins as the trainer with this index, from 0, and returns the handle to train through.

        It leaves at the end of a `with` block, at `leave`, when it is garbage, or when its task succeeds. If its task
        fails, the others wait for that to be run again.
        """
        return self._of(self._client, self._table.trainer(index))

    def barrier(self) -> None:
        """Waits until every trainer is here or has left. All that they pushed has then been applied."""
        self._table.barrier()

    def leave(self) -> None:
        """Lets the other trainers go on without this one."""
        self._table.leave()

    def resume(self) -> int:
        """In a task that is run again, skips the pushes that have been taken from it, and says how many they are."""
        return self._table.resume()

    def statistics(self) -> list[ShardStatistics]:
        """Each shard's figures."""
        return [ShardStatistics(**shard) for shard in json.loads(self._table.statistics())]

    def _push(
        self,
        keys: Keys | None,
        values: Values,
        weight: float | None,
        once: object,
        options: SolverOptions,
        sum_repeats: bool = False,
    ) -> Pending[None]:
        once = None if once is None else str(once)
        return Pending(self._table.add(keys, values, options, weight, once, (self._is_odd_turn, sum_repeats)), None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        if kind is None:
            self.leave()
        else:
            self._table.release()

    def __reduce__(self) -> tuple[Any, ...]:
        document, actors = self._table.pack(self._client._connection)
        for actor in actors:
            _serialization.hold(actor)
        return _restore, (type(self), self._client.id, document)

    def __repr__(self) -> str:
        return repr(self._table)


def _restore(kind: type[_Table], origin: str, document: bytes) -> _Table:
    client = _serialization.owner(origin)
    return kind._of(client, _native.Table.unpack(client._connection, kind._has_keys, document))


class KeyValueTable(_Table):
    """A row of `row_length` values for every 64-bit key. It is a handle, which can be passed to tasks and actors.

    - `solver`: `adam`, `adamw`, `sgd`, `momentum`, `adagrad`, `rowwise_adagrad`, `add`, `average`, `dcasgd` or
      `dcasgda`, with its options among `learning_rate`, `momentum`, `beta1`, `beta2`, `epsilon`, `weight_decay` and
      `compensation`.
    - `initial`: `Normal`, `Uniform` or a number. A row's first value depends on `seed` and its key alone.
    - `padding`: a key that reads as zeros and ignores pushes.
    - `shards`: by default, one for each worker.
    - `trainers`: how many will call `trainer`. `patience` is how long one may be silent before it is lost, unless its
      task is being run again.
    - `skip_lost_trainers`: synchronous and averaged trainers go on without a lost one, where they would fail.
    - `consistency`: `asynchronous`, `bounded:STEPS`, `synchronous` or `averaged`.
    - `durable`: it survives the death of a worker.
    - `name`: what the dashboard calls it, and what `find` knows it by.
    """

    _has_keys = True

    def __init__(self, row_length: int, *, client: Client | None = None, **options: Unpack[Options]) -> None:
        self._create(row_length, client, options)

    @property
    def row_length(self) -> int:
        """How many values each key has."""
        return self._table.length()

    def get(self, keys: ArrayLike) -> Values:
        """The rows, in an array with one more axis than `keys`."""
        return self.get_async(keys).result()

    def get_async(self, keys: ArrayLike) -> Pending[Values]:
        """Asks for the rows, and does not wait."""
        keys = as_keys(keys)
        return Pending(self._table.get(keys.reshape(-1), self._is_odd_turn), (*keys.shape, self.row_length))

    def add(
        self,
        keys: ArrayLike,
        gradients: ArrayLike,
        *,
        sum_repeats: bool = False,
        weight: float | None = None,
        once: object = None,
        **options: Unpack[SolverOptions],
    ) -> None:
        """Hands the solver a row for each key, with these options. Anything wrong refuses the whole push.

        A key that comes twice takes two steps, or with `sum_repeats` one on their sum. `weight` is for an `averaged`
        table. Of a job's pushes with one key for `once`, only the first counts.
        """
        self._push(*self._keyed(keys, gradients), weight, once, options, sum_repeats).result()

    def add_async(
        self,
        keys: ArrayLike,
        gradients: ArrayLike,
        *,
        sum_repeats: bool = False,
        weight: float | None = None,
        once: object = None,
        **options: Unpack[SolverOptions],
    ) -> Pending[None]:
        """Sends the push, and does not wait. This caller's later requests come after it."""
        return self._push(*self._keyed(keys, gradients), weight, once, options, sum_repeats)

    def set(self, keys: ArrayLike, rows: ArrayLike) -> None:
        """Replaces rows, and gives their solver a fresh start."""
        self._table.set(*self._keyed(keys, rows))

    def delete(self, keys: ArrayLike) -> int:
        """Forgets rows and their solver's state, so that they read as if never written. Says how many there were."""
        return self._table.delete(as_keys(keys).reshape(-1))

    def evict(self) -> int:
        """Deletes the rows that have not been written since the last call, and counts them. The first deletes none."""
        return self._table.evict()

    def rows(self) -> tuple[Keys, Values]:
        """The keys that have been written, in ascending order, and their rows."""
        keys, rows = self._table.rows()
        return np.frombuffer(keys, np.uint64), np.frombuffer(rows, np.float32).reshape(-1, self.row_length)

    def _keyed(self, keys: ArrayLike, rows: ArrayLike) -> tuple[Keys, Values]:
        keys = as_keys(keys)
        return keys.reshape(-1), as_values(rows, (*keys.shape, self.row_length))


class ArrayTable(_Table):
    """One vector of `length` values, read and pushed to as a whole. It has the options of a `KeyValueTable`."""

    _has_keys = False

    def __init__(self, length: int, *, client: Client | None = None, **options: Unpack[Options]) -> None:
        self._create(length, client, options)

    @property
    def length(self) -> int:
        """How many values it has."""
        return self._table.length()

    def get(self) -> Values:
        """All values."""
        return self.get_async().result()

    def get_async(self) -> Pending[Values]:
        """Asks for the values, and does not wait."""
        return Pending(self._table.get(None, self._is_odd_turn), (self.length,))

    def add(
        self,
        gradient: ArrayLike,
        *,
        weight: float | None = None,
        once: object = None,
        **options: Unpack[SolverOptions],
    ) -> None:
        """Hands the solver a gradient, as `KeyValueTable.add` does."""
        self.add_async(gradient, weight=weight, once=once, **options).result()

    def add_async(
        self,
        gradient: ArrayLike,
        *,
        weight: float | None = None,
        once: object = None,
        **options: Unpack[SolverOptions],
    ) -> Pending[None]:
        """Sends the push, and does not wait. This caller's later requests come after it."""
        return self._push(None, as_values(gradient, (self.length,)), weight, once, options)

    def set(self, values: ArrayLike) -> None:
        """Replaces the values, and gives the solver a fresh start."""
        self._table.set(None, as_values(values, (self.length,)))
