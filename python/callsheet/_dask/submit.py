"""Sends the tasks of a Dask graph to the cluster."""

from __future__ import annotations

import contextlib
import copy
import functools
import warnings
from collections import Counter
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import dask
from dask.sizeof import sizeof
from dask.task_spec import DataNode
from dask.utils import key_split

from callsheet import _context
from callsheet._dask.call import run_node
from callsheet._dask.compat import Graph
from callsheet._dask.labels import stable_labels
from callsheet._dask.plan import MissingKey, Plan, make_plan
from callsheet._failures import graph_keys
from callsheet._functions import ATOMS
from callsheet._future import Future
from callsheet._native import Options
from callsheet._options import ANNOTATIONS
from callsheet._reference import Key
from callsheet._serialization import dump
from callsheet._submission import NO_OPTIONS
from callsheet.errors import CancelledError

if TYPE_CHECKING:
    from callsheet._client.client import Client

#: Data of this size goes straight to a worker, and the client retains it. Less stays with the scheduler.
_UPLOADED_BYTES_MIN = 1 << 20
#: A number or string of this size is cheaper to repeat in every task than to fetch.
_REPEATED_BYTES_MAX = 256
#: The scheduler keeps estimates for each name, and keys that users choose may all differ.
_NAMES_MAX = 64


def submit_graph(
    client: Client, graph: Graph, outputs: Collection[Key], options: Mapping[str, Any], *, keep: bool
) -> dict[Key, Future[Any]]:
    """Returns a future for each output. With `keep`, later graphs find those by their keys."""
    try:
        plan = make_plan(graph, outputs, _Finder(client, graph))
    except MissingKey as missing:
        if missing.args[0] in client._live:
            raise CancelledError(f"{missing.args[0]!r} is needed, but its future was cancelled") from None
        raise
    submission = _Submission(client, plan, _Settings(client, graph, options), outputs, keep)
    try:
        submission.run()
        return {key: submission.futures[plan.resolve(key)] for key in outputs}
    finally:
        # A traceback would keep these, and so the tasks of a graph that was only half sent.
        submission.futures.clear()
        plan.held.clear()


class _Finder:
    """Gives a new future for a key that the cluster holds."""

    def __init__(self, client: Client, graph: Graph) -> None:
        self._client = client
        self._embedded = {value.key: value for value in graph.tasks.values() if isinstance(value, Future)}
        if client._replaced:
            self._find_replaced(graph)

    def _find_replaced(self, graph: Graph) -> None:
        """Dask knows a future among a task's arguments only by its key, which may since have passed to another."""
        client = self._client
        held = set(dump(graph.tasks, "the graph").holds)
        for remote, key in list(client._replaced.items()):
            if remote in held:
                own = self._embedded.setdefault(key, Future(key, client, remote))
                if own._remote is not remote or client._live.get(key) in held:
                    raise ValueError(f"a graph cannot have two futures with the key {key!r}; give one another key")

    def __call__(self, key: Key) -> Future[Any] | None:
        future = self._embedded.get(key)
        if future is not None and future.client is self._client:
            return copy.copy(future)
        return self._client._future_for(key)


class _Settings:
    """A layer's annotations come first, then the options of the call, then the annotations in force."""

    def __init__(self, client: Client, graph: Graph, options: Mapping[str, Any]) -> None:
        ambient = dask.get_annotations()
        if unknown := sorted({*graph.annotations, *ambient}.difference(ANNOTATIONS)):
            warnings.warn(f"callsheet does not act on the annotations {unknown}", stacklevel=2)
        self._client = client
        self._common = {name: value for name, value in ambient.items() if name in ANNOTATIONS}
        self._common.update((name, value) for name, value in options.items() if value is not None)
        self._by_key = {name: values for name, values in graph.annotations.items() if name in ANNOTATIONS}
        self._checked: dict[str, Options] = {}

    def of(self, key: Key) -> tuple[Options, float]:
        if not self._common and not self._by_key:
            return NO_OPTIONS, 0
        chosen = {name: value(key) if callable(value) else value for name, value in self._common.items()}
        chosen.update((name, values[key]) for name, values in self._by_key.items() if key in values)
        priority = chosen.pop("priority", 0)
        # Checking may ask the scheduler about workers.
        text = repr(chosen)
        if text not in self._checked:
            self._checked[text] = self._client._options(**chosen)
        return self._checked[text], priority


class _Submission:
    def __init__(self, client: Client, plan: Plan, settings: _Settings, outputs: Collection[Key], keep: bool) -> None:
        self.futures: dict[Key, Future[Any]] = dict(plan.held)
        self._client, self._plan, self._settings, self._keep = client, plan, settings, keep
        #: The key that each output's future bears. Fusion hides most outputs behind an alias.
        self._outputs = {plan.resolve(key): key for key in outputs}
        self._outputs.update((key, key) for key in outputs if key in plan.nodes)
        self._uses = Counter(plan.resolve(key) for node in plan.nodes.values() for key in node.dependencies)
        self._inline: dict[Key, Any] = {}
        self._names: set[str] = set()
        self._keys: dict[str, Key] = {}
        self._labels = {} if _context.worker is None else stable_labels(plan, outputs)

    def run(self) -> None:
        for key, node in self._plan.nodes.items():
            options, priority = self._settings.of(key)
            is_output = key in self._outputs
            shown, register = self._outputs.get(key, key), self._keep and is_output
            if isinstance(node, DataNode) and options == NO_OPTIONS:
                size = sizeof(node.value)
                if size >= _UPLOADED_BYTES_MIN:
                    self.futures[key] = self._client._scatter_value(node.value, shown, register=register)
                    continue
                is_tiny = type(node.value) in ATOMS and size <= _REPEATED_BYTES_MAX
                if not is_output and (is_tiny or self._uses[key] == 1):
                    self._inline[key] = node.value
                    continue
            future = self.futures[key] = self._client._submit_task(
                *self._call(node),
                shown,
                self._name(shown),
                options,
                priority,
                register=register,
                label=self._labels.get(key),
            )
            # One whose input was cancelled has no id.
            with contextlib.suppress(CancelledError):
                self._keys[future._remote.id()] = shown
            if is_output:
                graph_keys[future._remote] = self._keys

    def _call(self, node: Any) -> tuple[Any, list[Future[Any]]]:
        inline: dict[Key, Any] = {}
        slots: dict[Key, int] = {}
        inputs: list[Future[Any]] = []
        for dependency in node.dependencies:
            source = self._plan.resolve(dependency)
            if source in self._inline:
                inline[dependency] = self._inline[source]
                continue
            slots[dependency] = len(inputs)
            inputs.append(self.futures[source])
            self._uses[source] -= 1
            # A result cannot be freed while we have its future, and the first ones are ready before the last is sent.
            if not self._uses[source] and source not in self._outputs:
                del self.futures[source]
        return functools.partial(run_node, node, inline, slots), inputs

    def _name(self, key: Key) -> str:
        first = key[0] if isinstance(key, tuple) and key else key
        name: str = key_split(first)[:50] if isinstance(first, str) else ""
        if not name or (name not in self._names and len(self._names) >= _NAMES_MAX):
            return "dask"
        self._names.add(name)
        return name
