"""Queues and variables. They take anything that can be pickled, and keep the futures and actors in it alive."""

from __future__ import annotations

import contextlib
from typing import Any

from callsheet._client.client import Client
from callsheet._coordination.coordinator import Parcel
from callsheet._coordination.link import Shared, Steps, patience, run_blocking
from callsheet._native import ActorRef, Remote
from callsheet._serialization import dump, unpack_for
from callsheet._units import Duration
from callsheet.errors import ActorDied


class _Container(Shared):
    """Futures travel as ids. Sent in the usual way, they would be kept for as long as the coordinator's job."""

    def _pack(self, value: Any) -> Parcel:
        pickled = dump(value, f"a value for the {self._kind} {self.name!r}", None)
        tasks = [held.id() for held in pickled.holds if isinstance(held, Remote)]
        actors = [held.id() for held in pickled.holds if isinstance(held, ActorRef)]
        parcel = Parcel(pickled.pickle, tasks, actors)
        self._announce([parcel])
        return parcel

    def _unpack(self, parcels: list[Parcel]) -> list[Any]:
        values = unpack_for(self.client, [parcel.pickle for parcel in parcels])
        self._announce(parcels)
        return values

    def _announce(self, parcels: list[Parcel]) -> None:
        """Waits until the scheduler knows of this process's futures, since the coordinator talks to it separately."""
        if any(parcel.tasks or parcel.actors for parcel in parcels):
            self.client._connection.wait_for_workers(0, None)


class Queue(_Container):
    """First in, first out. The first object of a name sets its `maxsize`, where 0 means as much as fits."""

    _kind = "queue"

    def __init__(self, name: Any = None, client: Client | None = None, maxsize: int = 0) -> None:
        if not isinstance(maxsize, int):
            raise TypeError(f"maxsize must be a whole number, not {maxsize!r}")
        super().__init__(name, client)
        self.maxsize = maxsize
        self._is_open = False
        # Without a client yet, it opens when it is first used.
        with contextlib.suppress(ValueError):
            self._client = self.client
        if self._client is not None:
            run_blocking(self._open())

    def _call(self, method: str, *args: Any) -> Steps[Any]:
        try:
            return (yield from super()._call(method, *args))
        except ActorDied:
            # The next coordinator must be told `maxsize`.
            self._is_open = False
            raise

    def _open(self) -> Steps[None]:
        if not self._is_open:
            yield from self._ask("open", self.maxsize)
            self._is_open = True

    def put(self, value: Any, timeout: Duration | None = None) -> Any:
        """Adds a value, waiting while the queue is full. It raises `TimeoutError` if the time runs out."""

        def steps() -> Steps[None]:
            yield from self._open()
            with self._claiming() as ticket:
                if not (yield from self._ask("put", ticket, self._pack(value), patience(timeout))):
                    raise TimeoutError(f"the queue {self.name!r} was still full after {timeout}")

        return self._run(steps())

    def get(self, timeout: Duration | None = None, batch: bool | int = False) -> Any:
        """Takes the next value, waiting while there is none. It raises `TimeoutError` if the time runs out.

        With a number for `batch` it waits for a list of so many, and with `True` it takes all that are there.
        """
        if not isinstance(batch, int) or batch < 0:
            raise ValueError(f"batch must be True, False or a number of values, not {batch!r}")

        def steps() -> Steps[Any]:
            yield from self._open()
            count, limit = (None, 0.0) if batch is True else (batch or 1, patience(timeout))
            with self._claiming() as ticket:
                parcels = yield from self._ask("take", ticket, count, limit)
                if parcels is None and batch is True:
                    return []
                if parcels is None:
                    raise TimeoutError(f"the queue {self.name!r} had too few values after {timeout}")
                values = self._unpack(parcels)
                yield from self._call("finish", ticket)
            return values if batch else values[0]

        return self._run(steps())

    def qsize(self) -> Any:
        """How many values are waiting."""
        return self._run(self._ask("size"))

    def close(self) -> Any:
        """Once this has been called as often as a queue of this name was made, the values are dropped."""
        return self._run_now(self._ask("close"))


class Variable(_Container):
    """One value, which any client or task can read or replace."""

    _kind = "variable"

    def __init__(self, name: Any = None, client: Client | None = None) -> None:
        super().__init__(name, client)

    def set(self, value: Any, timeout: Duration | None = None) -> Any:
        """Replaces the value. It waits for nobody, so `timeout` is never reached."""

        def steps() -> Steps[None]:
            yield from self._ask("assign", self._pack(value))

        return self._run(steps())

    def get(self, timeout: Duration | None = None) -> Any:
        """The value, waiting until there is one. It raises `TimeoutError` if the time runs out."""

        def steps() -> Steps[Any]:
            with self._claiming() as ticket:
                parcel = yield from self._ask("read", ticket, patience(timeout))
                if parcel is None:
                    raise TimeoutError(f"the variable {self.name!r} had no value after {timeout}")
                value = self._unpack([parcel])[0]
                if parcel.tasks or parcel.actors:
                    self._tell("finish", ticket)
                return value

        return self._run(steps())

    def delete(self) -> Any:
        """Removes the value."""
        return self._run_now(self._ask("assign", None))
