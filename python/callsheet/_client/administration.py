"""The client's methods for setting up and managing the cluster."""

from __future__ import annotations

import functools
import inspect
import logging
import os
import time
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

from callsheet import _chores
from callsheet._asynchronous import awaitable
from callsheet._client.inspection import InspectionMixin
from callsheet._left_out import CLIENT, refuses
from callsheet._serialization import dump, unpack_for
from callsheet._submission import token_of
from callsheet._units import Duration, seconds

if TYPE_CHECKING:
    from callsheet._client.client import Client
    from callsheet._client.pool import ClientExecutor
    from callsheet._companion.calls import SchedulerProxy

_RESTART_SECONDS = 120.0
#: What only a scheduler that runs Python could call.
_SCHEDULER_HOOKS = "add_client add_worker log_event remove_client remove_worker restart transition update_graph".split()


@refuses("Client", CLIENT)
class AdministrationMixin(InspectionMixin):
    @awaitable
    def run(
        self,
        function: Callable[..., Any],
        /,
        *args: Any,
        workers: Any = None,
        wait: bool = True,
        nanny: bool = False,
        on_error: str = "raise",
        replay: bool | None = None,
        **kwargs: Any,
    ) -> Any:
        """Calls a function once in every executor, beside its task, and returns one result for each worker's address.

        - A parameter named `dask_worker` is given the worker.
        - `wait`: for an `async def` function, `False` leaves it running and returns `None`.
        - `on_error`: `"raise"` an exception, `"return"` it as the result, or `"ignore"` that worker.
        - `replay`: with `True`, executors that start later make the call too, until `restart`. By default they do not,
          and this client is warned once if its work goes to one of them. With `False` it is not warned.
        """
        if on_error not in ("raise", "return", "ignore"):
            raise ValueError(f"on_error must be 'raise', 'return' or 'ignore', not {on_error!r}")
        if not callable(function):
            raise TypeError(f"run takes a function, not {function!r}")
        if not wait and not inspect.iscoroutinefunction(function):
            raise ValueError("wait=False needs an `async def` function")
        if nanny:
            raise NotImplementedError("callsheet's workers have no nannies; leave out nanny= to reach the executors")
        names = cast("Client", self)._worker_names(workers)
        if workers is not None and not names:
            return {} if wait else None
        call = dump((function, args, kwargs), "the function or arguments of run", None).pickle
        name = f"run {token_of(call, repr(names).encode())}"
        details = (os.urandom(8).hex(), call, wait)
        warns_of = (str(getattr(function, "__name__", type(function).__name__)), name) if replay is None else None
        broadcast = functools.partial(_chores.run, name if replay else None, *details)
        answers = self._ask(broadcast, names, warns_of=warns_of)
        succeeded = [worker for worker, answer in answers.items() if not isinstance(answer, BaseException)]
        # It is kept only once it has worked, or a call that crashes would take every new executor with it.
        if replay and len(succeeded) == len(answers):
            self._keep(name, functools.partial(_chores.run_if_missed, name, *details), names)
        elif replay and succeeded:
            self._keep(name, functools.partial(_chores.run_if_missed, name, *details), succeeded)
        if on_error == "raise":
            _raise_first(answers)
        addresses = self._addresses()
        results = {
            addresses.get(worker, worker): self._read(answer) if worker in succeeded else answer
            for worker, answer in answers.items()
            if worker in succeeded or on_error == "return"
        }
        return results if wait else None

    @awaitable
    def run_on_scheduler(self, function: Callable[..., Any], /, *args: Any, wait: bool = True, **kwargs: Any) -> Any:
        """Calls a function in the scheduler's companion, a lasting Python process on its machine, one call at a time.

        A parameter named `dask_scheduler` is given an object that all calls share, with the dicts `handlers` and
        `extensions`. For an `async def` function, `wait=False` leaves it running and returns `None`.
        """
        from callsheet._companion.calls import call

        if not callable(function):
            raise TypeError(f"run_on_scheduler takes a function, not {function!r}")
        return call(cast("Client", self), function, args, kwargs, wait)

    @property
    def scheduler(self) -> SchedulerProxy:
        """The scheduler's `address`, and the companion's handlers as coroutine functions."""
        from callsheet._companion.calls import SchedulerProxy

        return SchedulerProxy(cast("Client", self))

    @awaitable
    def register_plugin(self, plugin: Any, name: str | None = None) -> Any:
        """Sets up a `WorkerPlugin` in every executor, now and later, or a `SchedulerPlugin` in the companion.

        One whose `setup` raises now is not kept. An executor in which it raises runs no more tasks, and is replaced.
        """
        from callsheet._companion.scheduler import upload
        from callsheet._plugins import SchedulerPlugin, UploadDirectory, WorkerPlugin

        if isinstance(plugin, SchedulerPlugin):
            return self.register_scheduler_plugin(plugin, name)
        if not isinstance(plugin, WorkerPlugin):
            raise TypeError(f"register_plugin takes an instance of callsheet.WorkerPlugin, not {plugin!r}")
        if isinstance(plugin, UploadDirectory) and plugin.mode != "workers":
            self.run_on_scheduler(upload, plugin)
            if plugin.mode == "scheduler":
                return None
        return self.register_worker_plugin(plugin, name)

    @awaitable
    def register_scheduler_plugin(self, plugin: Any, name: str | None = None) -> Any:
        """Starts a `SchedulerPlugin` in the companion."""
        from callsheet._companion.scheduler import add_plugin

        if hooks := [hook for hook in _SCHEDULER_HOOKS if hasattr(plugin, hook)]:
            raise NotImplementedError(
                f"callsheet calls a scheduler plugin's start and close, but not its {' or '.join(hooks)}, since the "
                "scheduler runs no Python; use get_task_stream, subscribe_topic or the JSON API"
            )
        self.run_on_scheduler(add_plugin, plugin, _name_of(plugin, name))

    @awaitable
    def unregister_scheduler_plugin(self, name: str) -> Any:
        """Has the companion forget a plugin."""
        from callsheet._companion.scheduler import remove_plugin

        self.run_on_scheduler(remove_plugin, name)

    @awaitable
    def register_worker_plugin(self, plugin: Any, name: str | None = None, nanny: bool | None = None) -> Any:
        """Like `register_plugin`, for any object with `setup` or `teardown`."""
        if isinstance(plugin, type) or not (hasattr(plugin, "setup") or hasattr(plugin, "teardown")):
            raise TypeError(f"a plugin is an instance with a setup or teardown method, not {plugin!r}")
        if hasattr(plugin, "transition"):
            raise NotImplementedError("callsheet does not call a plugin's transition; use get_task_stream")
        name = _name_of(plugin, name)
        if getattr(plugin, "idempotent", False) and any(self._values(functools.partial(_chores.has_plugin, name))):
            return {}
        # It may be an upload, or change what tasks do in some other way.
        cast("Client", self)._uploads += 1
        return self._set_up(f"plugin {name}", functools.partial(_chores.add_plugin, name, plugin))

    @awaitable
    def unregister_worker_plugin(self, name: str, nanny: bool | None = None) -> Any:
        """Calls the plugin's `teardown` in every executor, and stops giving it to new ones."""
        # It is looked for first, since an executor that starts after it is forgotten never has it.
        found = self._values(functools.partial(_chores.was_given_plugin, name))
        self._forget(f"plugin {name}")
        self._values(functools.partial(_chores.remove_plugin, name))
        if found and not any(found):
            raise ValueError(f"The worker plugin {name!r} does not exist")
        return self._all_ok()

    @awaitable
    def register_worker_callbacks(self, setup: Callable[..., Any] | None = None) -> Any:
        """Calls `setup` in every executor, now and later. A parameter named `dask_worker` is given the worker."""
        if not callable(setup):
            raise TypeError(f"setup must be a function, not {setup!r}")
        call = dump((setup, (), {}), "the setup function", None).pickle
        return self._set_up(f"callback {token_of(call)}", functools.partial(_chores.call, call))

    @awaitable
    def upload_file(self, filename: str | os.PathLike[str], load: bool = True) -> Any:
        """Makes a `.py` file, a `.zip` of modules or a package's directory importable in every executor, now and later.

        It replaces an earlier upload of the same name, and with `load` is imported at once. Any other file is only
        put in `get_worker().local_directory`.
        """
        from callsheet._uploads import Upload

        upload = Upload.read(filename)
        try:
            return self._set_up(f"upload {upload.name}", functools.partial(_chores.install, upload, load))
        finally:
            cast("Client", self)._uploads += 1

    @awaitable
    def forward_logging(self, logger_name: str | None = None, level: int | str = logging.NOTSET) -> Any:
        """Has this client's loggers handle what a logger, or the root, passes on in any executor from this level up."""
        from callsheet._forwarding import Forwarding, deliver

        plugin = Forwarding(logger_name, level)
        cast("Client", self).subscribe_topic(plugin.name, deliver)
        return self.register_worker_plugin(plugin)

    @awaitable
    def unforward_logging(self, logger_name: str | None = None) -> Any:
        """Undoes `forward_logging`."""
        from callsheet._forwarding import name_for

        cast("Client", self).unsubscribe_topic(name_for(logger_name))
        return self.unregister_worker_plugin(name_for(logger_name))

    @awaitable
    def get_versions(self, check: bool = False, packages: Sequence[str] | None = None) -> dict[str, Any]:
        """The versions of Python, callsheet, what matters to pickles and `packages`, here and by worker.

        With `check`, a difference is a `ValueError`. The scheduler has no packages.
        """
        from callsheet._versions import describe, differences

        own, workers = describe(packages or ()), self.run(describe, packages or (), replay=False)
        if check and (found := differences(own, workers)):
            raise ValueError(f"Mismatched versions found: {'; '.join(found)}")
        return {"scheduler": {"host": {}, "packages": {}}, "workers": workers, "client": own}

    @awaitable
    def restart(self, timeout: Duration | None = None, wait_for_workers: bool = True) -> Any:
        """Cancels the tasks of all clients, ends all actors, drops all results and replaces every executor.

        Queues, variables, `Event`s, datasets and metadata are emptied, and what `run` did is forgotten. Plugins,
        uploads, topics, the companion and clients' leases stay. Workers stay connected throughout.
        """
        limit = seconds(timeout)
        deadline = time.monotonic() + (_RESTART_SECONDS if limit is None else limit)
        self._connection.restart(deadline - time.monotonic())
        # Only executors know what all clients have run, and the old ones may have been too stuck to say.
        runs = {name for names in self._values(_chores.names_of_runs, deadline - time.monotonic()) for name in names}
        for name in runs:
            self._connection.forget_broadcast(name, deadline - time.monotonic())
        if runs:
            self._connection.replace_executors((), deadline - time.monotonic())
        return self

    @awaitable
    def retire_workers(self, workers: Any = None, close_workers: bool = True) -> Any:
        """Has these workers finish their tasks, hand their results and actors to others, and leave.

        It returns their names, by address, and warns of whatever could not be handed over.
        """
        if workers is None or not close_workers:
            raise ValueError("retire_workers needs workers=, and always closes them; `cluster.adapt` retires idle ones")
        names, addresses = cast("Client", self)._worker_names(workers), self._addresses()
        for loss in self._connection.retire(names) if names else ():
            warnings.warn(loss, stacklevel=3)
        return {addresses.get(name, name): {"name": name} for name in names}

    def get_executor(self, **options: Any) -> ClientExecutor:
        """A `concurrent.futures.Executor` that passes these options to `submit`."""
        from callsheet._client.pool import ClientExecutor

        return ClientExecutor(cast("Client", self), **options)

    def _ask(
        self,
        broadcast: Callable[[], Any],
        workers: Sequence[str] = (),
        name: str | None = None,
        timeout: float | None = None,
        warns_of: tuple[str, str] | None = None,
    ) -> dict[str, Any]:
        """Each worker's pickled answer or exception, by its name. `warns_of` is the function and token of a `run`."""
        body = dump(broadcast, "a function for the workers", None).pickle
        return dict(sorted(dict(self._connection.run_broadcast(workers, body, name, timeout, warns_of)).items()))

    def _read(self, answer: Any) -> Any:
        return unpack_for(cast("Client", self), (answer,))[0]

    def _values(self, broadcast: Callable[[], Any], timeout: float | None = None) -> list[Any]:
        answers = self._ask(broadcast, timeout=timeout)
        _raise_first(answers)
        return list(map(self._read, answers.values()))

    def _keep(self, name: str, broadcast: Callable[[], Any], workers: Sequence[str] = ()) -> dict[str, Any]:
        pickled = dump(broadcast, f"the {name}", None).pickle
        return self._ask(functools.partial(_chores.kept, name, pickled), workers, name)

    def _forget(self, name: str) -> None:
        self._connection.forget_broadcast(name, None)
        self._ask(functools.partial(_chores.discard, name))

    def _set_up(self, name: str, broadcast: Callable[[], Any]) -> dict[str, dict[str, str]]:
        answers = self._keep(name, broadcast)
        if any(isinstance(answer, BaseException) for answer in answers.values()):
            self._forget(name)
            _raise_first(answers)
        return self._all_ok()

    def _all_ok(self) -> dict[str, dict[str, str]]:
        return {address: {"status": "OK"} for address in self._addresses().values()}


def _raise_first(answers: dict[str, Any]) -> None:
    for worker, answer in answers.items():
        if isinstance(answer, BaseException):
            answer.add_note(f"Raised on worker {worker!r}.")
            raise answer


def _name_of(plugin: Any, given: str | None) -> str:
    return given or getattr(plugin, "name", None) or f"{type(plugin).__name__}-{os.urandom(8).hex()}"
