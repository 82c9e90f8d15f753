"""Parameter tables: `float32` values, sharded over actors that apply a solver to what is pushed.

from callsheet.tables import KeyValueTable

table = KeyValueTable(16, solver="adam", learning_rate=0.01)
rows = table.get([3, 7])
table.add([3, 7], rows - 1)
"""

from __future__ import annotations

import json
import numbers
import operator
import os
import threading
import time
from collections.abc import Generator
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, Self, TypeAlias, TypedDict, TypeVar, Unpack, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from callsheet import _context, _native, _serialization
from callsheet._asynchronous import in_thread
from callsheet._units import Duration, seconds

if TYPE_CHECKING:
    from callsheet.client import Client

__all__ = ["ArrayTable", "Embedding", "KeyValueTable", "Normal", "Pending", "ShardStatistics", "Uniform"]

T = TypeVar("T")
Values: TypeAlias = NDArray[np.float32]
Keys: TypeAlias = NDArray[np.uint64]


class Normal(NamedTuple):
    """Rows start normally distributed."""

    mean: float = 0.0
    deviation: float = 0.01


class Uniform(NamedTuple):
    """Rows start evenly distributed, from `low` and below `high`."""

    low: float = 0.0
    high: float = 1.0


class _SolverOptions(TypedDict, total=False):
    learning_rate: float
    momentum: float
    beta1: float
    beta2: float
    epsilon: float
    compensation: float


class _Options(_SolverOptions, total=False):
    solver: str
    initial: Normal | Uniform | float
    seed: int
    padding: int | None
    shards: int | None
    trainers: int
    consistency: str
    patience: Duration
    durable: bool
    name: str | None


class ShardStatistics(NamedTuple):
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
    #: The mean number of steps between a caller's last read and its push, and the most.
    staleness: float
    staleness_max: int
    #: The keys that it was sent, over those that an even split would have sent it.
    skew: float


class Pending(Generic[T]):
    """The future of `get_async` or `add_async`. It can be awaited, and the request goes on if it is dropped."""

    def __init__(self, request: _native.Request, shape: tuple[int, ...] | None) -> None:
        self._request = request
        self._shape = shape
        self._lock = threading.Lock()
        self._outcome: tuple[Any, Exception | None] | None = None

    def done(self) -> bool:
        """Whether every shard involved has answered."""
        return self._request.is_done()

    def result(self, timeout: Duration | None = None) -> T:
        """Waits for the values, or for the push to be taken. After a `TimeoutError` it can be called again."""
        limit, began = seconds(timeout), time.monotonic()
        if not self._lock.acquire(timeout=-1 if limit is None else min(max(limit, 0), threading.TIMEOUT_MAX)):
            raise TimeoutError("the shards have not answered yet")
        try:
            if self._outcome is None:
                if limit is not None:
                    self._request.settle_within(limit - (time.monotonic() - began))
                self._outcome = self._take()
        finally:
            self._lock.release()
        value, error = self._outcome
        if error is not None:
            raise error
        return cast(T, value)

    def _take(self) -> tuple[Any, Exception | None]:
        try:
            memory = self._request.take()
        except Exception as error:
            return None, error
        return None if self._shape is None else _array(memory, np.float32).reshape(self._shape), None

    async def _awaited(self) -> T:
        return self.result() if self.done() else cast(T, await in_thread(self.result))

    def __await__(self) -> Generator[Any, None, T]:
        return self._awaited().__await__()


class _Table:
    """What both kinds have in common."""

    _has_keys: ClassVar[bool]
    _client: Client
    _table: _native.Table

    def _create(self, length: int, client: Client | None, options: _Options) -> None:
        self._client = client or _context.get_client()
        length = _whole("the length", length)
        self._table = _native.Table.create(self._client._connection, self._has_keys, length, _checked(options))

    @classmethod
    def _of(cls, client: Client, table: _native.Table) -> Self:
        handle = cls.__new__(cls)
        handle._client, handle._table = client, table
        return handle

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, client: Client | None = None, **options: Unpack[_Options]) -> Self:
        """Starts a table from a file that `save` wrote. Options, such as `shards`, replace the saved ones."""
        client = client or _context.get_client()
        return cls._of(client, _native.Table.load(client._connection, cls._has_keys, path, _checked(options)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the options, the values and the solver's state to one file. Call it at a barrier or after training."""
        self._table.save(path)

    @property
    def shards(self) -> int:
        """How many actors share the values."""
        return self._table.shards()

    def trainer(self, index: int) -> Self:
        """Joins as the trainer with this index, from 0, and returns the handle to train through.

        It leaves at the end of a `with` block, at `leave`, when it is garbage, or when its task ends.
        """
        return self._of(self._client, self._table.trainer(_whole("a trainer's index", index)))

    def barrier(self) -> None:
        """Waits until every trainer is here, has left or has died. All that they pushed has then been applied."""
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
        self, keys: Keys | None, values: Values, weight: float | None, once: object, options: _SolverOptions
    ) -> Pending[None]:
        named = {name: _number(name, value) for name, value in options.items()}
        weight = None if weight is None else _number("weight", weight)
        return Pending(self._table.add(keys, values, named, weight, None if once is None else str(once)), None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.leave()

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

    - `solver`: `adam`, `sgd`, `momentum`, `adagrad`, `add`, `average`, `dcasgd` or `dcasgda`, with its options among
      `learning_rate`, `momentum`, `beta1`, `beta2`, `epsilon` and `compensation`.
    - `initial`: `Normal`, `Uniform` or a number. A row's first value depends on `seed` and its key alone.
    - `padding`: a key that reads as zeros and ignores pushes.
    - `shards`: by default, one for each worker.
    - `trainers`: how many will call `trainer`. `patience` is how long one that has fallen silent is waited for.
    - `consistency`: `asynchronous`, `bounded:STEPS`, `synchronous` or `averaged`.
    - `durable`: it survives the death of a worker.
    - `name`: what the dashboard calls it.
    """

    _has_keys = True

    def __init__(self, row_length: int, *, client: Client | None = None, **options: Unpack[_Options]) -> None:
        self._create(row_length, client, options)

    @property
    def row_length(self) -> int:
        return self._table.length()

    def get(self, keys: ArrayLike) -> Values:
        """The rows, in an array with one more axis than `keys`."""
        return self.get_async(keys).result()

    def get_async(self, keys: ArrayLike) -> Pending[Values]:
        """Asks for the rows, and does not wait."""
        keys = _keys(keys)
        return Pending(self._table.get(keys.reshape(-1)), (*keys.shape, self.row_length))

    def add(
        self,
        keys: ArrayLike,
        gradients: ArrayLike,
        *,
        weight: float | None = None,
        once: object = None,
        **options: Unpack[_SolverOptions],
    ) -> None:
        """Hands the solver a row for each key, with these options. Anything wrong refuses the whole push.

        `weight` is for an `averaged` table. Of a job's pushes with one key for `once`, only the first counts.
        """
        self._push(*self._keyed(keys, gradients), weight, once, options).result()

    def add_async(
        self,
        keys: ArrayLike,
        gradients: ArrayLike,
        *,
        weight: float | None = None,
        once: object = None,
        **options: Unpack[_SolverOptions],
    ) -> Pending[None]:
        """Sends the push, and does not wait. This caller's later requests come after it."""
        return self._push(*self._keyed(keys, gradients), weight, once, options)

    def set(self, keys: ArrayLike, rows: ArrayLike) -> None:
        """Replaces rows, and gives their solver a fresh start."""
        self._table.set(*self._keyed(keys, rows))

    def rows(self) -> tuple[Keys, Values]:
        """The keys that have been written, in ascending order, and their rows."""
        keys, rows = self._table.rows()
        return _array(keys, np.uint64), _array(rows, np.float32).reshape(-1, self.row_length)

    def _keyed(self, keys: ArrayLike, rows: ArrayLike) -> tuple[Keys, Values]:
        keys = _keys(keys)
        return keys.reshape(-1), _values(rows, (*keys.shape, self.row_length))


class ArrayTable(_Table):
    """One vector of `length` values, read and pushed to as a whole. It has the options of a `KeyValueTable`."""

    _has_keys = False

    def __init__(self, length: int, *, client: Client | None = None, **options: Unpack[_Options]) -> None:
        self._create(length, client, options)

    @property
    def length(self) -> int:
        return self._table.length()

    def get(self) -> Values:
        """All values."""
        return self.get_async().result()

    def get_async(self) -> Pending[Values]:
        """Asks for the values, and does not wait."""
        return Pending(self._table.get(None), (self.length,))

    def add(
        self,
        gradient: ArrayLike,
        *,
        weight: float | None = None,
        once: object = None,
        **options: Unpack[_SolverOptions],
    ) -> None:
        """Hands the solver a gradient, as `KeyValueTable.add` does."""
        self.add_async(gradient, weight=weight, once=once, **options).result()

    def add_async(
        self,
        gradient: ArrayLike,
        *,
        weight: float | None = None,
        once: object = None,
        **options: Unpack[_SolverOptions],
    ) -> Pending[None]:
        """Sends the push, and does not wait. This caller's later requests come after it."""
        return self._push(None, _values(gradient, (self.length,)), weight, once, options)

    def set(self, values: ArrayLike) -> None:
        """Replaces the values, and gives the solver a fresh start."""
        self._table.set(None, _values(values, (self.length,)))


class Embedding:
    """Wraps a table, or a trainer of one, so that requests travel while the caller computes.

    Rows that were fetched ahead lack the pushes made since. The end of a `with` block flushes.
    """

    def __init__(self, table: KeyValueTable) -> None:
        if not isinstance(table, KeyValueTable):
            raise TypeError(f"an Embedding wraps a KeyValueTable, not {type(table).__name__}")
        self.table = table
        self._ahead: tuple[Keys, Pending[Values]] | None = None
        self._pushed: Pending[None] | None = None

    def get(self, keys: ArrayLike, next_keys: ArrayLike | None = None) -> Values:
        """Returns the rows of `keys`, and begins to fetch those of `next_keys`. Unannounced keys are fetched now."""
        # The copy is for a caller who reuses the array.
        keys, coming = _keys(keys), None if next_keys is None else _keys(next_keys).copy()
        ahead, self._ahead = self._ahead, None
        rows = ahead[1] if ahead is not None and np.array_equal(ahead[0], keys) else self.table.get_async(keys)
        if coming is not None:
            self._ahead = coming, self.table.get_async(coming)
        return rows.result()

    def add(
        self, keys: ArrayLike, gradients: ArrayLike, *, weight: float | None = None, **options: Unpack[_SolverOptions]
    ) -> None:
        """Sends a push without waiting for it. It waits for the one before, and raises that one's error."""
        self._await_push()
        self._pushed = self.table.add_async(keys, gradients, weight=weight, **options)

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


def _array(memory: Any, kind: type[np.generic]) -> NDArray[Any]:
    return np.frombuffer(memory, kind)


def _keys(keys: ArrayLike) -> Keys:
    array = np.asarray(keys)
    if array.dtype.kind not in "iu":
        # NumPy makes floats of an empty list, and of one whose numbers fit neither of its 64-bit types.
        given = np.asarray(keys, object)
        array = np.array([_key(key) for key in given.flat], np.uint64).reshape(given.shape)
    return np.require(array, np.uint64, ("C", "A"))


def _key(key: Any) -> int:
    if not isinstance(key, numbers.Integral) or isinstance(key, bool):
        raise TypeError(f"a key must be an integer, not {key!r}")
    if not -(2**63) <= int(key) < 2**64:
        raise ValueError(f"the key {key} does not fit in 64 bits")
    return int(key) % 2**64


def _values(values: ArrayLike, shape: tuple[int, ...]) -> Values:
    array = np.asarray(values)
    if array.dtype.kind not in "fiu":
        raise TypeError(f"the push must hold real numbers, not {array.dtype}")
    if array.shape != shape and (array.size or 0 not in shape):
        raise ValueError(f"the push has the shape {array.shape}, but must have {shape}")
    if array.dtype != np.float32:
        # What does not fit becomes infinite, and is refused as that.
        with np.errstate(over="ignore"):
            array = array.astype(np.float32)
    return np.require(array, None, ("C", "A")).reshape(-1)


def _whole(name: str, value: Any) -> int:
    if not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if not 0 <= int(value) < 2**64:
        raise ValueError(f"{name} must not be negative, and must fit in 64 bits, but is {value}")
    return operator.index(value)


def _number(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"`{name}` must be a number, not {value!r}")
    return float(value)


def _checked(options: _Options) -> dict[str, Any]:
    """The options as the native module takes them."""
    checked: dict[str, Any] = {}
    for name, value in cast(dict[str, Any], options).items():
        if name not in _Options.__optional_keys__:
            raise ValueError(f"a table has no option {name!r}; it has {', '.join(_Options.__annotations__)}")
        if value is None:
            continue
        if name == "initial":
            checked |= _initial(value)
        elif name in ("seed", "shards", "trainers"):
            checked[name] = _whole(f"`{name}`", value)
        elif name in ("solver", "consistency", "name"):
            checked[name] = str(value)
        else:
            special: dict[str, Any] = {"padding": _key, "patience": seconds, "durable": bool}
            checked[name] = special[name](value) if name in special else _number(name, value)
    return checked


def _initial(initial: Any) -> dict[str, Any]:
    if isinstance(initial, Normal | Uniform):
        return {type(initial).__name__.lower(): tuple(map(_number, initial._fields, initial))}
    if not isinstance(initial, numbers.Real):
        raise TypeError(f"`initial` must be a Normal, a Uniform or a number, not {initial!r}")
    return {"constant": float(initial)}
