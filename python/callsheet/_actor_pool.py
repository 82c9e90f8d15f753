"""Maps a stream of batches over copies of one actor."""

from __future__ import annotations

import dataclasses
import itertools
import threading
import time
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

from callsheet import _context
from callsheet._actor import Actor, _call
from callsheet._future import Future
from callsheet._native import Watcher
from callsheet._units import Duration, seconds
from callsheet.errors import ActorDied

if TYPE_CHECKING:
    from callsheet._client.client import Client

#: How many results may wait for the reader or for an earlier one, as a multiple of the batches that actors hold.
_BACKLOG = 4
#: Batches that are answered sooner than this do not call for another actor, which takes longer to start.
_GROWTH_SECONDS = 0.25


@dataclasses.dataclass(eq=False)
class _Member:
    start: Future[Actor]
    actor: Actor | None = None
    load: int = 0
    idle_since: float = dataclasses.field(default_factory=time.monotonic)


@dataclasses.dataclass
class _Batch:
    number: int
    value: Any
    #: Its share of an actor's `prefetch`. Once it has been lost it takes all, so that a further death is its own.
    weight: int = 1
    losses: int = 0


class ActorPool:
    """Actors that are each made by `constructor(*args, **kwargs)`, and share the batches that `map` is given.

    - `size`: how many there are, or `(least, most)`. It then grows while all are busy, and lets go of one that has been
      idle for `idle_timeout`.
    - `prefetch`: how many batches an actor holds, with the one that it is working on.
    - `retries`: how often a batch is sent again after it has killed its actor, which is replaced. Batches that are lost
      together are sent again one at a time, to find out which it was. With 0, none is sent again.
    - Other options, such as `resources` and `workers`, are those of `Client.submit`.
    """

    def __init__(
        self,
        constructor: Callable[..., Any],
        args: Iterable[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        size: int | tuple[int, int] = 1,
        prefetch: int = 4,
        retries: int = 3,
        idle_timeout: Duration = 10,
        client: Client | None = None,
        **options: Any,
    ) -> None:
        self._least, self._most = (size, size) if isinstance(size, int) else size
        if not 0 <= self._least <= self._most or self._most < 1 or prefetch < 1 or retries < 0:
            raise ValueError(
                "a pool needs a size of 1 or more, or (least, most), a prefetch from 1, and retries from 0"
            )
        self._client = client or _context.get_client()
        self._recipe = constructor, tuple(args), dict(kwargs or {}), None, None, self._client._options(**options)
        self._prefetch, self._retries, self._idle_seconds = prefetch, retries, seconds(idle_timeout) or 0
        self._members: list[_Member] = []
        self._is_closed = False
        #: Held by the one map that may run.
        self._mapping = threading.Lock()
        #: Guards the members against the timer that shrinks a pool at rest.
        self._lock = threading.RLock()
        self._timer: threading.Timer | None = None
        while len(self._members) < self._least:
            self._add()

    @property
    def size(self) -> int:
        """How many actors it has now, with those that are starting."""
        return len(self._members)

    def map(
        self, batches: Iterable[Any], *, method: str = "__call__", ordered: bool = True
    ) -> Generator[Any, None, None]:
        """Yields what `method` returns for each batch, in their order, or else as they finish.

        It takes batches only as fast as actors and the reader keep up, so they may never end. An exception of the
        method or the constructor ends the loop. One map runs at a time.
        """
        if self._is_closed or not self._mapping.acquire(blocking=False):
            raise RuntimeError("the pool is closed, or in another map; finish or close that one, or make a new pool")
        try:
            yield from _Run(self, batches, method, ordered).results()
        finally:
            with self._lock:
                for member in self._members:
                    member.load, member.idle_since = 0, time.monotonic()
                self._shrink_later()
            self._mapping.release()

    def close(self) -> None:
        """Ends the actors."""
        with self._lock:
            self._is_closed = True
            if self._timer is not None:
                self._timer.cancel()
            for member in self._members.copy():
                self._remove(member)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _add(self) -> _Member:
        self._members.append(member := _Member(self._client._spawn(*self._recipe)))
        return member

    def _remove(self, member: _Member) -> None:
        if member in self._members:
            self._members.remove(member)
            member.start.cancel()

    def _shrink(self) -> None:
        with self._lock:
            for member in self._members[::-1]:
                is_due = not member.load and time.monotonic() - member.idle_since >= self._idle_seconds
                if is_due and self.size > self._least and (member.actor is not None or not self._mapping.locked()):
                    self._remove(member)

    def _shrink_later(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if self.size > self._least:
            self._timer = threading.Timer(self._idle_seconds, self._shrink)
            self._timer.daemon = True
            self._timer.start()


class _Run:
    """One map."""

    def __init__(self, pool: ActorPool, batches: Iterable[Any], method: str, is_ordered: bool) -> None:
        self._pool, self._method, self._is_ordered = pool, method, is_ordered
        self._source = itertools.starmap(_Batch, enumerate(batches))
        self._is_drained = False
        #: Those that have been taken from the source, and have no actor.
        self._unsent: list[_Batch] = []
        self._watcher, self._tokens = Watcher(), itertools.count()
        #: What is awaited of each member: its start, or its answer to a batch.
        self._awaited: dict[int, tuple[_Member, _Batch | None, Future[Any]]] = {}
        self._finished: dict[int, Future[Any]] = {}
        self._taken = self._yielded = self._lost_starts = 0
        self._full_since: float | None = None

    def results(self) -> Generator[Any, None, None]:
        pool = self._pool
        for member in pool._members:
            if member.actor is None:
                self._await(member, None, member.start)
        while True:
            self._feed()
            number = self._yielded if self._is_ordered else next(iter(self._finished), -1)
            if number in self._finished:
                self._yielded += 1
                yield self._finished.pop(number)._value(None)
            elif self._is_drained and self._yielded == self._taken:
                return
            else:
                self._wait()

    def _await(self, member: _Member, batch: _Batch | None, future: Future[Any]) -> None:
        self._awaited[token := next(self._tokens)] = member, batch, future
        self._watcher.add(future._remote, token)

    def _feed(self) -> None:
        pool = self._pool
        while self._unsent or self._take():
            with pool._lock:
                if pool._is_closed:
                    raise RuntimeError("the pool was closed in the middle of a map")
                ready = [member for member in pool._members if member.actor is not None]
                member = min(ready, key=lambda member: member.load, default=None)
                if member is None or member.actor is None or member.load + self._unsent[0].weight > pool._prefetch:
                    return self._grow(is_starting=len(ready) < pool.size)
                batch, actor = self._unsent.pop(0), member.actor
                member.load += batch.weight
            if self._method not in actor._actor_interface.methods:
                raise AttributeError(f"the actor {actor._actor_interface.name!r} has no method {self._method!r}")
            self._await(member, batch, _call(actor, None, self._method, batch.value))
        self._full_since = None

    def _take(self) -> bool:
        pool = self._pool
        if not self._is_drained and self._taken - self._yielded < _BACKLOG * pool._prefetch * max(1, pool.size):
            self._unsent.extend(itertools.islice(self._source, 1))
            self._taken += len(self._unsent)
            self._is_drained = not self._unsent
        return bool(self._unsent)

    def _grow(self, is_starting: bool) -> None:
        pool, now = self._pool, time.monotonic()
        self._full_since = now if self._full_since is None or is_starting else self._full_since
        is_wanted = now - self._full_since >= _GROWTH_SECONDS and not is_starting
        if pool.size < max(1, pool._least) or (is_wanted and pool.size < pool._most):
            member = pool._add()
            self._await(member, None, member.start)

    def _wait(self) -> None:
        pool = self._pool
        is_elastic = pool._least < pool._most
        try:
            tokens = self._watcher.take(pool._client._connection, _GROWTH_SECONDS if is_elastic else None)
        except TimeoutError:
            tokens = []
        with pool._lock:
            for token in tokens:
                self._settle(*self._awaited.pop(token))
        if is_elastic:
            pool._shrink()

    def _settle(self, member: _Member, batch: _Batch | None, future: Future[Any]) -> None:
        pool, error = self._pool, future._remote.error()
        member.idle_since = time.monotonic()
        if batch is None:
            if error is None:
                member.actor = future._value(None)
                return
            pool._remove(member)
            self._lost_starts += 1
            if not isinstance(error, ActorDied) or self._lost_starts > pool._retries:
                raise error
            return
        member.load -= batch.weight
        if not isinstance(error, ActorDied):
            self._finished[batch.number] = future
            return
        # The first without an answer need not be the cause: calls may overlap, and replies die with the actor.
        batch.losses += member in pool._members and not member.load
        batch.weight = pool._prefetch
        pool._remove(member)
        if batch.losses > pool._retries or not pool._retries:
            self._finished[batch.number] = future
        else:
            self._unsent.append(batch)
