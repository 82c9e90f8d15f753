"""The client's methods for datasets, metadata and events, which last as long as a lock or a queue does."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, cast

from callsheet._asynchronous import AsynchronousMixin, awaitable, immediate
from callsheet._reference import Key

if TYPE_CHECKING:
    from callsheet._client.client import Client
    from callsheet._coordination.datasets import Datasets
    from callsheet._coordination.topics import Subscription

_NO_DEFAULT: Any = object()


class SharedStateMixin(AsynchronousMixin):
    """Names and topics are texts, numbers or tuples of those."""

    _subscriptions: dict[Key, Subscription]

    @awaitable
    def publish_dataset(self, *args: Any, name: Key = None, override: bool = False, **kwargs: Any) -> Any:
        """Keeps a collection, or anything else with futures in it, for all clients, after this one has closed.

        Name each by a keyword, in a dict, or with `name=`. Without `override`, a name that is taken is a `KeyError`.
        """
        from callsheet._coordination.datasets import Dataset

        if name is not None and args:
            kwargs[name] = args[0] if len(args) == 1 else args
        elif name is None and len(args) == 1 and isinstance(args[0], Mapping):
            kwargs = {**args[0], **kwargs}
        elif name is not None or args:
            raise ValueError("publish_dataset takes publish_dataset(x, name='x'), publish_dataset(x=x), or a dict")
        for each, value in kwargs.items():
            Dataset(each, cast("Client", self)).write(value, replaces=override)

    @awaitable
    def get_dataset(self, name: Key | list[Key], default: Any = _NO_DEFAULT) -> Any:
        """What has been published under a name, or under each of a list. Without a `default`, none is a `KeyError`."""
        from callsheet._coordination.datasets import Dataset

        if isinstance(name, list):
            return [self.get_dataset(each, default) for each in name]
        return _or_default(Dataset(name, cast("Client", self)).read, default)

    @awaitable
    def unpublish_dataset(self, name: Key | list[Key]) -> Any:
        """Removes a dataset, or a list of them. Clients that have its futures keep those."""
        for each in name if isinstance(name, list) else [name]:
            del self.datasets[each]

    @awaitable
    def list_datasets(self) -> Any:
        """The names of the published datasets."""
        return tuple(self.datasets)

    @property
    def datasets(self) -> Datasets:
        """The published datasets, as a mapping."""
        from callsheet._coordination.datasets import Datasets

        return Datasets(cast("Client", self))

    @awaitable
    def set_metadata(self, key: Key | list[Key], value: Any) -> Any:
        """Stores a small value for all clients. A list of keys puts it in nested dicts."""
        from callsheet._coordination.datasets import set_metadata

        set_metadata(cast("Client", self), key if isinstance(key, list) else [key], value)

    @awaitable
    def get_metadata(self, keys: Key | list[Key], default: Any = _NO_DEFAULT) -> Any:
        """What `set_metadata` has stored under a key or nested keys. Without a `default`, none is a `KeyError`."""
        from callsheet._coordination.datasets import get_metadata

        path = keys if isinstance(keys, list | tuple) else [keys]
        return _or_default(lambda: get_metadata(cast("Client", self), path), default)

    @immediate
    def log_event(self, topic: Any, msg: Any) -> Any:
        """Adds a message to a topic, or to each of several. A task that runs again logs again."""
        from callsheet._coordination.topics import log

        log(cast("Client", self), topic, msg)

    @awaitable
    def get_events(self, topic: Key = None) -> Any:
        """A topic's latest events as `(time, message)`, oldest first, or a dict of those for all topics."""
        from callsheet._coordination.link import names_in_use
        from callsheet._coordination.topics import Topic

        if topic is None:
            return {name: self.get_events(name) for name in names_in_use(cast("Client", self), Topic._kind)}
        return Topic(topic, cast("Client", self)).events()

    def subscribe_topic(self, topic: Key, handler: Callable[[tuple[float, Any]], object]) -> None:
        """Calls `handler((time, message))` on `loop` for each later event, in order. It may be `async def`."""
        from callsheet._coordination.topics import Subscription

        if topic in self._subscriptions:
            self._subscriptions[topic].handler = handler
        else:
            self._subscriptions[topic] = Subscription(cast("Client", self), topic, handler)

    def unsubscribe_topic(self, topic: Key) -> None:
        """Ends a subscription, after the events that have been logged so far."""
        if topic not in self._subscriptions:
            raise ValueError(f"this client has no handler for the topic {topic!r}")
        self._subscriptions.pop(topic).end()


def _or_default(read: Callable[[], Any], default: Any) -> Any:
    try:
        return read()
    except KeyError:
        if default is _NO_DEFAULT:
            raise
        return default
