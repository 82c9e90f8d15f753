"""Sends the tasks of a Dask graph to the cluster."""

from __future__ import annotations

import contextlib
import copy
import warnings
from collections import Counter
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import dask
from dask.sizeof import sizeof
from dask.task_spec import DataNode
from dask.utils import key_split

from callsheet import _context
from callsheet._actor import ActorStart
from callsheet._dask.call import Source, run_program
from callsheet._dask.compat import Graph, without_collection
from callsheet._dask.labels import stable_labels
from callsheet._dask.plan import MissingKey, Plan, make_plan
from callsheet._dask.program import Program, constant
from callsheet._failures import graph_keys
from callsheet._functions import ATOMS
from callsheet._future import Future
from callsheet._native import Options, Remote
from callsheet._options import ANNOTATIONS
from callsheet._reference import Key
from callsheet._serialization import AllInputs, dump, state, with_handles
from callsheet._submission import BODY_BYTES_MAX, NO_OPTIONS, Prepared
from callsheet.errors import CancelledError

if TYPE_CHECKING:
    from callsheet._client.client import Client

#: Data of this size goes straight to a worker, and the client retains it. Less stays with the scheduler.
_UPLOADED_BYTES_MIN = 1 << 20
#: A number or string of this size is cheaper to repeat in every task than to fetch.
_REPEATED_BYTES_MAX = 256
#: The scheduler keeps estimates for each name, and keys that users choose may all differ.
_NAMES_MAX = 64
_NAME_LENGTH_MAX = 50
#: An input that several nodes of a task read is passed again for so many of them: a mapping costs less than a copy.
_SPARE_INPUTS_MAX = 3
_ALL_INPUTS = AllInputs()


@without_collection()
def submit_graph(
    client: Client, graph: Graph, outputs: Collection[Key], options: Mapping[str, Any], *, keep: bool
) -> dict[Key, Future[Any]]:
    """Returns a future for each output. With `keep`, later graphs find those by their keys."""
    settings = _Settings(client, graph, options)
    try:
        plan = make_plan(graph, outputs, _Finder(client, graph), settings.of)
    except MissingKey as missing:
        if missing.args[0] in client._live:
            raise CancelledError(f"{missing.args[0]!r} is needed, but its future was cancelled") from None
        raise
    submission = _Submission(client, plan, settings, outputs, keep)
    try:
        submission.run()
        return {key: submission.future(key) for key in outputs}
    finally:
        # A traceback would keep these, and so the tasks of a graph that was only half sent.
        submission.results.clear()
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
        if unknown := sorted({*graph.annotations, *ambient}.difference(ANNOTATIONS, ["span"])):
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
        if chosen.get("workers") is None:
            chosen.pop("allow_other_workers", None)
        # Checking may ask the scheduler about workers.
        text = repr(chosen)
        if text not in self._checked:
            self._checked[text] = self._client._options(**chosen)
        return self._checked[text], priority


class _Submission:
    def __init__(self, client: Client, plan: Plan, settings: _Settings, outputs: Collection[Key], keep: bool) -> None:
        #: The results that are outputs, or that a task still to be sent reads.
        self.results: dict[Key, Remote] = {}
        self._client, self._plan, self._settings, self._keep = client, plan, settings, keep
        #: The key that each output's future bears. Fusion hides most outputs behind an alias.
        self._outputs = {plan.resolve(key): key for key in outputs}
        self._outputs.update((key, key) for key in outputs if key in plan.nodes)
        self._uses = Counter(key for needs in plan.needs.values() for key in needs)
        #: Values that go in the programs of the tasks that read them.
        self._constants: dict[Key, Source] = {}
        self._in_parts = {key for members in plan.groups.values() for key in members}
        self._names: dict[tuple[Any, ...], str] = {}
        self._distinct_names: set[str] = set()
        self._prepared: dict[tuple[str, Options], Prepared] = {}
        self._keys: dict[str, Key] = {}
        self._labels = {} if _context.worker is None else stable_labels(plan, outputs)
        for key, future in plan.held.items():
            if isinstance(future, ActorStart):
                self._constants[key] = constant(future._handle())
            else:
                self.results[key] = future._remote

    def run(self) -> None:
        for key, members in self._plan.tasks.items():
            if (remote := self._send(key, members)) is None:
                continue
            self.results[key], shown = remote, self._outputs.get(key, key)
            # One whose input was cancelled has no id.
            with contextlib.suppress(CancelledError):
                self._keys[remote.id()] = shown
            if key in self._outputs:
                graph_keys[remote] = self._keys
                if self._keep:
                    self._client._give_key(shown, remote)
            for member in members:
                for read in self._plan.needs[member]:
                    self._uses[read] -= 1
                    # A result cannot be freed while we refer to it, and the first are ready before the last is sent.
                    if not self._uses[read] and read not in self._outputs:
                        self.results.pop(read, None)

    def future(self, key: Key) -> Future[Any]:
        source = self._plan.resolve(key)
        held: Future[Any] | None = self._plan.held.get(source)
        return Future(self._outputs[source], self._client, self.results[source]) if held is None else held

    def _send(self, key: Key, members: list[Key]) -> Remote | None:
        """`None` for data that needs no result."""
        plan, (options, priority) = self._plan, self._settings.of(key)
        if key in plan.groups:
            return self._client._connection.group([self.results[member] for member in plan.groups[key]])
        node = plan.nodes[key]
        if isinstance(node, DataNode) and options == NO_OPTIONS and key not in self._in_parts:
            size = sizeof(node.value)
            if size >= _UPLOADED_BYTES_MIN:
                return self._client._scatter_value(node.value, self._outputs.get(key, key))._remote
            is_tiny = type(node.value) in ATOMS and size <= _REPEATED_BYTES_MAX
            if key not in self._outputs and (is_tiny or self._uses[key] == 1):
                self._constants[key] = constant(node.value)
                return None
        return self._send_task(members, options, priority)

    def _send_task(self, members: list[Key], options: Options, priority: float) -> Remote:
        plan, key = self._plan, members[-1]
        known: dict[Key, Source] = {}
        spares: dict[Key, list[int]] = {}
        inputs: list[Remote] = []
        for read in (read for member in members for read in plan.needs[member]):
            if read in self._constants:
                known[read] = self._constants[read]
            elif read not in known and read in self.results and read not in plan.groups:
                known[read] = len(inputs)
                inputs.append(self.results[read])
            elif read in known and len(members) > 1 and len(spares.setdefault(read, [])) < _SPARE_INPUTS_MAX:
                spares[read].append(len(inputs))
                inputs.append(self.results[read])
        count, places = len(inputs), {}
        for share in (share for member in members for share in plan.shares.get(member, ())):
            if share not in places:
                group = plan.resolve(share.key)
                places[share] = slice(count, count := count + len(plan.groups[group]))
                inputs.append(self.results[group])
        nodes = [(member, plan.nodes[member]) for member in members]
        steps = Program(count, places).write(nodes, known, spares, plan.resolve)
        handles, name = state.handles, self._name(members)
        call: Any = (steps, _ALL_INPUTS, key in self._in_parts), {}
        arguments = dump(call, f"the task {self._outputs.get(key, key)!r}", BODY_BYTES_MAX)
        if (name, options) not in self._prepared:
            self._prepared[name, options] = self._client._prepare(run_program, name, options)
        parts = [(share.part, share.part_count) for share in places]
        names = self._labels.get(key, name), self._outputs.get(key, key)
        remote = self._client._send(self._prepared[name, options], arguments, inputs, priority, names, parts)
        if state.handles != handles or (with_handles and any(each in with_handles for each in inputs)):
            with_handles.add(remote)
        return remote

    def _name(self, members: list[Key]) -> str:
        keys = [*members[:-1], self._outputs.get(members[-1], members[-1])]
        layers = tuple(key[0] if isinstance(key, tuple) and key else key for key in keys)
        if (name := self._names.get(layers)) is None:
            name = "-".join(dict.fromkeys(key_split(layer) for layer in layers if isinstance(layer, str)))
            if len(name) > _NAME_LENGTH_MAX:
                name = f"{name[: _NAME_LENGTH_MAX // 2 - 1]}…{name[-_NAME_LENGTH_MAX // 2 :]}"
            if not name or (name not in self._distinct_names and len(self._distinct_names) >= _NAMES_MAX):
                name = "dask"
            self._distinct_names.add(name)
            self._names[layers] = name
        return name
