"""The actor that has the state of all locks, semaphores, events, queues and variables.

Whatever it hands out is a claim under the caller's ticket. A claim is undone if its caller withdraws it, closes its
client or dies, so nothing goes to a caller who is no longer there. It never unpickles users' values.
"""

from __future__ import annotations

import asyncio
import collections
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from callsheet._context import get_worker
from callsheet._coordination.deaths import departed_clients, ended_executors
from callsheet._processes import Process

#: All queues and variables together. Beyond it, a new value is refused.
BYTES_MAX = 1 << 30
#: What each name and value counts for beside its bytes, so that their number is bounded too.
_ENTRY_BYTES = 512
_PATROL_SECONDS = 0.1
#: A claim from another machine that has lasted so long is asked about.
_INQUIRY_SECONDS = 1.0
#: How long a lease outlasts the object that could have released it.
_ORPHAN_SECONDS = 30.0

#: A kind of object, and the user's name for it.
Name = tuple[str, Any]


class Ticket(NamedTuple):
    process: Process
    #: The name of its worker, if that process is an executor.
    worker: str | None
    client: str
    #: The id of a value that only its client refers to, if that process may be on another machine and is no executor.
    witness: str | None
    number: int


class Parcel(NamedTuple):
    """A pickle, and the ids of the futures and actors in it."""

    pickle: bytes
    tasks: list[str]
    actors: list[str]


class _Item(NamedTuple):
    parcel: Parcel
    #: Keeps those futures and actors alive.
    holds: list[object]


class _Waiter(NamedTuple):
    #: Takes what the caller waits for if it can, and says whether it has.
    attempt: Callable[[], bool]
    outcome: asyncio.Future[bool]


@dataclasses.dataclass
class _State:
    """Of one name. An event is set, and a variable has a value, when there is an item."""

    limit: int = 0
    opened: int = 0
    items: collections.deque[_Item] = dataclasses.field(default_factory=collections.deque)
    claims: dict[Ticket, list[_Item]] = dataclasses.field(default_factory=dict)
    #: Those who take and those who put, each in the order of their arrival.
    lines: tuple[dict[Ticket, _Waiter], ...] = dataclasses.field(default_factory=lambda: ({}, {}))


class Coordinator:
    def __init__(self) -> None:
        self._states: dict[Name, _State] = {}
        self._tickets: dict[Ticket, Name] = {}
        self._bytes = 0
        self._patrol: asyncio.TimerHandle | None = None
        self._inquiry: asyncio.Task[None] | None = None

    async def acquire(self, name: Name, ticket: Ticket, limit: int, timeout: float | None) -> bool:
        state = self._state(name)
        if state.limit not in (0, limit):
            raise ValueError(f"the semaphore {name[1]!r} is in use with max_leases={state.limit}, not {limit}")
        state.limit = limit

        def attempt() -> bool:
            if len(state.claims) < limit:
                state.claims[ticket] = []
            return ticket in state.claims

        return await self._wait(name, ticket, attempt, timeout)

    def leases(self, name: Name) -> int:
        return len(self._states.get(name, _State()).claims)

    def orphan(self, ticket: Ticket) -> None:
        asyncio.get_running_loop().call_later(_ORPHAN_SECONDS, self.withdraw, ticket)

    def open(self, name: Name, limit: int) -> None:
        self._check_room(0)
        state = self._state(name)
        if not state.opened:
            state.limit = limit
        state.opened += 1

    def close(self, name: Name) -> None:
        state = self._state(name)
        state.opened = max(0, state.opened - 1)
        if not state.opened:
            self.assign(name, None)

    def size(self, name: Name) -> int:
        return len(self._states.get(name, _State()).items)

    async def put(self, name: Name, ticket: Ticket, parcel: Parcel, timeout: float | None) -> bool:
        item = self._admit(parcel)
        state, was_put = self._state(name), False

        def attempt() -> bool:
            nonlocal was_put
            if not 0 < state.limit <= len(state.items):
                state.items.append(item)
                was_put = True
            return was_put

        try:
            return await self._wait(name, ticket, attempt, timeout, line=1)
        finally:
            if not was_put:
                self._bytes -= _cost(item)

    async def take(self, name: Name, ticket: Ticket, count: int | None, timeout: float | None) -> list[Parcel] | None:
        """Claims `count` items together, or all that there are."""
        state = self._state(name)
        if count is not None and 0 < state.limit < count:
            raise ValueError(f"a batch of {count} never fits in a queue with maxsize={state.limit}")

        def attempt() -> bool:
            wanted = len(state.items) if count is None else count
            if wanted <= len(state.items):
                state.claims[ticket] = [state.items.popleft() for _ in range(wanted)]
            return ticket in state.claims

        await self._wait(name, ticket, attempt, timeout)
        return [item.parcel for item in state.claims[ticket]] if ticket in state.claims else None

    def assign(self, name: Name, parcel: Parcel | None) -> None:
        """Replaces all items by one, or by none."""
        item = None if parcel is None else self._admit(parcel)
        state = self._state(name)
        self._bytes -= sum(map(_cost, state.items))
        state.items = collections.deque(() if item is None else (item,))
        self._serve(name)

    async def read(self, name: Name, ticket: Ticket, timeout: float | None) -> Parcel | None:
        """The one item. If it has futures in it, a claim keeps them until the reader has its own."""
        state, seen = self._state(name), []

        def attempt() -> bool:
            if state.items:
                seen.append(state.items[0].parcel)
                if state.items[0].holds:
                    state.claims[ticket] = [state.items[0]]
            return bool(seen)

        return seen[0] if await self._wait(name, ticket, attempt, timeout) else None

    def finish(self, ticket: Ticket) -> bool:
        """Ends a claim for good, and says whether there was one."""
        return self._end(ticket, undo=False)

    def withdraw(self, ticket: Ticket) -> None:
        self._end(ticket, undo=True)

    def leave(self, client: str) -> None:
        self._withdraw_all([ticket for ticket in self._tickets if ticket.client == client])

    def _withdraw_all(self, tickets: list[Ticket]) -> None:
        # Newest first: their waiters then get nothing from their claims, and items go back in order.
        for ticket in reversed(tickets):
            self.withdraw(ticket)

    def _end(self, ticket: Ticket, undo: bool) -> bool:
        name = self._tickets.pop(ticket, None)
        if name is None:
            return False
        state = self._states[name]
        for line in state.lines:
            if ticket in line:
                line.pop(ticket).outcome.set_result(False)
        items = state.claims.pop(ticket, [])
        if name[0] == "queue" and undo:
            state.items.extendleft(reversed(items))
        elif name[0] == "queue":
            self._bytes -= sum(map(_cost, items))
        self._serve(name)
        return True

    async def _wait(
        self, name: Name, ticket: Ticket, attempt: Callable[[], bool], timeout: float | None, line: int = 0
    ) -> bool:
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[bool] = loop.create_future()
        self._tickets[ticket] = name
        self._states[name].lines[line][ticket] = _Waiter(attempt, outcome)
        self._serve(name)
        self._patrol = self._patrol or loop.call_later(_PATROL_SECONDS, self._remove_the_dead)
        if not outcome.done():
            await asyncio.wait((outcome,), timeout=timeout)
        if not outcome.done():
            self.withdraw(ticket)
        return outcome.result()

    def _serve(self, name: Name) -> None:
        """Lets waiters go for as long as any can, and forgets a name that has nothing left."""
        state = self._states[name]
        while any(self._serve_first(state, line) for line in state.lines):
            pass
        if not (state.opened or state.items or state.claims or any(state.lines)):
            del self._states[name]
            self._bytes -= _ENTRY_BYTES

    def _serve_first(self, state: _State, line: dict[Ticket, _Waiter]) -> bool:
        ticket = next(iter(line), None)
        if ticket is None or not line[ticket].attempt():
            return False
        line.pop(ticket).outcome.set_result(True)
        if ticket not in state.claims:
            del self._tickets[ticket]
        return True

    def _remove_the_dead(self) -> None:
        processes = {ticket.process for ticket in self._tickets}
        dead = {process for process in processes if process.has_ended()}
        self._withdraw_all([ticket for ticket in self._tickets if ticket.process in dead])
        if (self._inquiry is None or self._inquiry.done()) and not all(map(Process.is_visible, processes)):
            self._inquiry = asyncio.create_task(self._remove_the_distant_dead())
        later = asyncio.get_running_loop().call_later
        self._patrol = later(_PATROL_SECONDS, self._remove_the_dead) if self._tickets else None

    async def _remove_the_distant_dead(self) -> None:
        """Waiters may be thousands, so only holders are asked about. A dead waiter is found once it is served."""
        holders = [ticket for ticket, name in self._tickets.items() if ticket in self._states[name].claims]
        await asyncio.sleep(_INQUIRY_SECONDS)
        by_worker: dict[str, set[Process]] = {}
        witnesses: set[str] = set()
        for ticket in holders:
            if ticket not in self._tickets or ticket.process.is_visible():
                continue
            if ticket.worker is not None:
                by_worker.setdefault(ticket.worker, set()).add(ticket.process)
            elif ticket.witness is not None:
                witnesses.add(ticket.witness)
        if witnesses:
            gone = await asyncio.to_thread(departed_clients, get_worker()._connection, witnesses)
            self._withdraw_all([ticket for ticket in self._tickets if ticket.witness in gone])
        if by_worker:
            dead = await asyncio.to_thread(ended_executors, get_worker()._connection, by_worker)
            self._withdraw_all([ticket for ticket in self._tickets if ticket.process in dead])

    def _state(self, name: Name) -> _State:
        if name not in self._states:
            self._bytes += _ENTRY_BYTES
            self._states[name] = _State()
        return self._states[name]

    def _check_room(self, size: int) -> None:
        if self._bytes + size + _ENTRY_BYTES > BYTES_MAX:
            raise MemoryError(
                f"the cluster's queues and variables hold at most {BYTES_MAX >> 20} MiB in all; "
                "close those that are unused, and scatter large values and store their futures"
            )

    def _admit(self, parcel: Parcel) -> _Item:
        self._check_room(len(parcel.pickle))
        connection = get_worker()._connection
        item = _Item(parcel, [*map(connection.future_of, parcel.tasks), *map(connection.actor_of, parcel.actors)])
        if item.holds:
            # The scheduler must hear of these references before the sender drops its own.
            connection.wait_for_workers(0, None)
        self._bytes += _cost(item)
        return item


def _cost(item: _Item) -> int:
    return len(item.parcel.pickle) + _ENTRY_BYTES
