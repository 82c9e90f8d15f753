"""The client's methods for looking at the cluster."""

from __future__ import annotations

import collections
import contextlib
import json
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, cast

from callsheet import _context
from callsheet._actor import Actor, ActorStart
from callsheet._asynchronous import AsynchronousMixin, awaitable
from callsheet._future import Future
from callsheet._native import Connection, Remote, profile_view, search_tasks, worker_log, workers_view
from callsheet._reference import Key
from callsheet._units import Duration, seconds
from callsheet._waiting import futures_of

if TYPE_CHECKING:
    from callsheet._client.client import Client

_ANSWER_SECONDS = 30.0
_STATUSES = {"done": "OK", "failed": "error"}


class InspectionMixin(AsynchronousMixin):
    """A task that this client has no future for goes by its id."""

    _connection: Connection
    _keys_seen: Mapping[str, Key] = {}

    @awaitable
    def scheduler_info(self, n_workers: int = -1) -> dict[str, Any]:
        """The scheduler's address, some totals, and the first `n_workers` workers by address, or all of them."""
        workers = cast("Client", self)._workers()
        usage = {worker["name"]: worker for worker in json.loads(workers_view(self._connection))["workers"]}
        return {
            "type": "Scheduler",
            "id": f"Scheduler-{_context.host_and_port(cast('Client', self)._address)}",
            "address": cast("Client", self)._address,
            "services": _services(cast("Client", self).dashboard_link),
            "n_workers": len(workers),
            "total_threads": sum(worker["threads"] for worker in workers),
            "total_memory": sum(map(_memory_limit, workers)),
            "workers": {
                worker["address"]: _describe(worker, usage.get(worker["name"], {}))
                for worker in (workers if n_workers < 0 else workers[:n_workers])
            },
        }

    @awaitable
    def who_has(self, futures: Any = None) -> dict[Key, list[str]]:
        """The addresses of the workers that hold each result. A small one goes by the worker that made it."""
        wanted = None if futures is None else futures_of(futures)
        keys = self._keys(wanted)
        holders: dict[Key, list[str]] = {future.key: [] for future in wanted or ()}
        addresses = self._addresses()
        for task, _, names in self._connection.holdings(None if wanted is None else list(keys)):
            holders[keys.get(task, task)] = [addresses[name] for name in names if name in addresses]
        return holders

    @awaitable
    def has_what(self, workers: Any = None) -> dict[str, list[Key]]:
        """The keys of the results that each worker holds, by its address."""
        names = cast("Client", self)._worker_names(workers)
        held: dict[str, list[Key]] = {
            address: [] for name, address in self._addresses().items() if workers is None or name in names
        }
        for key, addresses in self.who_has().items():
            for address in held.keys() & addresses:
                held[address].append(key)
        return held

    @awaitable
    def nbytes(self, keys: Iterable[Key] | None = None, summary: bool = True) -> dict[Key, int]:
        """The size of each of these results, or of all. With `summary`, those of one function are added up."""
        from callsheet._progress import prefix_of

        known, wanted = self._keys(None), None if keys is None else set(keys)
        sizes: collections.Counter[Key] = collections.Counter()
        for task, size, _ in self._connection.holdings(None):
            if wanted is None or known.get(task, task) in wanted:
                sizes[prefix_of(known.get(task, task)) if summary else known.get(task, task)] += size
        return dict(sizes)

    @awaitable
    def processing(self, workers: Any = None) -> dict[str, tuple[Key, ...]]:
        """The keys of the tasks that each worker is running or has lined up, by its address."""
        names, keys = cast("Client", self)._worker_names(workers), self._keys(None)
        running = [task for page in self._task_pages(only_running=True) for task in page]
        return {
            address: tuple(keys.get(task["id"], task["id"]) for task in running if task["worker"] == name)
            for name, address in self._addresses().items()
            if workers is None or name in names
        }

    @awaitable
    def get_worker_logs(self, n: int | None = None, workers: Any = None, nanny: bool = False) -> dict[str, Any]:
        """The last `n` lines that each worker has logged or its executors have printed, as `(level, text)`.

        The newest is first. Standard output counts as `INFO`, and standard error as `WARNING`.
        """
        names = cast("Client", self)._worker_names(workers)
        return {
            address: tuple(map(_with_level, json.loads(worker_log(self._connection, name))[::-1][:n]))
            for name, address in self._addresses().items()
            if workers is None or name in names
        }

    @awaitable
    def get_scheduler_logs(self, n: int | None = None) -> tuple[tuple[str, str], ...]:
        """The last `n` deaths, recoveries, retirements and restarts, as `(level, text)`. The newest is first."""
        return tuple(("INFO", incident["text"]) for incident in cast("Client", self)._status()["incidents"][::-1][:n])

    @awaitable
    def call_stack(self, futures: Any = None, keys: Iterable[Key] | None = None) -> dict[str, dict[Key, list[str]]]:
        """The lines of the stacks of these running tasks, or of all, by worker and key."""
        known = self._keys(None if futures is None else futures_of(futures))
        wanted = None if keys is None else set(keys)
        addresses = self._addresses()
        stacks: dict[str, dict[Key, list[str]]] = {}
        for running in (task for page in self._task_pages(only_running=True) for task in page):
            task = running["id"]
            key = known.get(task, task)
            if (futures is None or task in known) and (wanted is None or key in wanted):
                for worker, stack in self._connection.stack(task, _ANSWER_SECONDS):
                    if isinstance(stack, str):
                        stacks.setdefault(addresses.get(worker, worker), {})[key] = stack.splitlines()
        return stacks

    @awaitable
    def profile(
        self,
        key: str | None = None,
        start: Duration | None = None,
        stop: Duration | None = None,
        workers: Any = None,
        merge_workers: bool = True,
        plot: Any = False,
        *,
        span: str | None = None,
        actor: Actor | None = None,
        all_jobs: bool = False,
    ) -> dict[str, Any]:
        """Where this job's tasks and actors have spent their time, as a tree of calls.

        A node has `description`, `seconds`, `count` (in units of 10 ms, as in Dask), and `children` by `identifier`.
        `key` is a function's name, and `start` and `stop` are as in `get_task_stream`. Without `merge_workers`, each
        worker's address has a tree.
        """
        from callsheet._profile import call_tree

        if plot:
            raise NotImplementedError("callsheet draws the profile on the dashboard, and in performance_report")
        wanted = {"name": key, "span": span, "start": _moment(start), "stop": _moment(stop)}
        wanted.update(job=None if all_jobs else self._connection.job(), actor=actor._actor_ref.id() if actor else None)

        def tree(names: Iterable[str]) -> dict[str, Any]:
            answer = profile_view(self._connection, json.dumps({**wanted, "workers": list(names)}))
            return call_tree(json.loads(answer)["frames"])

        names = cast("Client", self)._worker_names(workers)
        if merge_workers:
            return tree(names)
        return {address: tree([name]) for name, address in self._addresses().items() if name in names or not names}

    def futures_of(self, futures: Any) -> list[Future[Any]]:
        """The futures in collections. It raises `CancelledError` if any has been cancelled."""
        return futures_of(futures, cast("Client", self))

    @awaitable
    def get_task_stream(
        self, start: Duration | None = None, stop: Duration | None = None, count: int | None = None, plot: Any = False
    ) -> list[dict[str, Any]]:
        """A record of each finished task that the scheduler remembers, oldest first, or of the last `count`.

        `start` and `stop` are seconds since 1970, or texts such as `"10s"` for so long ago. A record has `key`,
        `name`, `worker`, `status`, `nbytes` and `startstops`.
        """
        refuse_plot(plot)
        since, until = _moment(start), _moment(stop)
        keys, addresses = self._keys(None), self._addresses()
        records: list[dict[str, Any]] = []
        for task in self._finished_tasks(since or 0):
            if count is not None and len(records) >= count:
                break
            if until is None or task["start"] <= until:
                records.append(
                    {
                        "key": keys.get(task["id"], f"{task['name']}-{task['id']}"),
                        "name": task["name"],
                        "worker": addresses.get(task["worker"], task["worker"]),
                        "status": _STATUSES[task["state"]],
                        "nbytes": task["size"] or 0,
                        "startstops": ({"action": "compute", "start": task["start"], "stop": _end(task)},),
                    }
                )
        return records[::-1]

    def _finished_tasks(self, since: float) -> Iterator[dict[str, Any]]:
        """Newest first."""
        for page in self._task_pages(only_running=False):
            ran = [task for task in page if task["state"] in _STATUSES and task["duration"] is not None]
            recent = [task for task in ran if _end(task) >= since]
            if ran and not recent:
                return
            yield from recent

    def _task_pages(self, only_running: bool) -> Iterator[list[dict[str, Any]]]:
        page: dict[str, Any] = {"next": None}
        while True:
            page = json.loads(search_tasks(self._connection, only_running, page["next"]))
            yield page["tasks"]
            if page["next"] is None:
                return

    def _addresses(self) -> dict[str, str]:
        return {worker["name"]: worker["address"] for worker in cast("Client", self)._workers()}

    def _keys_up_to(self, task: str | None) -> Mapping[str, Key]:
        """Keys by id, with those of all live futures that are older than this task. Many failures share one search."""
        if task not in self._keys_seen:
            self._keys_seen = self._keys(None)
        return self._keys_seen

    def _keys(self, futures: list[Future[Any]] | None) -> dict[str, Key]:
        """The keys of these futures, or of all live ones, by their tasks' ids."""
        from callsheet.errors import CancelledError

        if futures is None:
            pairs = list(cast("Client", self)._live.copy().items())
        else:
            pairs = [(future.key, future._remote) for future in futures if not isinstance(future, ActorStart)]
        keys = {}
        for key, remote in pairs:
            if isinstance(remote, Remote):
                with contextlib.suppress(CancelledError):
                    keys[remote.id()] = key
        return keys


def refuse_plot(plot: Any) -> None:
    if plot:
        raise NotImplementedError("callsheet does not plot a task stream; use the dashboard, or performance_report")


def _moment(at: Duration | None) -> float | None:
    """A text such as `"10s"` is so long ago."""
    return time.time() - (seconds(at) or 0) if isinstance(at, str) else seconds(at)


def _with_level(line: dict[str, Any]) -> tuple[str, str]:
    logged = re.search(r"\b(ERROR|WARN|INFO|DEBUG)\b", line["text"]) if line["stream"] == "log" else None
    level = logged[1] if logged else "WARN" if line["stream"] == "stderr" else "INFO"
    return level.replace("WARN", "WARNING"), line["text"]


def _end(task: dict[str, Any]) -> float:
    return float(task["start"] + task["duration"])


def _services(dashboard_link: str | None) -> dict[str, int | None]:
    from urllib.parse import urlsplit

    return {"dashboard": urlsplit(dashboard_link).port} if dashboard_link else {}


def _memory_limit(worker: dict[str, Any]) -> int:
    """Without a limit it is 0, as in Dask."""
    limit: int = worker["memory_limit"]
    return limit if limit < 2**63 else 0


def _describe(worker: dict[str, Any], usage: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "Worker",
        "id": worker["name"],
        "name": worker["name"],
        "host": worker["address"].removeprefix("tcp://").rpartition(":")[0],
        "pid": worker["pid"],
        "nthreads": worker["threads"],
        "memory_limit": _memory_limit(worker),
        "resources": worker["resources"],
        "status": "running",
        "metrics": {
            "cpu": 100 * usage.get("cores", 0),
            "memory": usage.get("memory_bytes", 0),
            "managed_bytes": worker["stored_bytes"],
            "task_counts": {"executing": usage.get("running", 0), "memory": usage.get("results", 0)},
        },
    }
