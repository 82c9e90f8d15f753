"""Semaphores, locks and events."""

from __future__ import annotations

import sys
from typing import Any, Self

from callsheet._client.client import Client
from callsheet._coordination.coordinator import Parcel, Ticket
from callsheet._coordination.link import Shared, Steps, patience, run_async, run_blocking
from callsheet._units import Duration


class _Leased(Shared):
    """Leases go to waiters in order. Each ends when its object releases it, or its process or client ends."""

    max_leases = 1

    def __init__(self, name: Any, client: Client | None) -> None:
        self._leases: list[Ticket] = []
        super().__init__(name, client)

    def _acquire(self, timeout: float | None) -> Steps[bool]:
        with self._claiming() as ticket:
            if not (yield from self._ask("acquire", ticket, self.max_leases, timeout)):
                return False
            self._leases.append(ticket)
            return True

    def _release(self) -> Steps[bool]:
        try:
            ticket = self._leases.pop(0)
        except IndexError:
            raise RuntimeError(
                f"Released too often: this object does not hold the {self._kind} {self.name!r}"
            ) from None
        return bool((yield from self._call("finish", ticket)))

    def release(self) -> Any:
        """Gives back a lease that this object has taken. It returns `False` if the lease had already been lost."""
        return self._run(self._release())

    def get_value(self) -> Any:
        """How many leases are held."""
        return self._run(self._ask("leases"))

    def close(self) -> Any:
        """Gives back this object's leases. The cluster keeps nothing for a name that nobody holds."""

        def steps() -> Steps[None]:
            while self._leases:
                yield from self._release()

        return self._run_now(steps())

    def __enter__(self) -> Self:
        run_blocking(self._acquire(None))
        return self

    def __exit__(self, *exception: object) -> None:
        run_blocking(self._release())

    async def __aenter__(self) -> Self:
        await run_async(self._acquire(None))
        return self

    async def __aexit__(self, *exception: object) -> None:
        await run_async(self._release())

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_leases": []}

    def __del__(self) -> None:
        if not sys.is_finalizing():
            for ticket in vars(self).get("_leases", ()):
                self._tell("orphan", ticket)


class Semaphore(_Leased):
    """Lets at most `max_leases` holders in at once."""

    _kind = "semaphore"

    def __init__(self, max_leases: int = 1, name: Any = None) -> None:
        if not isinstance(max_leases, int) or max_leases < 1:
            raise ValueError(f"max_leases must be a positive whole number, not {max_leases!r}")
        super().__init__(name, None)
        self.max_leases = max_leases

    def acquire(self, timeout: Duration | None = None) -> Any:
        """Waits for a lease, and returns whether it got one in time."""
        return self._run(self._acquire(patience(timeout)))


class Lock(_Leased):
    """Lets one holder in at a time. It is not reentrant."""

    _kind = "lock"

    def __init__(self, name: Any = None, client: Client | None = None) -> None:
        super().__init__(name, client)

    def acquire(self, blocking: bool = True, timeout: Duration | None = None) -> Any:
        """Waits for the lock, and returns whether it got it in time."""
        if not blocking and timeout is not None:
            raise ValueError("a call with blocking=False cannot have a timeout")
        return self._run(self._acquire(patience(timeout) if blocking else 0))

    def locked(self) -> Any:
        """Whether anyone holds it."""

        def steps() -> Steps[bool]:
            return bool((yield from self._ask("leases")))

        return self._run(steps())


class Event(Shared):
    """A flag that can be waited for."""

    _kind = "event"

    def __init__(self, name: Any = None, client: Client | None = None) -> None:
        super().__init__(name, client)

    def wait(self, timeout: Duration | None = None) -> Any:
        """Waits until it is set, and returns whether that happened in time."""

        def steps() -> Steps[bool]:
            with self._claiming() as ticket:
                return (yield from self._ask("read", ticket, patience(timeout))) is not None

        return self._run(steps())

    def set(self) -> Any:
        """Sets it, and lets all who wait go on."""
        return self._run(self._ask("assign", Parcel(b"", [], [])))

    def clear(self) -> Any:
        """Unsets it."""
        return self._run(self._ask("assign", None))

    def is_set(self) -> Any:
        """Whether it is set."""

        def steps() -> Steps[bool]:
            return bool((yield from self._ask("size")))

        return self._run(steps())
