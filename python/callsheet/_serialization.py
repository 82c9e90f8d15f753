"""Pickles values and functions, and notices the futures and actor handles inside them."""

from __future__ import annotations

import functools
import io
import operator
import pickle
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

import cloudpickle

from callsheet import _context
from callsheet._functions import ATOMS, Snapshot, is_importable, may_assign
from callsheet._native import Block, Confined, Remote, RustValue
from callsheet._tensors import reduce_tensor

if TYPE_CHECKING:
    from callsheet._client.client import Client
    from callsheet._native import ActorRef, _Incoming, _Outgoing

#: A smaller buffer is cheaper inside its pickle than beside it.
_OUT_OF_BAND_BYTES_MIN = 32 << 10
#: A larger function is sent to each executor once, and not with each task.
SMALL_FUNCTION_BYTES_MAX = 16 << 10
_FUNCTIONS_MAX = 1024
_NO_FILE = "<dynamic-code>"
#: The modules that have a global random generator, by the name of its type.
_GENERATORS = {"Random": "random", "RandomState": "numpy.random"}
_CACHED_FUNCTION = type(functools.cache(abs))


class _State(threading.local):
    #: Collects what the value being pickled refers to.
    holds: list[Remote | ActorRef] | None = None
    #: Counts the handles of shared state that have been pickled.
    handles = 0
    #: Owns the futures in the value being unpickled.
    client: Client | None = None
    #: What the placeholders in the arguments being unpickled stand for.
    inputs: Sequence[Any] = ()


state = _State()
#: The futures whose values may have a handle inside.
with_handles: weakref.WeakSet[Remote] = weakref.WeakSet()
#: Importable functions, and what tasks run in their places.
substitutes: dict[object, object] = {}


class Pickled(NamedTuple):
    pickle: bytes
    buffers: list[memoryview]
    holds: list[Remote | ActorRef]

    @property
    def size(self) -> int:
        return len(self.pickle) + sum(buffer.nbytes for buffer in self.buffers)


class Parts(NamedTuple):
    """A task's result, of which each reader takes only one value."""

    values: Sequence[Any]


class Function(NamedTuple):
    pickle: bytes
    buffers: list[memoryview]
    holds: list[Remote | ActorRef]
    #: Only for a function that has no state, so that tasks can share one copy of it.
    snapshot: Snapshot | None


class _PlainPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is CodeType:
            # Newer cloudpickles drop the file's name, without which a traceback shows no source.
            make, parts = self.dispatch_table[CodeType](value)
            return make, tuple(value.co_filename if type(part) is str and part == _NO_FILE else part for part in parts)
        if kind is _CACHED_FUNCTION and not is_importable(value):
            return operator.call, (_Cache(value), value.__wrapped__)
        if kind is functools.cached_property:
            return kind, (value.func,), {"attrname": value.attrname}
        if kind.__name__ in _GENERATORS:
            # `random.random` is a method of the global generator. With a copy of that, all tasks would draw alike.
            module = sys.modules.get(_GENERATORS[kind.__name__])
            if module is not None and value is _generator_of(module):
                return _generator_of, (module,)
        return super().reducer_override(value)


_generator_of = operator.attrgetter("random.__self__")


class _Cache:
    """Is unpickled as the decorator of a cached function."""

    def __init__(self, function: Any) -> None:
        self._settings = function.cache_parameters()

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.lru_cache, (self._settings["maxsize"], self._settings["typed"])


class _SharedGlobals(Exception):
    """A function whose pickle was reused has globals of its own, and would not see what another assigns."""


class Pickler(_PlainPickler):
    """Reuses the pickles of the functions inside a value, and keeps tasks' changes to a class from spreading."""

    dispatch_tables = _PlainPickler.dispatch_table
    reuses = True
    _has_reused = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # The chain of tables would be searched in Python, for every object.
        table: dict[type, Any] = {}
        for link in reversed(self.dispatch_tables.maps):
            table.update(link)
        if (array := getattr(sys.modules.get("numpy"), "ndarray", None)) is not None:
            table.setdefault(array, _reduce_array)
        # Until it has this name, it is still being imported.
        if (nn := getattr(sys.modules.get("torch"), "nn", None)) is not None and "numpy" in sys.modules:
            table.update(dict.fromkeys((sys.modules["torch"].Tensor, nn.Parameter), reduce_tensor))
        self.dispatch_table = table
        super().__init__(*args, **kwargs)

    def reducer_override(self, value: Any) -> Any:
        if type(value) in _ordinary_types or _is_still_named(value):
            return NotImplemented
        if type(value) is FunctionType:
            if value in substitutes:
                return operator.getitem, ((substitutes[value],), 0)
            if (self.reuses or self._has_reused) and not is_importable(value):
                if self.reuses and (function := _frozen_function(value)) is not None:
                    self._has_reused = True
                    return load_function, (function.pickle,)
                # This one may assign to globals, which it must then share with the others.
                self.reuses = False
                if self._has_reused and may_assign(value):
                    raise _SharedGlobals
        reduced = super().reducer_override(value)
        if reduced is NotImplemented:
            _note_ordinary(value)
        elif type(reduced) is tuple and len(reduced) == 6 and isinstance(value, type):
            current_classes.add(value)
            make, arguments, attributes, _, _, fill = reduced
            return make, arguments, (fill, attributes), None, None, _fill_class
        return reduced


def _reduce_array(array: Any) -> Any:
    """NumPy puts dates, and arrays with gaps, inside the pickle, from where every reader would have to copy them."""
    if array.nbytes >= _OUT_OF_BAND_BYTES_MIN and not array.dtype.hasobject:
        if array.dtype.kind in "mM":
            return type(array).view, (array.view("i8"), array.dtype)
        if not array.flags.forc:
            axes = sorted(range(array.ndim), key=array.strides.__getitem__, reverse=True)
            array = array if array.transpose(axes).flags.c_contiguous else array.copy("C")
    return array.__reduce_ex__(5)


#: Types whose objects no `reducer_override` treats specially. A local class is left out, so that it can be freed.
_ordinary_types: set[type] = set()
#: The functions and classes that were last pickled by name, each with its module and its name, by id.
_named: dict[int, tuple[Any, str, str]] = {}


def _is_still_named(value: Any) -> bool:
    known = _named.get(id(value))
    return (
        known is not None
        and getattr(sys.modules.get(known[1]), known[2], None) is value
        and not cloudpickle.list_registry_pickle_by_value()
    )


def _note_ordinary(value: Any) -> None:
    kind = type(value)
    if len(_named) + len(_ordinary_types) >= _FUNCTIONS_MAX:
        _named.clear()
        _ordinary_types.clear()
    if kind is FunctionType or isinstance(value, type):
        if is_importable(value):
            _named[id(value)] = value, value.__module__, value.__qualname__
    elif kind is not _CACHED_FUNCTION and kind.__name__ not in _GENERATORS and is_importable(kind):
        _ordinary_types.add(kind)


#: The classes without a module that this process, or in an executor the running task, has sent or received.
current_classes: weakref.WeakSet[type] = weakref.WeakSet()
#: The attributes that each had before it was first filled.
_bare_classes: weakref.WeakKeyDictionary[type, set[str]] = weakref.WeakKeyDictionary()


def _fill_class(cls: type, contents: tuple[Callable[..., Any], tuple[dict[str, Any], Any]]) -> None:
    """A process has one copy of a class that is sent by value, which cloudpickle overwrites with each that arrives."""
    fill, attributes = contents
    if cls not in current_classes:
        current_classes.add(cls)
        # These are an earlier task's.
        for name in vars(cls).keys() - _bare_classes.setdefault(cls, set(vars(cls))) - attributes[0].keys():
            delattr(cls, name)
    elif state.client is not None or _context.worker is None:
        # A result would bring back older attributes, and methods that see older globals.
        return
    fill(cls, attributes)


def _dump(value: Any, pickler: Callable[..., Any], out_of_band_bytes_min: int | None) -> Pickled:
    file = io.BytesIO()
    buffers: list[memoryview] = []

    def is_in_band(buffer: pickle.PickleBuffer) -> bool:
        view = buffer.raw()
        if out_of_band_bytes_min is None or view.nbytes < out_of_band_bytes_min:
            return True
        buffers.append(view)
        return False

    holds: list[Remote | ActorRef] = []
    outer, state.holds = state.holds, holds
    try:
        pickler(file, protocol=5, buffer_callback=is_in_band).dump(value)
    except _SharedGlobals:
        file, buffers = io.BytesIO(), []
        again = pickler(file, protocol=5, buffer_callback=is_in_band)
        again.reuses = False
        again.dump(value)
    finally:
        state.holds = outer
    return Pickled(file.getvalue(), buffers, holds)


def dump(
    value: Any,
    what: str,
    out_of_band_bytes_min: int | None = _OUT_OF_BAND_BYTES_MIN,
    pickler: Callable[..., Pickler] = Pickler,
) -> Pickled:
    """`what` names the value in an error. With a minimum of `None`, everything is in the pickle itself."""
    try:
        return _dump(value, pickler, out_of_band_bytes_min)
    except Exception as error:
        raise _unpicklable(what, error) from error


def dump_for_keeping(value: Any, what: str) -> Pickled:
    """Like `dump`, without the shortcuts that only this version of the package can read."""
    try:
        return _dump(value, _PlainPickler, _OUT_OF_BAND_BYTES_MIN)
    except Exception as error:
        raise _unpicklable(what, error) from error


def pack(value: Any, what: str) -> _Outgoing:
    """A value in the form that the native module takes."""
    if type(value) in ATOMS:
        return pickle.dumps(value, 5)
    if type(value) is Parts:
        return [pack(part, what) for part in value.values]
    return value if type(value) in (Block, RustValue) else dump(value, what)


def pack_result(value: Any, what: str) -> _Outgoing:
    """A task's result that cannot be pickled stays in this process."""
    try:
        return pack(value, what)
    except pickle.PicklingError as error:
        if type(value) is Parts or isinstance(error.__cause__, MemoryError):
            raise
        return Confined(value, str(error))


def unpack(packed: _Incoming) -> Any:
    return pickle.loads(packed) if isinstance(packed, bytes) else pickle.loads(packed[0], buffers=packed[1])


def unpack_with(packed: _Incoming, inputs: Sequence[_Incoming]) -> Any:
    """For a value with an `Input` for each of these."""
    state.inputs = list(map(unpack, inputs))
    try:
        return unpack(packed)
    finally:
        state.inputs = ()


def unpack_for(client: Client, values: Sequence[_Incoming]) -> list[Any]:
    """Unpickles values whose futures and handles will belong to `client`."""
    outer, state.client = state.client, client
    try:
        return [unpack(value) for value in values]
    except Exception as error:
        raise unreadable("a result", error) from error
    finally:
        state.client = outer


def hold(reference: Remote | ActorRef) -> None:
    """Records that the value being pickled contains a future or a handle."""
    if state.holds is not None:
        state.holds.append(reference)
    if type(reference) is not Remote or reference in with_handles:
        note_handle()


def note_handle() -> None:
    """Records that the value being pickled leads to shared state, so that equal calls with it may differ."""
    state.handles += 1


def owner(origin: str) -> Client:
    """The client for a future or handle that is being unpickled, and that was pickled by the client `origin`."""
    return state.client or _context.clients.get(origin) or _context.get_client()


def input_value(index: int) -> Any:
    return state.inputs[index]


class Input:
    """Stands for a task's input among its arguments, and is unpickled as the value of that."""

    __slots__ = ("index",)

    def __init__(self, index: int) -> None:
        self.index = index

    def __reduce__(self) -> tuple[Any, ...]:
        return input_value, (self.index,)


def all_inputs() -> Sequence[Any]:
    return state.inputs


class AllInputs:
    """Is unpickled as the list of a task's inputs."""

    def __reduce__(self) -> tuple[Any, ...]:
        return all_inputs, ()


#: By id. Each entry keeps its function, so that the id cannot pass to another.
_functions: dict[int, tuple[object, Function]] = {}


def _frozen_function(function: object) -> Function | None:
    known = _functions.get(id(function))
    if known is not None and known[1].snapshot is not None and known[1].snapshot.holds():
        return known[1]
    snapshot = Snapshot.of(function)
    if snapshot is None:
        return None
    pickled = _dump(function, _PlainPickler, None)
    if len(pickled.pickle) > SMALL_FUNCTION_BYTES_MAX:
        return None
    if len(_functions) >= _FUNCTIONS_MAX:
        _functions.clear()
    frozen = Function(*pickled, snapshot)
    _functions[id(function)] = (function, frozen)
    return frozen


def dump_function(function: Callable[..., Any], name: str) -> Function:
    try:
        frozen = _frozen_function(function)
        if frozen is not None:
            return frozen
        pickled = _dump(function, Pickler, _OUT_OF_BAND_BYTES_MIN)
    except Exception as error:
        raise _unpicklable(f"the function {name!r} or something that it refers to", error) from error
    return Function(*pickled, None)


_loaded: dict[bytes, tuple[Any, Snapshot]] = {}


def load_function(pickled: bytes) -> Any:
    """The same copy each time, until something changes it or reloads what it has imported."""
    known = _loaded.get(pickled)
    if known is not None and known[1].holds():
        return known[0]
    function = pickle.loads(pickled)
    if (snapshot := Snapshot.of(function)) is not None:
        if len(_loaded) >= _FUNCTIONS_MAX:
            _loaded.clear()
        _loaded[pickled] = function, snapshot
    return function


def _unpicklable(what: str, error: Exception) -> Exception:
    from callsheet.errors import SerializationError

    message = f"Could not serialize {what} {_context.place()}: {error}"
    if what.startswith("the result") and str(error).endswith("generator' object"):
        message += "; return a list, or read its items with client.stream"
    elif what.startswith("the result of '"):
        message += "; it stays in its executor, so pass its future to a task, or keep such an object in an actor"
    elif str(error).startswith("cannot pickle"):
        message += "; make such an object where it is used, or keep it in an actor"
    return SerializationError(message)


def unreadable(what: str, error: Exception) -> Exception:
    """The error to raise when unpickling has raised `error`."""
    from callsheet.errors import SerializationError

    message = f"Could not deserialize {what} {_context.place()}: {error}"
    if isinstance(error, ModuleNotFoundError):
        remedy = "install it there" if _context.worker is None else "install it there, or send it with upload_file"
        return ModuleNotFoundError(f"{message}; {remedy}", name=error.name)
    return SerializationError(f"{message} ({type(error).__name__})")
