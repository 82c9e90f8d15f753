"""Handles of actors, and the futures of their calls."""

from __future__ import annotations

import contextlib
import dis
import functools
import inspect
import itertools
import json
import pickle
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from callsheet import _serialization
from callsheet._asynchronous import Done
from callsheet._effects import is_getter, is_read_only
from callsheet._functions import ATOMS
from callsheet._future import Future
from callsheet._native import ActorRef, Remote
from callsheet._reference import Key, Reference, check_key
from callsheet._structures import replace_futures
from callsheet._units import Duration, seconds

if TYPE_CHECKING:
    from callsheet._client.client import Client

T = TypeVar("T")

#: The call that answers with the actor's `Interface`.
DESCRIBE = "<interface>"

_READ = pickle.dumps(None)
_call_numbers = itertools.count()


class Interface(NamedTuple):
    """The names that an actor answers to. A handle carries these, so its holder need not be able to load the class."""

    name: str
    methods: tuple[str, ...]
    coroutines: tuple[str, ...]
    attributes: tuple[str, ...]
    # Handles in older backups lack these.
    read_only: tuple[str, ...] = ()
    getters: tuple[str, ...] = ()

    @classmethod
    def of(cls, constructor: type) -> Interface:
        members = {name: getattr(constructor, name, None) for name in dir(constructor) if not name.startswith("__")}
        if any("__call__" in vars(base) for base in constructor.__mro__):
            members["__call__"] = constructor.__call__
        methods = tuple(name for name, member in members.items() if callable(member))
        coroutines = tuple(name for name in methods if inspect.iscoroutinefunction(members[name]))
        attributes = set(members)
        for base in constructor.__mro__:
            with contextlib.suppress(TypeError):
                instructions = dis.get_instructions(inspect.unwrap(base.__init__))  # type: ignore[misc]
                attributes.update(step.argval for step in instructions if step.opname == "STORE_ATTR")
            attributes.update(getattr(base, "__dataclass_fields__", ()))
        read_only = tuple(name for name in methods if is_read_only(members[name]))
        getters = tuple(name for name in methods if is_getter(members[name], members))
        others = tuple(sorted(attributes.difference(methods)))
        return cls(constructor.__name__, methods, coroutines, others, read_only, getters)

    def check_loggable(self) -> None:
        if self.coroutines:
            raise ValueError(
                f"{self.name}.{self.coroutines[0]} is `async def`, so a replay might not repeat the order of calls; "
                'use durability="checkpointed", or plain methods'
            )


class Actor(Reference):
    """A handle of an object that lives on a worker: the result of `client.submit(Class, actor=True)`.

    Calling a method sends the call and returns an `ActorFuture`. One caller's calls start in the order in which they
    were made, also those that wait for a future among their arguments. Reading an attribute waits for its value.
    Handles can be passed to tasks and other actors, and an actor without a name lives for as long as a handle does.

    A task that runs again repeats no update: the calls that it has made before get their first replies. Elsewhere,
    use `actor.once(key).method(...)`: of a job's calls with one key, the first runs and the others get its reply.
    """

    # Prefixed, so that they hide none of the actor's own names.
    __slots__ = ("__weakref__", "_actor_client", "_actor_interface", "_actor_ref")

    def __init__(self, key: Key, client: Client, ref: ActorRef, interface: Interface | None) -> None:
        self.key = key
        self._actor_client = client
        self._actor_ref = ref
        if interface is not None:
            self._actor_interface = interface
        # Dask takes a tuple that begins with something callable for a task, so other handles must not be.
        if interface is None or "__call__" in interface.methods:
            self.__class__ = _CallableActor
        client._live.setdefault(key, self)

    def __getattr__(self, name: str) -> Any:
        if name == "_actor_interface":
            # For an actor that was found by its name, or made by a function.
            self._actor_interface = _read(self, DESCRIBE)
            return self._actor_interface
        if name.startswith(("__", "_actor_")):
            raise AttributeError(name)
        interface = self._actor_interface
        if name in interface.methods:
            return functools.partial(_call, self, None, name)
        if name in interface.attributes:
            return _read(self, name)
        if name == "once":
            return functools.partial(_Keyed, self)
        raise AttributeError(f"the actor {interface.name!r} has no attribute {name!r} in its class or its __init__")

    def __dir__(self) -> list[str]:
        return ["key", *self._actor_interface.methods, *self._actor_interface.attributes]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Actor) and self._actor_ref.id() == other._actor_ref.id()

    def __hash__(self) -> int:
        return hash(self._actor_ref.id())

    def __dask_tokenize__(self) -> Any:
        return "callsheet.Actor", self._actor_ref.id()

    def __reduce__(self) -> tuple[Any, ...]:
        _serialization.hold(self._actor_ref)
        return _restore, (self._actor_client.id, self._actor_ref.id(), self.key, tuple(self._actor_interface))

    def __repr__(self) -> str:
        return f"<Actor: {self.key}>"


class _CallableActor(Actor):
    """The handle of an actor that has `__call__`, or of one whose methods are not known yet."""

    __slots__ = ()

    def __call__(self, /, *args: Any, **kwargs: Any) -> ActorFuture[Any]:
        if "__call__" not in self._actor_interface.methods:
            raise TypeError(f"the actor {self._actor_interface.name!r} has no __call__; call one of its methods")
        return _call(self, None, "__call__", *args, **kwargs)


class _Keyed:
    """An actor's methods, for calls that have this key."""

    __slots__ = ("_keyed_actor", "_keyed_key")

    def __init__(self, actor: Actor, key: Key) -> None:
        check_key(key)
        self._keyed_actor = actor
        self._keyed_key = key if isinstance(key, str) else json.dumps(key)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_keyed_"):
            raise AttributeError(name)
        interface = self._keyed_actor._actor_interface
        if name not in interface.methods:
            raise AttributeError(f"the actor {interface.name!r} has no method {name!r}")
        return functools.partial(_call, self._keyed_actor, self._keyed_key, name)


def _read(actor: Actor, name: str) -> Any:
    reply = actor._actor_ref.call(name, [_READ], None, "read")
    return _serialization.unpack_for(actor._actor_client, (reply.value(None),))[0]


def _call(actor: Actor, once: str | None, method: str, /, *args: Any, **kwargs: Any) -> ActorFuture[Any]:
    interface = actor._actor_interface
    reply = actor._actor_ref.call(
        method,
        pack_arguments(args, kwargs, interface.name, method),
        once,
        "read" if method in interface.read_only else "get" if method in interface.getters else "update",
    )
    return ActorFuture(method, actor._actor_client, reply)


def pack_arguments(args: tuple[Any, ...], kwargs: dict[str, Any], owner: str, method: str) -> list[Any]:
    """Their pickle, and then the futures among them, whose values the actor's worker fetches."""
    if not kwargs and ATOMS.issuperset(map(type, args)):
        return [pickle.dumps((args, kwargs), 5)]
    inputs: dict[Remote, _serialization.Input] = {}
    call = replace_futures((args, kwargs), lambda future: future.client._as_input(future, inputs))
    return [_serialization.dump(call, f"the arguments of {owner}.{method}"), *inputs]


def _restore(origin: str, actor: str, key: Key, interface: tuple[Any, ...]) -> Actor:
    client = _serialization.owner(origin)
    known = client._live.get(key)
    if isinstance(known, Actor) and known._actor_ref.id() == actor:
        return known
    return Actor(key, client, client._connection.actor_of(actor), Interface(*interface))


class ActorFuture(Future[T]):
    """The reply to an actor call. It works wherever a task's future does; the call is made even if it is dropped."""

    __slots__ = ("_method",)

    def __init__(self, method: str, client: Client, remote: Remote) -> None:
        self._method = method
        self.client = client
        self._remote = remote

    def __getattr__(self, name: str) -> Any:
        # Few replies ever need a key.
        if name != "key":
            raise AttributeError(f"'ActorFuture' object has no attribute {name!r}")
        self.key = f"{self._method}-{self.client._key_stem}ca11{next(_call_numbers):08x}"
        self.client._live[self.key] = self._remote
        return self.key

    def _subject(self) -> None:
        # Calls do not pass through the scheduler.
        return None

    def cancel(
        self,
        reason: str | None = None,
        msg: str | None = None,
        asynchronous: bool | None = None,
        *,
        grace: Duration | None = None,
    ) -> Any:
        """Does nothing, since a call that has been made cannot be taken back."""
        return Done() if asynchronous or self.client.asynchronous else False


class ActorStart(Future[Actor]):
    """The future of an actor's handle, which is done once the constructor has run."""

    __slots__ = ("_actor",)

    _actor: Actor | None

    def __init__(self, actor: Actor) -> None:
        self.key = actor.key
        self.client = actor._actor_client
        self._actor = actor

    def __getattr__(self, name: str) -> Any:
        # Asking opens a link to the actor, which a future that is only passed on does not need.
        if name != "_remote":
            raise AttributeError(f"'Future' object has no attribute {name!r}; the actor is this future's result()")
        self._remote = self._handle()._actor_ref.ready()
        return self._remote

    def _handle(self) -> Actor:
        if self._actor is None:
            raise self._remote.error() or AssertionError("only a cancelled or released future has no actor")
        return self._actor

    def _token(self) -> Any:
        return self.key

    def _subject(self) -> str:
        return self._handle()._actor_ref.id()

    def _value(self, timeout: Duration | None) -> Actor:
        self.client._connection.wait((self._remote,), seconds(timeout))
        error = self._remote.error()
        if error is not None:
            raise error
        return self._handle()

    def cancel(
        self,
        reason: str | None = None,
        msg: str | None = None,
        asynchronous: bool | None = None,
        *,
        grace: Duration | None = None,
    ) -> Any:
        """Ends the actor."""
        if self._actor is not None:
            self._actor._actor_ref.kill()
        self.release()
        return super().cancel(asynchronous=asynchronous)

    def release(self) -> None:
        super().release()
        self._actor = None

    def __copy__(self) -> ActorStart:
        return ActorStart(self._handle())

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return ActorStart, (self._handle(),)
