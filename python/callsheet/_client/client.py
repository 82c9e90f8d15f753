"""The connection to a cluster."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Self

from callsheet import _context, _fork
from callsheet._asynchronous import awaitable, immediate
from callsheet._board import Board
from callsheet._client.administration import AdministrationMixin
from callsheet._client.shared_state import SharedStateMixin
from callsheet._client.tasks import TasksMixin
from callsheet._clusters.base import address_in
from callsheet._clusters.local import LocalCluster
from callsheet._connecting import CONNECT_SECONDS, GLANCE_SECONDS, connect
from callsheet._dask.default import as_scheduler, follow_clients
from callsheet._dask.mixin import CollectionsMixin
from callsheet._interpreter import packages
from callsheet._left_out import without_plumbing
from callsheet._native import Connection, Output
from callsheet._notebook import program_name, shown_link
from callsheet._units import Duration, seconds

#: A child that was forked in the midst of a write would find the stream locked for ever.
_printing = threading.RLock()
os.register_at_fork(before=_printing.acquire, after_in_parent=_printing.release, after_in_child=_printing.release)


class Client(CollectionsMixin, AdministrationMixin, SharedStateMixin, TasksMixin):
    """Runs tasks and actors on a cluster.

    - `Client()` starts a `LocalCluster`, to which it passes any further options, and closes it when it is closed.
      If `CALLSHEET_SCHEDULER_FILE` is set and there are no such options, it connects to that cluster instead.
    - `Client(cluster)` and `Client(scheduler_file=path)` connect to a cluster that is running.
    - `Client("tcp://host:port")` does too. It needs no secret for a cluster that this process has started or runs in,
      and otherwise takes that of `CALLSHEET_TOKEN`, of one of this user's local clusters, or of the default file.
      In a task, a client of its own cluster is like `get_client()`: its work joins the task's job.

    `timeout` is how long to wait for a scheduler that has not started yet. With `set_as_default`, `get_client` and
    Dask's collections use this client until it is closed. With `asynchronous`, methods that wait must be awaited.
    Data and actor calls always go straight to the workers, whatever `direct_to_workers` says.
    """

    #: `running` or `closed`.
    status = "closed"
    cluster: Any = None
    scheduler_file: str | os.PathLike[str] | None = None
    #: Dask's `Security`. Every link proves the cluster's secret instead.
    security = None
    _owns_cluster = False
    #: `None` for one that shares the connection of its process.
    _output: Output | None = None

    def __init__(
        self,
        address: Any = None,
        *,
        timeout: Duration | None = None,
        set_as_default: bool = True,
        scheduler_file: str | os.PathLike[str] | None = None,
        asynchronous: bool = False,
        name: str | None = None,
        direct_to_workers: bool | None = None,
        loop: Any = None,
        **cluster_options: Any,
    ) -> None:
        cluster_options = without_plumbing(cluster_options)
        if address is not None and scheduler_file is not None:
            raise ValueError("give either an address or scheduler_file=, not both")
        if address is None and scheduler_file is None and not cluster_options:
            scheduler_file = os.environ.get("CALLSHEET_SCHEDULER_FILE") or None
        self._choose_loop(asynchronous, loop)
        self._owns_cluster = address is None and scheduler_file is None
        if self._owns_cluster:
            address = LocalCluster(asynchronous=asynchronous, loop=loop, **cluster_options)
        elif cluster_options:
            raise TypeError(f"a client of a running cluster has no option {', '.join(map(repr, cluster_options))}")
        if isinstance(address, str):
            worker = _context.worker
            if worker is not None and worker._connection.is_at(_context.host_and_port(address)):
                self._start(worker._connection, name)
                return
            scheduler_file = _context.known_file(address)
        if address is not None and not isinstance(address, str):
            if not hasattr(address, "scheduler_address"):
                raise TypeError(
                    f"Scheduler address must be a string or a cluster, not {type(address).__name__}; "
                    "give a connection file as scheduler_file="
                )
            self.cluster, address = address, address.scheduler_address
            scheduler_file = getattr(self.cluster, "scheduler_file", None)
        patience = CONNECT_SECONDS if timeout is None else seconds(timeout)
        is_closed = getattr(self.cluster, "status", None) == "closed"
        self._start(connect(address, scheduler_file, 0 if is_closed else patience or 0), name)
        self._connection.name_job(name or program_name())
        self.scheduler_file = scheduler_file
        self._address = address or address_in(scheduler_file)
        self._output = self._connection.capture_output()
        self._printer = threading.Thread(target=_print, args=(self._output,), name="callsheet-output", daemon=True)
        self._printer.start()
        _context.clients[self.id] = self
        if set_as_default:
            _context.defaults.append(self)
        follow_clients()
        with contextlib.suppress(ConnectionError, TimeoutError):
            for difference in self._connection.compare_packages(packages(), GLANCE_SECONDS):
                warnings.warn(difference, stacklevel=2)

    @classmethod
    def _of_connection(cls, connection: Connection, name: str) -> Self:
        """The client of an executor or of the companion, which cannot be closed."""
        client = cls.__new__(cls)
        client._start(connection, name)
        return client

    def _start(self, connection: Connection, name: str | None) -> None:
        self._connection = connection
        self._address = connection.address()
        self._subscriptions = {}
        self._start_submitting()
        self._names: dict[str | int, str] = {}
        self.id = "-".join(filter(None, ("Client", name, self._key_stem)))
        self.status = "running"

    @classmethod
    def current(cls, allow_global: bool = True) -> Client:
        """The default client, or inside a task that task's. Without `allow_global`, only that of `as_current`."""
        if not allow_global and _context.current.get() is None:
            raise ValueError("Not running inside the `as_current` context manager")
        return _context.get_client()

    @contextlib.contextmanager
    def as_current(self) -> Iterator[None]:
        """In a `with` block, makes this the client of its thread, and so the one that Dask's collections use."""
        outer = _context.current.set(self)
        try:
            with as_scheduler():
                yield
        finally:
            _context.current.reset(outer)

    @property
    def dashboard_link(self) -> str:
        """The dashboard's address, with the token that opens it. In a notebook it has a ticket for one browser."""
        return shown_link(self._status()["dashboard"])

    def board(self) -> Board:
        """Where this client's job shows its own curves, tables and rounds on the dashboard."""
        return Board(self._connection)

    def _status(self, timeout: float | None = None) -> dict[str, Any]:
        status: dict[str, Any] = json.loads(self._connection.status(timeout))
        return status

    def _workers(self) -> list[dict[str, Any]]:
        """The status of each worker, whose `address` is in the form `tcp://host:port`."""
        workers = [{**worker, "address": f"tcp://{worker['address']}"} for worker in self._status()["workers"]]
        self._names = {alias: worker["name"] for worker in workers for alias in (worker["name"], worker["address"])}
        return workers

    def _worker_names(self, workers: Any) -> tuple[str, ...]:
        """Turns `workers=` into names. One that is unknown is taken for the name of a worker that has yet to join."""
        if workers is None:
            return ()
        wanted = [workers] if isinstance(workers, str | int) else list(workers)
        if not all(isinstance(worker, str | int) for worker in wanted):
            raise TypeError(f"workers= takes names, addresses or hosts, not {workers!r}")
        if all(worker in self._names for worker in wanted):
            return tuple(sorted({self._names[worker] for worker in wanted}))
        present = self._workers()
        names: set[str] = set()
        for alias in map(str, wanted):
            found = [worker["name"] for worker in present if alias == worker["name"]]
            found = found or [worker["name"] for worker in present if alias in _aliases(worker)]
            names.update(found or [alias])
        return tuple(sorted(names))

    @awaitable
    def nthreads(self, workers: Any = None) -> dict[str, int]:
        """How many tasks each worker runs at once, by its address."""
        names = self._worker_names(workers)
        return {
            worker["address"]: worker["threads"] for worker in self._workers() if worker["name"] in names or not names
        }

    ncores = nthreads

    @awaitable
    def wait_for_workers(self, n_workers: int, timeout: Duration | None = None) -> None:
        """Waits until the cluster has this many workers."""
        if not isinstance(n_workers, int) or n_workers < 1:
            raise ValueError(f"n_workers must be a positive whole number, not {n_workers!r}")
        try:
            self._connection.wait_for_workers(n_workers, seconds(timeout))
        except TimeoutError:
            message = f"the scheduler does not answer, so {n_workers} workers had not arrived after {timeout}"
            with contextlib.suppress(TimeoutError):
                message = (
                    f"Only {len(self._status(GLANCE_SECONDS)['workers'])}/{n_workers} workers arrived after {timeout}"
                )
            raise TimeoutError(message) from None

    @immediate
    def close(self, timeout: Duration | None = None) -> None:
        """Delivers the actor calls that are under way, disconnects, and stops the cluster if this client started it.

        Unfinished futures fail, and their tasks are cancelled unless they were given to `fire_and_forget`. After
        `timeout`, or 30 s without an answer from the scheduler, it warns and disconnects all the same.
        """
        self._close(seconds(timeout), seconds(timeout))

    def _close(self, delivering: float | None, printing: float | None) -> None:
        if self.status == "closed" or _fork.is_child or (_context.worker and _context.worker._client is self):
            return
        for topic in list(self._subscriptions):
            self.unsubscribe_topic(topic)
        self.status = "closed"
        self._stop_loop()
        if self._output is None:
            return
        _context.clients.pop(self.id, None)
        _context.defaults[:] = [client for client in _context.defaults if client is not self]
        try:
            follow_clients()
            # A scheduler that has gone needs nothing more.
            with contextlib.suppress(ConnectionError):
                self._connection.close(delivering)
        except TimeoutError:
            warnings.warn("the client has closed before the cluster confirmed all that it had sent", stacklevel=4)
        finally:
            self._output.close()
            if self._printer is not threading.current_thread():
                self._printer.join(printing)
            if self._owns_cluster:
                self.cluster.close()

    @awaitable
    def shutdown(self) -> None:
        """Stops the scheduler and its workers, and closes this client."""
        if self.cluster is None:
            with contextlib.suppress(ConnectionError):
                self._connection.shut_down(CONNECT_SECONDS)
        self.close()
        if self.cluster is not None:
            self.cluster.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # At exit, this module's globals may be gone.
        if self.status != "closed" and not is_finalizing():
            self._close(None, 0)

    def __reduce__(self) -> Any:
        raise TypeError("a Client cannot be pickled; inside a task, call callsheet.get_client()")

    def __repr__(self) -> str:
        with contextlib.suppress(ConnectionError, TimeoutError):
            if self.status == "running":
                threads = [worker["threads"] for worker in self._status(GLANCE_SECONDS)["workers"]]
                return f"<Client: {self._address!r} processes={len(threads)} threads={sum(threads)}>"
        return "<Client: No scheduler connected>"

    def _repr_html_(self) -> str:
        from callsheet import _html

        with contextlib.suppress(ConnectionError, TimeoutError):
            if self.status == "running":
                return _html.cluster(self.id, self._address, self._status(GLANCE_SECONDS))
        return _html.cluster(self.id, self._address, None)


def default_client(c: Client | None = None) -> Client:
    """`c`, or else the default client."""
    return c or _context.get_client()


def _aliases(worker: dict[str, Any]) -> set[str]:
    bare = worker["address"].removeprefix("tcp://")
    host = bare.rpartition(":")[0]
    local = "localhost" if host == "127.0.0.1" else host
    return {worker["address"], bare, host, local, worker["name"].removeprefix("worker-")}


def _print(output: Output) -> None:
    while lines := output.take():
        with _printing:
            for is_error, line in lines:
                with contextlib.suppress(AttributeError, OSError, ValueError):
                    (sys.stderr if is_error else sys.stdout).write(line)
            with contextlib.suppress(AttributeError, OSError, ValueError):
                sys.stdout.flush()


@atexit.register
def _close_all() -> None:
    for client in list(_context.clients.values()):
        client.close()
