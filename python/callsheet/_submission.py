"""Turns functions and arguments into tasks and actors."""

from __future__ import annotations

import collections
import functools
import hashlib
import itertools
import math
import numbers
import operator
import os
import pickle
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from callsheet import _bodies
from callsheet._actor import Actor, ActorStart, Interface
from callsheet._functions import ATOMS
from callsheet._future import Future
from callsheet._interpreter import VERSION
from callsheet._native import ActorRef, Connection, Definition, Remote
from callsheet._reference import Key
from callsheet._serialization import SMALL_FUNCTION_BYTES_MAX, Input, Pickled, dump, dump_function
from callsheet._structures import find_futures, replace_futures
from callsheet._units import Duration, seconds

if TYPE_CHECKING:
    from callsheet._client.client import Client

#: Larger arguments go straight to a worker. Smaller ones stay with the scheduler, and so survive that worker's death.
BODY_BYTES_MAX = 16 << 20
_SHARED_BYTES_MIN = 32 << 10
_NUMBERS = ATOMS - {str, bytes}
_DEFINITIONS_MAX = 1024
_LARGE_DEFINITIONS_MAX = 8
_PRIORITY_MAX = 2**31 - 1


class Options(NamedTuple):
    """What tasks can share. `Submitter._options` makes it."""

    retries: int = 0
    resources: tuple[tuple[str, float], ...] = ()
    workers: tuple[str, ...] = ()
    time_limit: float | None = None
    allow_other_workers: bool = False
    replicas: int = 1
    durability: str = "plain"
    checkpoint_interval: float | None = None
    backup_folder: str | None = None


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


def name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__name__", None)
    return (name if isinstance(name, str) else type(function).__name__).strip("<>")[:50]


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

    def _options(
        self,
        *,
        workers: Any = None,
        allow_other_workers: bool = False,
        resources: Mapping[str, float] | None = None,
        retries: int | None = None,
        time_limit: Duration | None = None,
    ) -> Options:
        """Checks the options of `submit`. It may ask the scheduler, so make them once for many tasks."""
        if not isinstance(allow_other_workers, bool):
            raise TypeError("allow_other_workers= must be True or False")
        if allow_other_workers and workers is None:
            raise ValueError("Only use allow_other_workers= if using workers=")
        if retries is not None and not (isinstance(retries, int) and 0 <= retries < 2**32):
            raise ValueError(f"retries= must be a whole number that is not negative, not {retries!r}")
        if resources is not None and not isinstance(resources, Mapping):
            raise TypeError(f"resources= must be a dict such as {{'GPU': 1}}, not {resources!r}")
        amounts = tuple(sorted((name, float(amount)) for name, amount in (resources or {}).items()))
        if not all(0 <= amount < math.inf for _, amount in amounts):
            raise ValueError(f"resources= must have amounts that are finite and not negative, not {resources!r}")
        limit = seconds(time_limit)
        if limit is not None and not limit > 0:
            raise ValueError(f"time_limit= must be above zero, not {time_limit!r}")
        return Options(retries or 0, amounts, cast("Client", self)._worker_names(workers), limit, allow_other_workers)

    def _submit_task(
        self,
        function: Callable[..., Any],
        dependencies: Sequence[Future[Any]],
        key: Key,
        name: str,
        options: Options = NO_OPTIONS,
        priority: float = 0,
        *,
        register: bool = True,
    ) -> Future[Any]:
        """Submits `function(*values)`, where `values` are the results of `dependencies`, in order.

        Nothing is searched for futures, and nothing is hashed or looked up: this always makes a new task. `name` is
        what the dashboard shows; tasks of one name share their estimates, so use few. A higher `priority` starts
        first. With `register`, `_future_for(key)` finds the task from now on, in place of any older one.
        """
        inputs: dict[Remote, Input] = {}
        args = [self._as_input(dependency, inputs) for dependency in dependencies]
        arguments = dump(((function, *args), {}), f"the task {key!r}", BODY_BYTES_MAX)
        remote = self._send(self._prepare(operator.call, name, options), arguments, list(inputs), priority)
        if register:
            self._live[key] = remote
        return Future(key, cast("Client", self), remote)

    def _scatter_value(self, value: Any, key: Key, *, register: bool = True) -> Future[Any]:
        """Starts to put one value on the cluster, without hashing it or waiting. It cannot be computed again."""
        remote = self._connection.scatter(dump(value, f"the data {key!r}"), NO_OPTIONS)
        if register:
            self._live[key] = remote
        return Future(key, cast("Client", self), remote)

    def _unique_key(self, name: str) -> str:
        return f"{name}-{self._key_stem}{next(self._key_numbers):012x}"

    def _definition(self, name: str, options: Options) -> Definition:
        definition = self._definitions.get((name, options))
        if definition is None:
            if len(self._definitions) >= _DEFINITIONS_MAX:
                self._definitions.clear()
            definition = self._definitions[name, options] = self._connection.define(name, VERSION, b"", options)
        return definition

    def _prepare(self, function: Callable[..., Any], name: str, options: Options) -> Prepared:
        code, holds, snapshot = dump_function(function, name)
        if len(code) <= SMALL_FUNCTION_BYTES_MAX:
            head = _bodies.head(_bodies.PRIVATE if snapshot is None else _bodies.SHARED, code)
            return Prepared(name, self._definition(name, options), head, code, holds)
        identity = hashlib.sha256(code).digest()
        definition = self._large_definitions.get((name, options, identity))
        if definition is None:
            if len(self._large_definitions) >= _LARGE_DEFINITIONS_MAX:
                self._large_definitions.clear()
            definition = self._connection.define(name, VERSION, code, options)
            self._large_definitions[name, options, identity] = definition
        return Prepared(name, definition, _bodies.head(_bodies.DEFINED, b""), identity, holds)

    def _as_input(self, future: Future[Any], inputs: dict[Remote, Input]) -> Input | Actor:
        if isinstance(future, ActorStart):
            return future._handle()
        known = inputs.get(future._remote)
        if known is None:
            known = inputs[future._remote] = Input(len(inputs))
        return known

    def _submit_call(
        self, function: Prepared, args: tuple[Any, ...], kwargs: dict[str, Any], key: Key, pure: bool, priority: float
    ) -> Future[Any]:
        """Submits a call whose arguments may have futures in them, unless its key is already known."""
        inputs: dict[Remote, Input] = {}
        keys: list[Key] = []
        if ATOMS.issuperset(map(type, args)) and (not kwargs or ATOMS.issuperset(map(type, kwargs.values()))):
            arguments = Pickled(pickle.dumps((args, kwargs), 5), [], [])
        else:

            def replace(future: Future[Any]) -> Input | Actor:
                if pure:
                    keys.append(future.key)
                return self._as_input(future, inputs)

            call = replace_futures((args, kwargs), replace)
            arguments = dump(call, f"the arguments of {function.name!r}", BODY_BYTES_MAX)
        if key is None and not pure:
            key = self._unique_key(function.name)
        else:
            if key is None:
                token = token_of(function.identity, arguments.pickle, *arguments.buffers, repr(keys).encode())
                key = f"{function.name}-{token}"
            known = self._future_for(key)
            if known is not None:
                return known
        remote = self._live[key] = self._send(function, arguments, list(inputs), priority)
        return Future(key, cast("Client", self), remote)

    def _shared(self, value: Any, pure: bool, priority: float) -> Any:
        """An argument that many tasks have, or if it is large a future for it, so that it is sent once."""
        if find_futures(value) or dump(value, "an argument").size < _SHARED_BYTES_MIN:
            return value
        # Unlike scattered data, the result of a task can be made again.
        return self._submit_call(self._prepare(_identity, "argument", NO_OPTIONS), (value,), {}, None, pure, priority)

    def _share_repeats(self, column: list[Any], pure: bool, priority: float) -> list[Any]:
        if _NUMBERS.issuperset(map(type, column)):
            return column
        counts = collections.Counter(map(id, column))
        repeated = {id(value): value for value in column if counts[id(value)] > 1}
        shared = {number: self._shared(value, pure, priority) for number, value in repeated.items()}
        return [shared.get(id(value), value) for value in column] if shared else column

    def _send(self, function: Prepared, arguments: Pickled, inputs: list[Remote], priority: float) -> Remote:
        if type(priority) is not int or abs(priority) > _PRIORITY_MAX:
            if not isinstance(priority, numbers.Real):
                raise TypeError(f"priority= must be a number, and higher starts first; it is {priority!r}")
            # Rounded away from zero, so that a fraction still counts.
            bounded = max(-_PRIORITY_MAX, min(_PRIORITY_MAX, priority))
            priority = math.ceil(bounded) if bounded > 0 else math.floor(bounded)
        holds = function.holds + arguments.holds
        if not arguments.buffers and len(arguments.pickle) <= BODY_BYTES_MAX:
            return function.definition.submit(priority, function.head + arguments.pickle, inputs, holds)
        wrapped = dump(_bodies.ScatteredArguments(arguments.pickle, arguments.buffers), "the arguments")
        scattered = self._connection.scatter(wrapped, NO_OPTIONS)
        return function.definition.submit(priority, function.head, [*inputs, scattered], holds)

    def _spawn(
        self,
        constructor: Any,
        args: Iterable[Any],
        kwargs: dict[str, Any],
        key: Key,
        name: str | None,
        options: Options,
    ) -> Future[Any]:
        if options.retries:
            raise ValueError("retries= does not apply to an actor; pass durability= to have it outlive its worker")
        if key is not None and (known := self._future_for(key)) is not None:
            return known
        interface, label = Interface.of(constructor) if isinstance(constructor, type) else None, name_of(constructor)
        if interface is not None and options.durability == "logged":
            interface.check_loggable()
        start = dump((interface, constructor, tuple(args), kwargs), f"the actor {label!r}")
        ref = self._definition(label, options).spawn(name, start)
        if key is None:
            key = f"{label}-{ref.id()}" if interface is None else actor_key(interface, ref)
        return ActorStart(Actor(key, cast("Client", self), ref, interface))


def actor_key(interface: Interface, ref: ActorRef) -> str:
    return f"{interface.name}-{ref.id()}"


def _identity(value: Any) -> Any:
    return value
