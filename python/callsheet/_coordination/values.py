"""Queues and variables. They take anything that can be pickled, and keep the futures and actors in it alive."""

from __future__ import annotations

import contextlib
from typing import Any

from callsheet._client.client import Client
from callsheet._coordination.link import Answer, Shared, Steps, patience, run_blocking, withdrawing
from callsheet._replay import is_same
from callsheet._serialization import Pickled, dump, unpack_for
from callsheet._units import Duration


class _Container(Shared):
    def _pack(self, value: Any) -> Pickled:
        return dump(value, f"a value for the {self._kind} {self.name!r}", None)

    def _store(self, operation: str, value: Pickled, timeout: Duration | None) -> Steps[list[bytes]]:
        """Returns what an earlier attempt at this task stored in its place, if that is known."""
        answer = yield from self._ask(operation, None, value, patience(timeout))
        if answer.is_missing:
            raise TimeoutError(f"{self._late(answer, '', timeout)}, and may have stored the value")
        if answer.number is None:
            raise self._late(answer, "was still full", timeout)
        return answer.values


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

    def _open(self, timeout: Duration | None = None) -> Steps[None]:
        if not self._is_open:
            answer = yield from self._ask("open", max(self.maxsize, 0), timeout=patience(timeout))
            if answer.is_missing:
                raise self._late(answer, "", timeout)
            self._is_open = True

    def put(self, value: Any, timeout: Duration | None = None) -> Any:
        """Adds a value, waiting while the queue is full. It raises `TimeoutError` if the time runs out.

        A task that runs again does not add it again, and must put the same values in the same order.
        """

        def steps() -> Steps[None]:
            yield from self._open(timeout)
            packed = self._pack(value)
            for first in (yield from self._store("put", packed, timeout)):
                if first != packed.pickle and not is_same(*unpack_for(self.client, (first, packed.pickle))):
                    raise RuntimeError(
                        f"this task runs again, and puts another value in the queue {self.name!r} than it did before; "
                        "put the same values in the same order each time, or return them and put them from the client"
                    )

        return self._run(steps())

    def get(self, timeout: Duration | None = None, batch: bool | int = False) -> Any:
        """Takes the next value, waiting while there is none. It raises `TimeoutError` if the time runs out.

        With a number for `batch` it waits for a list of so many, and with `True` it takes all that are there.
        A task that runs again gets the values that it got before.
        """
        if not isinstance(batch, int) or batch < 0:
            raise ValueError(f"batch must be True, False or a number of values, not {batch!r}")

        def steps() -> Steps[Any]:
            yield from self._open(timeout)
            count, limit = None if batch is True else batch or 1, patience(timeout)
            with withdrawing(self._request("take", count, waits=count is not None and limit != 0)) as claim:
                answer = yield from self._answer(claim, limit)
                if answer.number is None and batch is True and not answer.is_missing:
                    return []
                if answer.number is None:
                    raise self._late(answer, "had too few values", timeout)
                values = unpack_for(self.client, answer.values)
                claim.end(True)
            # Until the scheduler has heard that, this process's death would put the values back.
            yield from self._ask("count", timeout=None if limit is None else 0)
            return values if batch else values[0]

        return self._run(steps())

    def qsize(self) -> Any:
        """How many values are waiting."""
        return self._run(self._count())

    def close(self) -> Any:
        """Once this has been called as often as a queue of this name was made, the values are dropped."""
        return self._run_now(self._tell("close"))


class Variable(_Container):
    """One value, which any client or task can read or replace."""

    _kind = "variable"

    def __init__(self, name: Any = None, client: Client | None = None) -> None:
        super().__init__(name, client)

    def set(self, value: Any, timeout: Duration | None = None) -> Any:
        """Replaces the value. It waits only for the scheduler. A task that runs again does not set it again."""

        def steps() -> Steps[None]:
            yield from self._store("assign", self._pack(value), timeout)

        return self._run(steps())

    def get(self, timeout: Duration | None = None) -> Any:
        """The value, waiting until there is one. It raises `TimeoutError` if the time runs out."""

        def steps() -> Steps[Any]:
            answer, value = yield from self._read(limit := patience(timeout), waits=limit != 0)
            if answer.number is None:
                raise self._late(answer, "had no value", timeout)
            return value

        return self._run(steps())

    def _read(self, timeout: float | None, waits: bool) -> Steps[tuple[Answer, Any]]:
        # The claim keeps the futures in the value until this process has its own.
        with withdrawing(self._request("read", waits=waits)) as claim:
            answer = yield from self._answer(claim, timeout)
            return answer, None if answer.number is None else unpack_for(self.client, answer.values)[0]

    def delete(self) -> Any:
        """Removes the value."""
        return self._run_now(self._tell("assign"))
