"""What all clusters have in common."""

from __future__ import annotations

import contextlib
import json
import os
import time
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from callsheet import _context, _fork
from callsheet._asynchronous import AsynchronousMixin, awaitable, immediate
from callsheet._connecting import CONNECT_SECONDS, GLANCE_SECONDS, connect
from callsheet._native import Connection
from callsheet._notebook import shown_link
from callsheet._units import Duration, seconds

if TYPE_CHECKING:
    from callsheet._client.client import Client


class Cluster(AsynchronousMixin):
    """Processes that are stopped when this is closed or collected."""

    #: The connection file, which has the cluster's secret.
    scheduler_file: str
    scheduler_address = ""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(
            "callsheet cannot run a cluster manager that was written for Dask's processes; use LocalCluster, "
            "SSHCluster or SLURMCluster, or have it start `callsheet scheduler` and `callsheet worker`"
        )

    def _own(self, stop: Callable[[], object]) -> None:
        """`stop` must not refer to this object, or it would never be collected."""
        self._connections: list[Connection] = []
        self._stop = weakref.finalize(self, _stop, os.getpid(), self._connections, stop)
        # At exit the clients must deliver their last calls first, and the processes then end by themselves.
        self._stop.atexit = False
        _context.clusters.add(self)

    def _check_open(self) -> None:
        _fork.check()
        if not self._stop.alive:
            raise RuntimeError("this cluster has been closed; start a new one")

    def _connection(self, timeout: float | None = None) -> Connection:
        self._check_open()
        if not self._connections:
            self._connections.append(
                connect(None, self.scheduler_file, CONNECT_SECONDS if timeout is None else timeout)
            )
        return self._connections[0]

    def _status(self, timeout: float | None = None) -> dict[str, Any]:
        status: dict[str, Any] = json.loads(self._connection(timeout).status(timeout))
        return status

    @property
    def status(self) -> str:
        """`running` or `closed`."""
        return "running" if self._stop.alive else "closed"

    @property
    def dashboard_link(self) -> str:
        """The dashboard's address, with the token that opens it. In a notebook it has a ticket for one browser."""
        return shown_link(self._status()["dashboard"])

    @awaitable
    def wait_for_workers(self, n_workers: int, timeout: Duration | None = None) -> None:
        """Waits until the cluster has this many workers."""
        began, limit = time.monotonic(), seconds(timeout)
        connection = self._connection(limit)
        connection.wait_for_workers(n_workers, None if limit is None else limit - (time.monotonic() - began))

    @property
    def scheduler_info(self) -> dict[str, Any]:
        """What `Client.scheduler_info` gives."""
        from callsheet._client.client import Client

        return Client._of_connection(self._connection(), "cluster").scheduler_info()

    def get_client(self) -> Client:
        """A new client of this cluster."""
        from callsheet._client.client import Client

        return Client(self, asynchronous=self._is_asynchronous)

    @immediate
    def close(self, timeout: Duration | None = None) -> None:
        """Stops the scheduler and the workers."""
        self._stop()
        self._stop_loop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _repr_html_(self) -> str:
        from callsheet import _html

        status = None
        with contextlib.suppress(ConnectionError, RuntimeError, TimeoutError):
            status = self._status(GLANCE_SECONDS)
        return _html.cluster(getattr(self, "name", type(self).__name__), self.scheduler_address, status)


def address_in(scheduler_file: Any) -> str:
    with open(scheduler_file, encoding="utf-8-sig") as file:
        contents = json.load(file)
    return f"{'tls' if contents.get('tls') else 'tcp'}://{contents['addresses'][0]}"


def _stop(owner: int, connections: list[Connection], stop: Callable[[], object]) -> None:
    if os.getpid() != owner:
        return
    for connection in connections:
        # It has only asked questions, so there is nothing to deliver.
        with contextlib.suppress(ConnectionError, TimeoutError):
            connection.close(0)
    stop()
