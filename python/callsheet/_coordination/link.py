"""How a lock, a queue or the like reaches the coordinator, from blocking or asynchronous code."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import pickle
import weakref
from collections.abc import Generator
from typing import Any, TypeVar

from callsheet import _context
from callsheet._actor import Actor, Interface
from callsheet._asynchronous import Done
from callsheet._client.client import Client
from callsheet._clusters.local import LocalCluster
from callsheet._coordination.coordinator import Coordinator, Ticket
from callsheet._future import Future
from callsheet._interpreter import VERSION
from callsheet._native import Remote
from callsheet._processes import Process
from callsheet._serialization import note_handle
from callsheet._submission import NO_OPTIONS, actor_key
from callsheet._units import Duration, seconds
from callsheet.errors import ActorDied, CancelledError

T = TypeVar("T")
#: An operation, which yields the futures that it waits for and is sent their results.
Steps = Generator[Future[Any], Any, T]

ACTOR_NAME = "callsheet-coordinator"
_LEAVE_SECONDS = 5.0

_numbers = itertools.count()
_process = functools.cache(Process.of)
_witnesses: weakref.WeakKeyDictionary[Client, Remote] = weakref.WeakKeyDictionary()


class Shared:
    """An object that has a name on the cluster."""

    _kind: str

    def __init__(self, name: Any, client: Client | None) -> None:
        self.name = f"{self._kind}-{os.urandom(16).hex()}" if name is None else name
        hash(self.name)
        self._client = client
        #: The coordinator that has answered it.
        self._known: Actor | None = None

    @property
    def client(self) -> Client:
        """The client that it was given, or else the default one."""
        if self._client is None or self._client.status == "closed":
            self._client, self._known = _context.get_client(), None
        return self._client

    def _ticket(self) -> Ticket:
        worker = None if _context.worker is None else _context.worker.name
        return Ticket(_process(os.getpid()), worker, self.client.id, _witness(self.client), next(_numbers))

    def _ask(self, method: str, *args: Any) -> Steps[Any]:
        """Calls a method of the coordinator that takes this object's name first."""
        return self._call(method, (self._kind, self.name), *args)

    def _call(self, method: str, *args: Any) -> Steps[Any]:
        client = self.client
        # Only a handle that the client had from before may be out of date without anything being lost.
        may_retry = self._known is None and client._coordinator is not None
        actor = self._known or _coordinator(client)
        try:
            reply = yield getattr(actor, method)(*args)
        except ActorDied as error:
            self._known = None
            if client._coordinator is actor:
                client._coordinator = None
            if may_retry:
                return (yield from self._call(method, *args))
            raise ActorDied(f"the {self._kind} {self.name!r} has lost its state, and starts afresh: {error}") from None
        self._known = actor
        return reply

    def _tell(self, method: str, ticket: Ticket) -> None:
        """Does not wait, and does nothing if the coordinator or the client has gone, and the claim with it."""
        actor = self._known or (self._client and self._client._coordinator)
        if actor is not None:
            with contextlib.suppress(ActorDied, CancelledError, ConnectionError):
                getattr(actor, method)(ticket)

    @contextlib.contextmanager
    def _claiming(self) -> Generator[Ticket, None, None]:
        """A ticket that is withdrawn if the block is interrupted, as by Ctrl-C or a cancellation."""
        ticket = self._ticket()
        try:
            yield ticket
        except BaseException:
            self._tell("withdraw", ticket)
            raise

    def _run(self, steps: Steps[T]) -> Any:
        return run_async(steps) if self.client.asynchronous else run_blocking(steps)

    def _run_now(self, steps: Steps[T]) -> Any:
        """For what Dask's users do not await."""
        value = run_blocking(steps)
        return Done(value) if self.client.asynchronous else value

    def __await__(self) -> Generator[Any, None, Any]:
        return Done(self).__await__()

    def __getstate__(self) -> dict[str, Any]:
        note_handle()
        return {**vars(self), "_client": None, "_known": None}

    def __dask_tokenize__(self) -> Any:
        return "callsheet", self._kind, self.name

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.name!r}>"


def patience(timeout: Duration | None) -> float | None:
    limit = seconds(timeout)
    if limit is not None and not limit >= 0:
        raise ValueError(f"a timeout must not be negative, unlike {timeout!r}")
    return limit


def run_blocking(steps: Steps[T]) -> T:
    try:
        future = next(steps)
        while True:
            try:
                value = future._value(None)
            except BaseException as error:
                future = steps.throw(error)
            else:
                future = steps.send(value)
    except StopIteration as end:
        result: T = end.value
        return result


async def run_async(steps: Steps[T]) -> T:
    try:
        future = next(steps)
        while True:
            try:
                value = await future
            except BaseException as error:
                future = steps.throw(error)
            else:
                future = steps.send(value)
    except StopIteration as end:
        result: T = end.value
        return result


def leave(client: Client) -> None:
    """Gives up all that a client holds or waits for."""
    actor, client._coordinator = client._coordinator, None
    if actor is not None:
        with contextlib.suppress(ActorDied, CancelledError, ConnectionError, TimeoutError):
            # Waited for, or a coordinator that has died would cause a warning.
            actor.leave(client.id)._value(_LEAVE_SECONDS)


def _witness(client: Client) -> str | None:
    """The id of a value that the scheduler knows for as long as it knows this client, if its death may go unseen."""
    if _context.worker is not None or isinstance(client.cluster, LocalCluster):
        return None
    if client not in _witnesses:
        value = client._connection.scatter(pickle.dumps(None), NO_OPTIONS)
        # The scheduler must hear of it before the coordinator asks.
        client._connection.wait((value,), None)
        _witnesses.setdefault(client, value)
    return _witnesses[client].id()


def _coordinator(client: Client) -> Actor:
    if client._coordinator is None:
        try:
            ref = client._connection.find_actor(ACTOR_NAME, VERSION)
        except LookupError:
            _start(client)
            ref = client._connection.find_actor(ACTOR_NAME, VERSION)
        interface = Interface.of(Coordinator)
        client._coordinator = Actor(actor_key(interface, ref), client, ref, interface)
    return client._coordinator


def _start(client: Client) -> None:
    with contextlib.ExitStack() as stack:
        if client._address is not None:
            # A named actor keeps its job from ending, so it gets a job of its own.
            address = client._address if client.scheduler_file is None else None
            starter = Client(address, scheduler_file=client.scheduler_file, set_as_default=False, timeout=0)
            client = stack.enter_context(starter)
        # Another process may have been quicker.
        with contextlib.suppress(ValueError):
            client.submit(Coordinator, actor=True, actor_name=ACTOR_NAME)
