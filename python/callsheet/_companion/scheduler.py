"""What code in the companion is given as `dask_scheduler`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from callsheet._left_out import LeftOut, explanation

if TYPE_CHECKING:
    from callsheet._client.client import Client


class Scheduler:
    """One object for the cluster, on which any attribute can be set. It sees the real scheduler as a client does."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.id = client.id.replace("Client-companion", "Scheduler")
        self.address = client._address
        #: What `client.scheduler.NAME(**keywords)` calls. A first parameter named `comm` is given `None`.
        self.handlers: dict[str, Callable[..., Any]] = {}
        self.extensions: dict[str, Any] = {}
        self.plugins: dict[str, Any] = {}

    @property
    def loop(self) -> Any:
        from tornado.ioloop import IOLoop

        return IOLoop.current()

    @property
    def local_directory(self) -> str:
        from callsheet._uploads import local_directory

        return local_directory()

    @property
    def workers(self) -> dict[str, SimpleNamespace]:
        described = self.identity()["workers"]
        return {address: SimpleNamespace(address=address, **worker) for address, worker in described.items()}

    def identity(self, n_workers: int = -1) -> dict[str, Any]:
        return self._client.scheduler_info(n_workers)

    def log_event(self, topic: Any, msg: Any) -> None:
        self._client.log_event(topic, msg)

    def get_events(self, topic: Any = None) -> Any:
        return self._client.get_events(topic)

    def __getattr__(self, name: str) -> Any:
        raise LeftOut(explanation(f"Scheduler.{name}", "this is its companion, so ask a client or the JSON API"))


async def add_plugin(plugin: Any, name: str, dask_scheduler: Scheduler) -> None:
    if name in dask_scheduler.plugins and getattr(plugin, "idempotent", False):
        return
    if inspect.isawaitable(starting := plugin.start(dask_scheduler)):
        await starting
    dask_scheduler.plugins[name] = plugin


def remove_plugin(name: str, dask_scheduler: Scheduler) -> None:
    if dask_scheduler.plugins.pop(name, None) is None:
        raise ValueError(f"The scheduler plugin {name!r} does not exist")


def upload(plugin: Any, dask_scheduler: Scheduler) -> None:
    plugin.setup(dask_scheduler)
