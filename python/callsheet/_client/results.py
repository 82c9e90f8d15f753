"""The client's methods for results that exist, or have failed."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from callsheet._asynchronous import awaitable
from callsheet._client.durability import DurabilityMixin
from callsheet._future import Future
from callsheet._native import Options
from callsheet._waiting import futures_of

if TYPE_CHECKING:
    from callsheet._client.client import Client


class ResultsMixin(DurabilityMixin):
    """Each method also takes Dask collections."""

    @awaitable
    def retry(self, futures: Any) -> Any:
        """Runs the tasks that have failed again, with the failed tasks that they depend on. Their futures are pending.

        A task that has failed with one of these, and is not among them, stays failed.
        """
        failed = [future for future in futures_of(futures, cast("Client", self)) if future.status == "error"]
        self._connection.retry([future._remote.id() for future in failed if type(future) is Future])

    @awaitable
    def replicate(self, futures: Any, n: int | None = None, workers: Any = None, branching_factor: int = 2) -> Any:
        """Waits for the results, and leaves each on `n` of these workers, or on all. A lost copy is not made again."""
        if n is not None and n < 1:
            raise ValueError(f"n= must be at least 1, not {n!r}")
        chosen = futures_of(futures)
        self._await_all(chosen, None)
        loads, wishes = self._loads(workers), {}
        by_id = {future._remote.id(): future for future in chosen}
        for task, size, holders in self._connection.holdings(list(by_id)):
            keepers = sorted(loads, key=lambda name: (name not in holders, loads[name]))[:n]
            loads.update((name, loads[name] + size) for name in keepers if name not in holders)
            wishes[by_id[task]] = keepers + [name for name in holders if name not in loads]
        self._await_all(self._move(wishes), None)

    @awaitable
    def rebalance(self, futures: Any = None, workers: Any = None) -> Any:
        """Moves these results, or any, between these workers, or all, until they hold about as many bytes of them."""
        chosen = None if futures is None else futures_of(futures)
        self._await_all(chosen or [], None)
        holdings = self._connection.holdings(None if chosen is None else [future._remote.id() for future in chosen])
        loads = dict.fromkeys(self._loads(workers), 0)
        for _, size, holders in holdings:
            loads.update((name, loads[name] + size) for name in holders if name in loads)
        wishes: dict[Future[Any], list[str]] = {}
        for task, size, holders in sorted(holdings, key=lambda holding: -holding[1]):
            if len(holders) == 1 and (source := holders[0]) in loads:
                target = min(loads, key=loads.__getitem__)
                if loads[source] - loads[target] > size:
                    loads[source], loads[target] = loads[source] - size, loads[target] + size
                    wishes[Future(task, cast("Client", self), self._connection.future_of(task))] = [target]
        # What cannot move stays where it is.
        self._move(wishes)

    def _loads(self, workers: Any) -> dict[str, int]:
        names = cast("Client", self)._worker_names(workers)
        present = [worker for worker in cast("Client", self)._workers() if worker["state"] == "running"]
        return {worker["name"]: worker["stored_bytes"] for worker in present if not names or worker["name"] in names}

    def _move(self, wishes: Mapping[Future[Any], Sequence[str]]) -> list[Future[Any]]:
        """Leaves each result on just these workers. Returns the fetches, which have ended."""
        fetches = [self._fetch(name, future) for future, names in wishes.items() for name in names]
        self._connection.wait([fetch._remote for fetch in fetches], None)
        self._connection.keep_copies([(future._remote.id(), names) for future, names in wishes.items()])
        return fetches

    def _fetch(self, worker: str, *futures: Future[Any]) -> Future[Any]:
        """A worker keeps the inputs that it has fetched."""
        fetch = self._prepare(_do_nothing, "fetch", Options(workers=(worker,), allow_other_workers=True))
        return self._submit_call(fetch, futures, {}, None, False, math.inf)

    def _await_all(self, futures: Sequence[Future[Any]], limit: float | None) -> None:
        self._connection.wait([future._remote for future in futures], limit)
        for future in futures:
            if (error := future._remote.error()) is not None:
                raise error


def _do_nothing(*values: Any) -> None:
    pass
