"""What this process is: which clients it has, and whether it is an executor."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from contextvars import ContextVar
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from callsheet._client.client import Client
    from callsheet._clusters.base import Cluster
    from callsheet._native import Connection


class Worker:
    """The worker, as its tasks see it. Each of its executors has its own, so attributes set on it stay there."""

    def __init__(self, connection: Connection, name: str, nthreads: int) -> None:
        self.name = self.id = name
        self.nthreads = nthreads
        self.state = SimpleNamespace(nthreads=nthreads)
        self.status = "running"
        #: This executor's environment.
        self.env = os.environ
        #: The plugins that are set up in this executor, by name.
        self.plugins: dict[str, Any] = {}
        self._connection = connection
        self._client: Client | None = None
        self._address: str | None = None
        self._lock = threading.Lock()

    @property
    def client(self) -> Client:
        """The client of whichever task or actor is running."""
        if self._client is None:
            from callsheet._client.client import Client

            with self._lock:
                self._client = self._client or Client._of_connection(self._connection, "worker")
        return self._client

    @property
    def address(self) -> str:
        """Where it serves results and actor calls, as `tcp://host:port`."""
        if self._address is None:
            self._address = next(worker["address"] for worker in self.client._workers() if worker["name"] == self.name)
        return self._address

    @property
    def local_directory(self) -> str:
        """A folder that this worker's executors share, and where uploads go."""
        from callsheet._uploads import local_directory

        return local_directory()

    @property
    def ip(self) -> str:
        """The host of its address."""
        return self.address.partition("://")[2].rpartition(":")[0].strip("[]")

    @property
    def loop(self) -> Any:
        """Tornado's `IOLoop` for the `async def` methods of plugins, and for such functions of `run`."""
        from callsheet._chores import event_loop

        return event_loop().tornado()

    @property
    def scheduler(self) -> Any:
        """The same as its client's."""
        return self.client.scheduler

    def get_current_task(self) -> str | None:
        """The id of the task that this thread is running. Keys stay with their clients."""
        from callsheet._native import task_id

        return task_id()

    def log_event(self, topic: Any, msg: Any) -> None:
        """Like `Client.log_event`. A dict also gets this worker's address, as `worker`."""
        from callsheet._coordination.topics import log
        from callsheet.errors import CancelledError

        # A plugin's teardown may come after the cluster's end.
        with contextlib.suppress(ConnectionError, CancelledError):
            log(self.client, topic, {**msg, "worker": self.address} if isinstance(msg, dict) else msg)

    def __repr__(self) -> str:
        return f"<Worker {self.name!r}>"


#: Set in an executor.
worker: Worker | None = None
#: The open clients that asked to be the default. The last one is.
defaults: list[Client] = []
#: The client of the `as_current` block that this thread or coroutine is in.
current: ContextVar[Client | None] = ContextVar("current", default=None)
#: Every open client, by its id.
clients: weakref.WeakValueDictionary[str, Client] = weakref.WeakValueDictionary()
#: The clusters that this process has started.
clusters: weakref.WeakSet[Cluster] = weakref.WeakSet()
#: Whether `distributed` is callsheet.
is_distributed = False


def default() -> Client | None:
    """The client for calls that name none, apart from a task's own."""
    chosen = current.get()
    return chosen if chosen is not None and chosen.status != "closed" else next(reversed(defaults), None)


def place() -> str:
    """This process, for an error's text."""
    return "in the client" if worker is None else f"on worker {worker.name!r}"


def get_worker() -> Worker:
    """The worker that runs this task or actor."""
    if worker is None:
        raise ValueError("No worker found: get_worker() works only inside a task or an actor")
    return worker


def get_client(address: str | None = None, timeout: Any = None, resolve_address: bool = True) -> Client:
    """Inside a task or actor, a client whose work joins the same job. Elsewhere the default client.

    With an address, a client of that scheduler, which is connected if there is none yet.
    """
    if address is None:
        if (client := default()) is not None:
            return client
        if worker is None:
            raise ValueError("No global client found and no address provided; create one with callsheet.Client()")
        return worker.client
    from callsheet._client.client import Client

    known = (client for client in list(clients.values()) if client._address == address)
    return next(known, None) or Client(address, timeout=timeout)


def known_file(address: str) -> str | os.PathLike[str] | None:
    """The connection file of a cluster at this address that this process has started or is connected to."""
    known: list[tuple[str, Any]] = [(client._address, client.scheduler_file) for client in list(clients.values())]
    known += [(each.scheduler_address, each.scheduler_file) for each in list(clusters) if each.status == "running"]
    return next((file for own, file in known if file and host_and_port(own) == host_and_port(address)), None)


def host_and_port(address: str) -> str:
    return address.rpartition("://")[2].rstrip("/")
