"""Published datasets and metadata: variables that can be listed. Every function here blocks."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, MutableMapping, Sequence
from typing import Any

from callsheet._client.client import Client
from callsheet._coordination.link import names_in_use, run_blocking
from callsheet._coordination.signals import Lock
from callsheet._coordination.values import Variable
from callsheet._reference import Key, check_key


class _Entry(Variable):
    def __init__(self, name: Key, client: Client) -> None:
        check_key(name)
        super().__init__(name, client)

    def read(self) -> Any:
        answer, value = run_blocking(self._read(None, waits=False))
        if answer.number is None:
            raise KeyError(f"there is no {self._kind} named {self.name!r}")
        return value

    def write(self, value: Any, replaces: bool = True) -> None:
        packed = self._pack(value)
        if run_blocking(self._ask("assign" if replaces else "create", None, packed, waits=False)).number is None:
            raise KeyError(f"the {self._kind} {self.name!r} already exists; pass override=True to replace it")

    def remove(self) -> None:
        run_blocking(self._tell("assign"))


class Dataset(_Entry):
    _kind = "dataset"


class _Metadata(_Entry):
    _kind = "metadata"


class _MetadataLock(Lock):
    _kind = "metadata-lock"


def get_metadata(client: Client, path: Sequence[Key]) -> Any:
    if not path:
        return {key: get_metadata(client, [key]) for key in names_in_use(client, _Metadata._kind)}
    value = _Metadata(path[0], client).read()
    for key in path[1:]:
        if not isinstance(value, dict | list | tuple):
            raise KeyError(key)
        value = value[key]
    return value


def set_metadata(client: Client, path: Sequence[Key], value: Any) -> None:
    """Each outermost key is one variable."""
    if not path:
        raise ValueError("set_metadata needs a key, or a list of nested keys")
    entry, outermost = _Metadata(path[0], client), {}
    with _MetadataLock(path[0], client):
        with contextlib.suppress(KeyError):
            outermost[path[0]] = entry.read()
        inner: Any = outermost
        for key in path[:-1]:
            if isinstance(inner, dict) and not isinstance(inner.get(key), dict | list):
                inner[key] = {}
            inner = inner[key]
        inner[path[-1]] = value
        entry.write(outermost[path[0]])


class Datasets(MutableMapping[Key, Any]):
    """A cluster's published datasets, by name. Where calls are awaited, so is `datasets[name]`."""

    def __init__(self, client: Client) -> None:
        self._client = client

    def __getitem__(self, name: Key) -> Any:
        return self._client.get_dataset(name)

    def __setitem__(self, name: Key, value: Any) -> None:
        Dataset(name, self._client).write(value, replaces=False)

    def __delitem__(self, name: Key) -> None:
        Dataset(name, self._client).remove()

    def __contains__(self, name: object) -> bool:
        return name in list(self)

    def __iter__(self) -> Iterator[Key]:
        return iter(names_in_use(self._client, Dataset._kind))

    async def __aiter__(self) -> Any:
        for name in await self._client.list_datasets():
            yield name

    def __len__(self) -> int:
        return len(names_in_use(self._client, Dataset._kind))
