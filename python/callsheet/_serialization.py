"""Pickles values and functions, and notices the futures and actor handles inside them."""

from __future__ import annotations

import functools
import io
import pickle
import threading
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

import cloudpickle

from callsheet import _context
from callsheet._functions import ATOMS, Snapshot, is_importable
from callsheet._native import Block

if TYPE_CHECKING:
    from callsheet._client.client import Client
    from callsheet._native import ActorRef, Remote, _Incoming, _Outgoing

#: A smaller buffer is cheaper inside its pickle than beside it.
_OUT_OF_BAND_BYTES_MIN = 32 << 10
#: A larger function is sent to each executor once, and not with each task.
SMALL_FUNCTION_BYTES_MAX = 16 << 10
_FUNCTIONS_MAX = 1024
_NO_FILE = "<dynamic-code>"


class _State(threading.local):
    #: Collects what the value being pickled refers to.
    holds: list[Remote | ActorRef] | None = None
    #: Owns the futures in the value being unpickled.
    client: Client | None = None
    #: What the placeholders in the arguments being unpickled stand for.
    inputs: Sequence[Any] = ()


state = _State()


class Pickled(NamedTuple):
    pickle: bytes
    buffers: list[memoryview]
    holds: list[Remote | ActorRef]

    @property
    def size(self) -> int:
        return len(self.pickle) + sum(buffer.nbytes for buffer in self.buffers)


class Function(NamedTuple):
    pickle: bytes
    holds: list[Remote | ActorRef]
    #: Only for a function that has no state, so that tasks can share one copy of it.
    snapshot: Snapshot | None


class _PlainPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if type(value) is not CodeType:
            return super().reducer_override(value)
        # Newer cloudpickles drop the file's name, without which a traceback shows no source.
        make, parts = self.dispatch_table[CodeType](value)
        return make, tuple(value.co_filename if type(part) is str and part == _NO_FILE else part for part in parts)


class _Pickler(_PlainPickler):
    """Reuses the pickles of the functions inside a value."""

    reuses = True

    def reducer_override(self, value: Any) -> Any:
        if type(value) is FunctionType and self.reuses and not is_importable(value):
            function = _frozen_function(value)
            if function is not None:
                return load_function, (function.pickle,)
            # This one may assign to globals, which it must then share with the functions that it calls.
            self.reuses = False
        return super().reducer_override(value)


def _dump(value: Any, pickler: type[pickle.Pickler], out_of_band_bytes_min: int | None) -> Pickled:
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
    finally:
        state.holds = outer
    return Pickled(file.getvalue(), buffers, holds)


def dump(value: Any, what: str, out_of_band_bytes_min: int | None = _OUT_OF_BAND_BYTES_MIN) -> Pickled:
    """`what` names the value in an error. With a minimum of `None`, everything is in the pickle itself."""
    try:
        return _dump(value, _Pickler, out_of_band_bytes_min)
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
    return value if type(value) is Block else dump(value, what)


def unpack(packed: _Incoming) -> Any:
    return pickle.loads(packed) if isinstance(packed, bytes) else pickle.loads(packed[0], buffers=packed[1])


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
    frozen = Function(pickled.pickle, pickled.holds, snapshot)
    _functions[id(function)] = (function, frozen)
    return frozen


def dump_function(function: Callable[..., Any], name: str) -> Function:
    try:
        frozen = _frozen_function(function)
        if frozen is not None:
            return frozen
        pickled = _dump(function, _Pickler, None)
    except Exception as error:
        raise _unpicklable(f"the function {name!r} or something that it refers to", error) from error
    return Function(pickled.pickle, pickled.holds, None)


@functools.lru_cache(maxsize=_FUNCTIONS_MAX)
def load_function(pickled: bytes) -> Any:
    return pickle.loads(pickled)


def _unpicklable(what: str, error: Exception) -> Exception:
    from callsheet.errors import SerializationError

    message = f"Could not serialize {what} {_context.place()}: {error}"
    if str(error).startswith("cannot pickle"):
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
