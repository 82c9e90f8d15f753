"""Turns functions and arguments into tasks and actors."""

from __future__ import annotations

import functools
import hashlib
import itertools
import os
import pickle
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import CoroutineType
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from callsheet import _bodies, _sharing, _spans
from callsheet._actor import Actor, ActorStart, Interface
from callsheet._functions import ATOMS, name_of
from callsheet._future import Future, named
from callsheet._interpreter import VERSION
from callsheet._native import ActorRef, Connection, Definition, Options, Remote
from callsheet._reference import Key
from callsheet._replay import Recipe
from callsheet._serialization import (
    SMALL_FUNCTION_BYTES_MAX,
    Input,
    Parts,
    Pickled,
    dump,
    dump_function,
    note_handle,
    state,
    with_handles,
)
from callsheet._structures import replace_futures
from callsheet._units import Duration, seconds

if TYPE_CHECKING:
    from callsheet._client.client import Client

#: Larger arguments go straight to a worker, and the client retains them. Smaller ones stay with the scheduler.
BODY_BYTES_MAX = 16 << 20
_RESULTS_MAX = 1_000_000
_DEFINITIONS_MAX = 1024
_LARGE_DEFINITIONS_MAX = 8

NO_OPTIONS = Options()


class Prepared(NamedTuple):
    """A function that is ready to be given arguments."""

    name: str
    definition: Definition
    #: The start of each body.
    head: bytes
    #: Tells it from any other function.
    identity: bytes
    holds: list[Remote | ActorRef]
    has_handle: bool


#: A bundle of arguments, and the future of its pickle.
Shared = tuple[_sharing.Bundle, Future[Any]]


def token_of(*parts: Any) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:32]


class Submitter:
    """The part of a client that makes tasks."""

    _connection: Connection

    def _start_submitting(self) -> None:
        #: What the keys of live futures and handles stand for.
        self._live: weakref.WeakValueDictionary[Key, Remote | Actor] = weakref.WeakValueDictionary()
        #: The keys of live futures that no longer have them to themselves.
        self._replaced: weakref.WeakKeyDictionary[Remote, Key] = weakref.WeakKeyDictionary()
        #: After an upload, an equal call may run other code.
        self._uploads = 0
        self._definitions: dict[tuple[str, Options], Definition] = {}
        self._large_definitions: dict[tuple[str, Options, bytes], Definition] = {}
        self._key_stem = os.urandom(10).hex()
        self._key_numbers = itertools.count()

    def _forget_job(self) -> None:
        self._definitions.clear()
        self._large_definitions.clear()

    def _future_for(self, key: Key) -> Future[Any] | None:
        """A new future for `key`, if a future or actor handle of this client has that key and is not cancelled."""
        known = self._live.get(key)
        if isinstance(known, Actor):
            return ActorStart(known)
        if known is None or known.status() == "cancelled":
            return None
        return Future(key, cast("Client", self), known)

    def _give_key(self, key: Key, remote: Remote) -> None:
        """Registers a key that was chosen, and so may stand for other values at other times."""
        if isinstance(older := self._live.get(key), Remote) and older.status() != "cancelled":
            self._replaced[older] = key
        self._live[key] = remote
        named.add(remote)

    def _options(
        self,
        *,
        workers: Any = None,
        time_limit: Duration | None = None,
        executor_threads: int | None = None,
        executor_env: Mapping[str, str] | None = None,
        fresh_executor: bool = False,
        **others: Any,
    ) -> Options:
        """Takes the options of `submit`. It may ask the scheduler, so make them once for many tasks."""
        names = None if workers is None else cast("Client", self)._worker_names(workers)
        options = Options(workers=names, time_limit=seconds(time_limit), **others)
        return options.with_executor(executor_threads, executor_env, fresh_executor)

    def _scatter_value(self, value: Any, key: Key) -> Future[Any]:
        """Starts to put one value on the cluster, without hashing it or waiting. If it is lost, it is sent again."""
        remote = self._connection.scatter_retained(dump(value, f"the data {key!r}"), str(key))
        return Future(key, cast("Client", self), remote)

    def _unique_key(self, name: str) -> str:
        return f"{name}-{self._key_stem}{next(self._key_numbers):012x}"

    def _definition(self, name: str, options: Options) -> Definition:
        options = _spans.tagged(options)
        definition = self._definitions.get((name, options))
        if definition is None:
            if len(self._definitions) >= _DEFINITIONS_MAX:
                self._definitions.clear()
            definition = self._definitions[name, options] = self._connection.define(name, VERSION, b"", options)
        return definition

    def _prepare(self, function: Callable[..., Any], name: str, options: Options) -> Prepared:
        handles = state.handles
        code, buffers, holds, snapshot = dump_function(function, name)
        has_handle = state.handles != handles
        # Under another limit, or with other variables, an equal call may end in another way.
        limit = b"" if options.time_limit is None else repr(options.time_limit).encode()
        if options is not NO_OPTIONS and options.environment:
            limit += repr(options.environment).encode()
        if not buffers and len(code) <= SMALL_FUNCTION_BYTES_MAX:
            head = _bodies.head(_bodies.PRIVATE if snapshot is None else _bodies.SHARED, code)
            return Prepared(name, self._definition(name, options), head, code + limit, holds, has_handle)
        code, head = _bodies.as_code(code, buffers)
        identity, options = hashlib.sha256(code).digest(), _spans.tagged(options)
        definition = self._large_definitions.get((name, options, identity))
        if definition is None:
            if len(self._large_definitions) >= _LARGE_DEFINITIONS_MAX:
                self._large_definitions.clear()
            definition = self._connection.define(name, VERSION, code, options)
            self._large_definitions[name, options, identity] = definition
        return Prepared(name, definition, head, identity + limit, holds, has_handle)

    def _as_input(self, future: Future[Any], inputs: dict[Remote, Input]) -> Input | Actor:
        if isinstance(future, ActorStart):
            return future._handle()
        known = inputs.get(future._remote)
        if known is None:
            known = inputs[future._remote] = Input(len(inputs))
            if future._remote in with_handles:
                note_handle()
        return known

    def _submit_call(
        self,
        function: Prepared,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        key: Key,
        pure: bool | None,
        priority: float,
        shared: Sequence[Shared] = (),
    ) -> Future[Any]:
        """Submits a call whose arguments may have futures in them, unless its key is already known."""
        inputs: dict[Remote, Input] = {}
        tokens: list[Any] = []
        has_handle = function.has_handle
        if not shared and ATOMS.issuperset(map(type, (*args, *kwargs.values()) if kwargs else args)):
            arguments = Pickled(pickle.dumps((args, kwargs), 5), [], [])
        else:

            def replace(future: Future[Any]) -> Input | Actor:
                if key is None and pure is not False:
                    tokens.append(future._token())
                return self._as_input(future, inputs)

            handles, what = state.handles, f"the arguments of {function.name!r}"
            if shared:
                bundles, sources = zip(*((bundle, replace(future)) for bundle, future in shared), strict=True)
                skipped = tuple(id(value) for bundle in bundles for value in bundle.values)
                call = _sharing.Referring(replace_futures((args, kwargs), replace, skipped), bundles, sources, what)
            else:
                call = replace_futures((args, kwargs), replace)
            arguments = dump(call, what, BODY_BYTES_MAX)
            has_handle = has_handle or state.handles != handles
        is_named = key is not None
        if not is_named and not (pure or (pure is None and not has_handle)):
            key = self._unique_key(function.name)
        else:
            if not is_named:
                context = f"{tokens}{self._uploads}".encode()
                key = f"{function.name}-{token_of(function.identity, arguments.pickle, *arguments.buffers, context)}"
            known = self._future_for(key)
            if known is not None:
                return known
        remote = self._live[key] = self._send(function, arguments, list(inputs), priority, (function.name, key))
        if is_named:
            named.add(remote)
        if has_handle:
            with_handles.add(remote)
        return Future(key, cast("Client", self), remote)

    def _submit_in_parts(
        self,
        function: Callable[..., Any],
        count: int,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        key: Key,
        pure: bool | None,
        priority: float,
        options: Options,
        placement: Options,
    ) -> tuple[Future[Any], ...]:
        """Each value of the result gets a task that takes it, with `placement`. Its key is the call's and a number."""
        if type(count) is not int or not 0 < count <= _RESULTS_MAX:
            raise ValueError(f"num_returns= must be from 1 to {_RESULTS_MAX:,}, or 'streaming', not {count!r}")
        name = name_of(function)
        prepared = self._prepare(functools.partial(_in_parts, function, count), name, options)
        whole = None
        if key is None:
            whole = self._submit_call(prepared, args, kwargs, None, pure, priority)
        base = key if whole is None else whole.key
        known = [self._future_for((base, index)) for index in range(count)]
        # What an equal call has left under its key is only one of its parts.
        if not all(known) and (whole is None or any(each and each._remote is whole._remote for each in known)):
            whole = self._submit_call(prepared, args, kwargs, None, False, priority)
        take, arguments = self._prepare(_first, f"{name}-result", placement), dump(((Input(0),), {}), "the arguments")
        futures = []
        for index, future in enumerate(known):
            if future is None:
                assert whole is not None
                names = take.name, (base, index)
                remote = self._send(take, arguments, [whole._remote], priority, names, [(index, count)])
                self._give_key((base, index), remote)
                if whole._remote in with_handles:
                    with_handles.add(remote)
                future = Future((base, index), cast("Client", self), remote)
            futures.append(future)
        if key is None:
            self._live[base] = futures[0]._remote
        return tuple(futures)

    def _share(
        self, name: str, rows: Sequence[tuple[Any, ...]], kwargs: dict[str, Any], pure: bool | None, priority: float
    ) -> dict[int, list[Shared]]:
        """Sends the large arguments that several rows have. Returns what each row is to refer to, by its number."""
        shared: dict[int, list[Shared]] = {}
        for group, (row_numbers, values) in enumerate(_sharing.repeated(rows, list(kwargs.values()))):
            handles = state.handles
            if (bundle := _sharing.bundle(values, f"the arguments of {name!r}")) is None:
                continue
            # Unlike scattered data, the result of a task can be made again. The group keeps equal bundles apart.
            function = self._prepare(_first, "argument", NO_OPTIONS)._replace(has_handle=state.handles != handles)
            opaque = _sharing.Opaque(bundle.pickled.pickle, bundle.pickled.buffers)
            future = self._submit_call(function, (opaque, group), {}, None, pure, priority)
            for number in row_numbers:
                shared.setdefault(number, []).append((bundle, future))
        return shared

    def _send(
        self,
        function: Prepared,
        arguments: Pickled,
        inputs: list[Remote],
        priority: float,
        names: tuple[str, Key],
        parts: Sequence[tuple[int, int]] = (),
    ) -> Remote:
        """Of its last inputs the task gets only `parts`, each an index and a count.

        `names` has a label and the key. A task that runs again knows this one by its order among those with its label.
        """
        holds = function.holds + arguments.holds
        if not arguments.buffers and len(arguments.pickle) <= BODY_BYTES_MAX:
            return function.definition.submit(names, priority, function.head + arguments.pickle, (inputs, parts), holds)
        wrapped = dump(_bodies.ScatteredArguments(arguments.pickle, arguments.buffers), "the arguments")
        whole, scattered = len(inputs) - len(parts), self._connection.scatter_retained(wrapped)
        inputs = [*inputs[:whole], scattered, *inputs[whole:]]
        head = function.head + _bodies.arguments_at(whole) if parts else function.head
        return function.definition.submit(names, priority, head, (inputs, parts), holds)

    def _spawn(
        self,
        constructor: Any,
        args: Iterable[Any],
        kwargs: dict[str, Any],
        key: Key,
        name: str | None,
        options: Options,
        restarts: bool = False,
    ) -> Future[Any]:
        if key is not None and (known := self._future_for(key)) is not None:
            return known
        interface, label = Interface.of(constructor) if isinstance(constructor, type) else None, name_of(constructor)
        if interface is not None and options.is_logged:
            interface.check_loggable()
        recipe = interface, constructor, tuple(args), kwargs
        start = dump(Recipe(*recipe) if restarts else recipe, f"the actor {label!r}")
        ref = self._definition(label, options).spawn(name, [start])
        if key is None:
            key = f"{label}-{ref.id()}" if interface is None else actor_key(interface, ref)
        return ActorStart(Actor(key, cast("Client", self), ref, interface))


def actor_key(interface: Interface, ref: ActorRef) -> str:
    return f"{interface.name}-{ref.id()}"


def _in_parts(function: Callable[..., Any], count: int, /, *args: Any, **kwargs: Any) -> Parts:
    result = function(*args, **kwargs)
    if type(result) is CoroutineType:
        import asyncio

        result = asyncio.run(result)
    values = list(itertools.islice(result, count + 1)) if isinstance(result, Iterable) else None
    if values is None or len(values) != count:
        found = f"one {type(result).__name__}" if values is None else "more" if len(values) > count else len(values)
        raise ValueError(
            f"num_returns={count} asks for that many values, but {name_of(function)!r} has returned {found}"
        )
    return Parts(values)


def _first(*values: Any) -> Any:
    return values[0]
