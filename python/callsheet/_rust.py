"""Calls the tasks and actors of a user's Rust program."""

from __future__ import annotations

import functools
import json
import os
import subprocess
import sys
import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from callsheet import _context, _serialization, _spans
from callsheet._actor import ActorFuture
from callsheet._future import Future
from callsheet._native import ARRAY_EXTENSION, ActorRef, Definition, Options, Remote, RustValue

if TYPE_CHECKING:
    from callsheet._client.client import Client

#: The element types that travel as raw memory, and what others are widened to.
_TYPES = {"f8", "f4", "i8", "i4", "u8", "u4", "u1"}
_WIDER = {"f2": "f4", "i2": "i4", "i1": "i4", "u2": "u4"}
_CATALOG_SECONDS = 60

#: The futures whose values Rust can read as they are.
_made_by_rust: weakref.WeakSet[Remote] = weakref.WeakSet()


class RustProgram:
    """The tasks and actors of a Rust program whose `main` is marked `#[callsheet::main]`.

    The program is sent to workers that do not have it. Arguments and results are numbers, texts, lists, dicts for
    structs, NumPy arrays, and futures of these. `options`, such as `resources`, are those of `Client.submit`.
    """

    def __init__(self, path: str | os.PathLike[str], *, client: Client | None = None, **options: Any) -> None:
        self._path, self._client = os.path.abspath(path), client or _context.get_client()
        self._options = self._client._options(**options)
        command = [self._path, "--callsheet", "catalog"]
        listed = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=_CATALOG_SECONDS)
        try:
            catalog = json.loads(listed.stdout)
            self._hash, self._tasks = catalog["hash"], catalog["tasks"]
            self._actors = [{**function, "methods": dict(methods)} for function, methods in catalog["actors"]]
        except (ValueError, KeyError, TypeError):
            raise ValueError(
                f"{self._path} does not list its tasks; mark its `main` with #[callsheet::main], and build it with "
                "this release of callsheet"
            ) from None
        self._definitions: dict[tuple[str, Options], Definition] = {}

    def submit(self, task: str, /, *args: Any) -> Future[Any]:
        """Runs a task. Its name is `scale`, `scale<f32>` for a generic one, or with its module if that is ambiguous."""
        definition, key = self._define(self._find(self._tasks, task, "task")), self._client._unique_key(task)
        remote = definition.submit_rust((task, key), 0, _arguments(self._client, args))
        _made_by_rust.add(remote)
        return Future(key, self._client, remote)

    def spawn(self, actor: str, /, *args: Any) -> RustActor:
        """Starts an actor of this type, with the arguments of its `new`. It lives for as long as a handle does."""
        function = self._find(self._actors, actor, "actor")
        ref = self._define(function).spawn(None, _arguments(self._client, args))
        return RustActor(self._client, ref, function["methods"])

    def _find(self, functions: list[dict[str, Any]], name: str, what: str) -> dict[str, Any]:
        found = [each for each in functions if f"::{each['name']}".endswith(f"::{name}")]
        # callsheet's own libraries are linked into every such program.
        own = [each for each in found or functions if not each["name"].startswith("callsheet")]
        if len(found := (own or found) if found else []) != 1:
            names = ", ".join(sorted(each["name"] for each in own)) or "none"
            raise LookupError(f"{self._path} has {'more than one' if found else 'no'} {what} {name!r}; it has {names}")
        return found[0]

    def _define(self, function: dict[str, Any]) -> Definition:
        key = function["name"], _spans.tagged(self._options)
        if key not in self._definitions:
            names = function["program"], function["name"]
            self._definitions[key] = self._client._connection.define_rust(names, self._hash, self._path, key[1])
        return self._definitions[key]


class RustActor:
    """A handle of a Rust actor. Each of its methods returns a future, and it can be passed to Python tasks."""

    def __init__(self, client: Client, ref: ActorRef, methods: dict[str, bool]) -> None:
        self._client, self._ref, self._methods = client, ref, methods

    def __getattr__(self, name: str) -> Callable[..., ActorFuture[Any]]:
        if name.startswith("_") or name not in self._methods:
            raise AttributeError(f"the Rust actor has no method {name!r}")
        return functools.partial(self._call, name)

    def _call(self, method: str, *args: Any) -> ActorFuture[Any]:
        remote = self._ref.call(
            method, _arguments(self._client, args), None, "update" if self._methods[method] else "read"
        )
        _made_by_rust.add(remote)
        return ActorFuture(method, self._client, remote)

    def __reduce__(self) -> tuple[Any, ...]:
        _serialization.hold(self._ref)
        return _restore, (self._client.id, self._ref.id(), self._methods)


def _restore(origin: str, actor: str, methods: dict[str, bool]) -> RustActor:
    client = _serialization.owner(origin)
    return RustActor(client, client._connection.actor_of(actor), methods)


def _arguments(client: Client, args: Iterable[Any]) -> list[Any]:
    def readable(future: Future[Any]) -> Remote:
        is_readable = future._remote in _made_by_rust
        return (future if is_readable else client.submit(to_rust, future, pure=False))._remote

    def convert(value: Any) -> Any:
        if isinstance(value, list | tuple) and value and all(isinstance(item, Future) for item in value):
            return list(map(readable, value))
        return readable(value) if isinstance(value, Future) else to_rust(value)

    return list(map(convert, args))


def _msgpack() -> Any:
    try:
        import msgpack
    except ImportError:
        raise ImportError("values for Rust need the msgpack package; pip install 'callsheet[rust]'") from None
    return msgpack


def _elements(value: Any) -> tuple[str, Any] | None:
    """The type and the bytes of a numeric array."""
    numpy = sys.modules.get("numpy")
    if numpy is None or not isinstance(value, numpy.ndarray):
        return None
    code = _WIDER.get(value.dtype.str[1:], value.dtype.str[1:])
    return (code, numpy.ascontiguousarray(value, "<" + code).reshape(-1).view("u1")) if code in _TYPES else None


def to_rust(value: Any) -> RustValue:
    if (array := _elements(value)) is not None:
        return RustValue.array(array[0][0], int(array[0][1]), value.shape, array[1])
    return RustValue.document(_msgpack().packb(value, default=_plain))


def _plain(value: Any) -> Any:
    if (array := _elements(value)) is not None:
        head = bytes([ord(array[0][0]), int(array[0][1]), 0])
        return {"v": 1, "dim": value.shape, "data": _msgpack().ExtType(ARRAY_EXTENSION, head + array[1].data)}
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(
        f"Rust cannot read a {type(value).__name__}; pass numbers, texts, lists, dicts, NumPy arrays, or a future alone"
    )


def read(dtype: Any, header: Any, *buffers: Any) -> Any:
    """What the native module's pickle of a Rust value calls."""
    import numpy

    if code := bytes(dtype).decode():
        return numpy.frombuffer(buffers[0], "<" + code).reshape(numpy.frombuffer(header, "<u8").tolist())

    def elements(tag: int, data: bytes) -> Any:
        if tag != ARRAY_EXTENSION:
            return _msgpack().ExtType(tag, data)
        source = buffers[int.from_bytes(data[3:], "little")] if data[2] else bytearray(data[3:])
        return _Elements(numpy.frombuffer(source, f"<{chr(data[0])}{data[1]}"))

    def record(fields: dict[Any, Any]) -> Any:
        if fields.keys() == {"v", "dim", "data"} and isinstance(fields["data"], _Elements):
            return fields["data"].array.reshape(fields["dim"])
        return {key: _listed(value) for key, value in fields.items()}

    hooks = {"ext_hook": elements, "object_hook": record, "list_hook": lambda items: list(map(_listed, items))}
    return _listed(_msgpack().unpackb(memoryview(header), strict_map_key=False, **hooks))


class _Elements:
    """Those of an array, or of a long `Vec`, which is a list as a short one is."""

    def __init__(self, array: Any) -> None:
        self.array = array


def _listed(value: Any) -> Any:
    return value.array.tolist() if isinstance(value, _Elements) else value
