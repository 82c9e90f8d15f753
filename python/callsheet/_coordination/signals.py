"""Semaphores, locks and events."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import Any, Self

from callsheet._client.client import Client
from callsheet._coordination.link import Shared, Steps, patience, run_async, run_blocking
from callsheet._coordination.names import text_of
from callsheet._native import Claim
from callsheet._serialization import Pickled
from callsheet._units import Duration

#: One who wants only some of several locks waits this long for each in turn.
_TURN_SECONDS = 0.1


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


class _Member(_Leased):
    _kind = "multi-lock"


class MultiLock(Shared):
    """Takes several locks together. Their names are apart from those of `Lock`s.

    All take them in one order, so no two ever wait for each other.
    """

    _kind = "multi-lock"

    def __init__(self, names: Iterable[Any] | None = None, client: Client | None = None) -> None:
        self.names = list(names or ())
        super().__init__(tuple(self.names), client)
        self._held: list[_Member] | None = None

    def acquire(self, blocking: bool = True, timeout: Duration | None = None, num_locks: int | None = None) -> Any:
        """Waits for all of the locks, or for any `num_locks` of them, and returns whether it got them in time."""
        if not blocking and timeout is not None:
            raise ValueError("a call with blocking=False cannot have a timeout")
        return self._run(self._acquire(patience(timeout) if blocking else 0, num_locks))

    def _acquire(self, timeout: float | None, count: int | None) -> Steps[bool]:
        members = [_Member(name, self.client) for name in sorted(set(self.names), key=text_of)]
        if count is not None and not 0 <= count <= len(members):
            raise ValueError(f"num_locks must be from 1 to the {len(members)} that there are, not {count!r}")
        wanted, began = count or len(members), time.monotonic()

        def left() -> float | None:
            return None if timeout is None else max(timeout - (time.monotonic() - began), 0)

        held: list[_Member] = []
        try:
            while True:
                for member in members:
                    if len(held) < wanted and (yield from member._acquire(left() if wanted == len(members) else 0)):
                        held.append(member)
                if len(held) == wanted:
                    self._held, held = held, []
                    return True
                # It holds nothing while it waits, since it may not need what it has.
                busy = next(member for member in members if member not in held)
                while held:
                    yield from held.pop()._release()
                if left() == 0 or wanted == len(members):
                    return False
                if (yield from busy._acquire(min(left() or _TURN_SECONDS, _TURN_SECONDS))):
                    yield from busy._release()
        finally:
            for member in held:
                member._leases.pop().end(False)

    def _release(self) -> Steps[None]:
        if self._held is None:
            raise ValueError(f"this object does not hold the {self._kind} {self.names!r}")
        held, self._held = self._held, None
        for member in held:
            member._leases.pop().end(False)
        yield from self._count()

    def release(self) -> Any:
        """Gives back the locks that this object has taken."""
        return self._run(self._release())

    def locked(self) -> bool:
        """Whether this object holds them."""
        return self._held is not None

    def __enter__(self) -> Self:
        run_blocking(self._acquire(None, None))
        return self

    def __exit__(self, *exception: object) -> None:
        run_blocking(self._release())

    async def __aenter__(self) -> Self:
        await run_async(self._acquire(None, None))
        return self

    async def __aexit__(self, *exception: object) -> None:
        await run_async(self._release())

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_held": None}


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
