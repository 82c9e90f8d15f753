"""A client's way to the companion."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from callsheet._asynchronous import Blocking
from callsheet._interpreter import VERSION
from callsheet._reference import Key
from callsheet._serialization import dump, unpack_for

if TYPE_CHECKING:
    from callsheet._client.client import Client

#: Handlers of Dask's scheduler, and the client's methods that do the same.
_METHODS = {"identity": "scheduler_info", "events": "get_events", "publish_list": "list_datasets"}
_METHODS |= {name: name for name in "get_metadata has_what log_event nbytes ncores processing retire_workers".split()}


def call(client: Client, target: Callable[..., Any] | str, args: Any, kwargs: dict[str, Any], wait: bool = True) -> Any:
    """Calls a function, or the handler of that name."""
    pickled = dump((target, args, kwargs, wait), "a call for the scheduler's companion", None)
    reply = client._connection.call_companion(pickle.dumps((VERSION, pickled.pickle)))
    return unpack_for(client, (reply.value(None),))[0]


class SchedulerProxy:
    """The scheduler, as Dask's client shows it. Any other attribute is a coroutine function that takes keywords.

    Those are `identity`, `who_has` and a few more of Dask's, and whatever is in the companion's `handlers`.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self.address = self.addr = client._address

    def __getattr__(self, name: str) -> Blocking:
        if name.startswith("_"):
            raise AttributeError(name)
        if name == "who_has":
            return Blocking(self._who_has)
        if name in _METHODS:
            return Blocking(functools.partial(getattr(self._client, _METHODS[name]), asynchronous=False))
        return Blocking(lambda **kwargs: call(self._client, name, (), kwargs))

    def _who_has(self, keys: Iterable[Key] | None = None) -> dict[Key, list[str]]:
        if keys is None:
            return self._client.who_has()
        futures = {key: self._client._future_for(key) for key in keys}
        return {key: [] for key in futures} | self._client.who_has(futures)

    def __repr__(self) -> str:
        return f"<Scheduler {self.address!r}>"
