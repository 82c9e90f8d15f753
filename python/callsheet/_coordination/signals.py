"""Semaphores, locks and events."""

from __future__ import annotations

from typing import Any, Self

from callsheet._client.client import Client
from callsheet._coordination.link import Shared, Steps, patience, run_async, run_blocking
from callsheet._native import Claim
from callsheet._serialization import Pickled
from callsheet._units import Duration


class _Leased(Shared):
    """Leases go to waiters in order. Each ends when its object releases it, or its process or client ends."""

    max_leases = 1

    def __init__(self, name: Any, client: Client | None) -> None:
        self._leases: list[Claim] = []
        super().__init__(name, client)

    def _acquire(self, timeout: float | None) -> Steps[bool]:
        claim, is_held = self._request("acquire", self.max_leases, waits=timeout != 0), False
        try:
            if (yield from self._answer(claim, timeout)).number is not None:
                self._leases.append(claim)
                is_held = True
            return is_held
        finally:
            if not is_held:
                claim.end(False)

    def _release(self) -> Steps[bool]:
        try:
            claim = self._leases.pop(0)
        except IndexError:
            raise RuntimeError(
                f"Released too often: this object does not hold the {self._kind} {self.name!r}"
            ) from None
        claim.end(False)
        # Once this is answered, whoever hears of the release finds the lease free.
        yield from self._count()
        return True

    def release(self) -> Any:
        """Gives back a lease that this object has taken."""
        return self._run(self._release())

    def get_value(self) -> Any:
        """How many leases are held."""
        return self._run(self._count())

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
            return bool((yield from self._count()))

        return self._run(steps())


class Event(Shared):
    """A flag that can be waited for."""

    _kind = "event"

    def __init__(self, name: Any = None, client: Client | None = None) -> None:
        super().__init__(name, client)

    def wait(self, timeout: Duration | None = None) -> Any:
        """Waits until it is set, and returns whether that happened in time."""

        def steps() -> Steps[bool]:
            return (yield from self._ask("read", timeout=patience(timeout))).number is not None

        return self._run(steps())

    def set(self) -> Any:
        """Sets it, and lets all who wait go on."""
        return self._run(self._tell("assign", value=Pickled(b"", [], [])))

    def clear(self) -> Any:
        """Unsets it."""
        return self._run(self._tell("assign"))

    def is_set(self) -> Any:
        """Whether it is set."""

        def steps() -> Steps[bool]:
            return bool((yield from self._count()))

        return self._run(steps())
