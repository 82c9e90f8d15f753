"""The client's methods for tasks and data."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, cast

from callsheet import _scattered, _spans
from callsheet._actor import Actor, ActorStart
from callsheet._asynchronous import awaitable, immediate
from callsheet._client.durability import Durability, with_durability
from callsheet._client.results import ResultsMixin
from callsheet._failures import first_failure, releases_on_error
from callsheet._functions import name_of
from callsheet._future import Future, types
from callsheet._generators import FutureStream, generate
from callsheet._groups import Placement, submit_group
from callsheet._interpreter import VERSION
from callsheet._native import Options
from callsheet._options import takes_options
from callsheet._reference import Key, check_key
from callsheet._serialization import dump, state, unpack_for, with_handles
from callsheet._structures import find_futures, replace_futures
from callsheet._submission import NO_OPTIONS, token_of
from callsheet._units import Duration, seconds
from callsheet._waiting import futures_of

if TYPE_CHECKING:
    from callsheet._client.client import Client

#: A `map` of this many tasks or more shows in the status while it is taken in.
_ANNOUNCED_TASKS_MIN = 10_000


class TasksMixin(ResultsMixin):
    """Tasks, actors and scattered data."""

    @takes_options
    def submit(
        self,
        func: Callable[..., Any],
        /,
        *args: Any,
        key: Key = None,
        workers: Any = None,
        resources: Mapping[str, float] | None = None,
        retries: int | None = None,
        priority: float = 0,
        fifo_timeout: Duration | None = None,
        allow_other_workers: bool = False,
        actor: bool = False,
        actors: bool = False,
        actor_name: str | None = None,
        durability: Durability | None = None,
        checkpoint_interval: Duration | None = None,
        backup_folder: str | os.PathLike[str] | None = None,
        pure: bool | None = None,
        time_limit: Duration | None = None,
        executor_threads: int | None = None,
        executor_env: Mapping[str, str] | None = None,
        fresh_executor: bool = False,
        num_returns: int | Literal["streaming"] | None = None,
        **kwargs: Any,
    ) -> Future[Any] | Any:
        """Runs `func(*args, **kwargs)` on the cluster. Futures among the arguments are replaced by their values.

        - `key`: names the result. A key that a live future has is not computed again.
        - `pure`: equal calls get the same key. Pass `False` for a function that is random or has effects. That is
          the default if the function or its arguments hold an actor, a table, a queue or the like.
        - `workers`: the names, addresses or hosts that may run it; with `allow_other_workers`, any if those are gone.
        - `resources`: what it holds while it runs, such as `{"GPU": 1}`.
        - `retries`: how often it is run again if it raises.
        - `priority`: higher starts first. Equal priorities start in order, so `fifo_timeout` changes nothing.
        - `time_limit`: an attempt that runs for longer is killed, and raises `TimeLimitExceeded`.
        - `executor_threads`: how many of its worker's threads it holds, and lets NumPy and PyTorch use.
        - `executor_env`: variables that its process starts with. With `fresh_executor`, that runs nothing else.
        - `num_returns`: `func` returns this many values, and a tuple with a future for each is returned. With
          `"streaming"` it is a generator, as for `stream`.
        - `actor`: what `func` makes stays on its worker; the result is an `Actor`. With `actor_name` it lives
          until it is cancelled, and `get_actor` finds it.
        - `durability`: a `"logged"` actor outlives its worker with every call. A `"checkpointed"` one goes back to
          its last checkpoint, taken `checkpoint_interval` (5 s) after a change. A `"restarted"` one runs its
          constructor again. The backup is on another worker, or in `backup_folder`, which every worker must see.

        If `func` has a parameter with the name of an option, give it that with `functools.partial`.
        """
        if not callable(func):
            raise TypeError(
                f"First input to submit must be a callable function, not {type(func).__name__}; write submit(f, x)"
            )
        if key is not None:
            check_key(key)
        has_own_executor = executor_threads is not None or executor_env is not None or fresh_executor
        is_plain = workers is None and resources is None and retries is None and time_limit is None
        if is_plain and not (allow_other_workers or has_own_executor):
            options = NO_OPTIONS
        else:
            options = self._options(
                workers=workers,
                allow_other_workers=allow_other_workers,
                resources=resources,
                retries=retries,
                time_limit=time_limit,
                executor_threads=executor_threads,
                executor_env=executor_env,
                fresh_executor=fresh_executor,
            )
        if _is_actor(actor, actors):
            if num_returns is not None:
                raise ValueError("num_returns= does not apply to an actor")
            options = with_durability(options, durability, checkpoint_interval, backup_folder)
            return self._spawn(func, args, kwargs, key, actor_name, options, durability == "restarted")
        if not (actor_name is durability is checkpoint_interval is backup_folder is None):
            raise ValueError("Only use actor_name=, durability= and its options with actor=True")
        if num_returns == "streaming":
            if key is not None or pure:
                raise ValueError("key= and pure= do not apply to a stream, which has one reader")
            return self._stream(func, args, kwargs, priority, options, None)
        if num_returns is not None:
            placement = self._options(workers=workers, allow_other_workers=allow_other_workers)
            return self._submit_in_parts(func, num_returns, args, kwargs, key, pure, priority, options, placement)
        function = self._prepare(func, name_of(func), options)
        return self._submit_call(function, args, kwargs, key, pure, priority)

    @takes_options
    def stream(
        self,
        func: Callable[..., Any],
        /,
        *args: Any,
        prefetch: int | None = None,
        workers: Any = None,
        resources: Mapping[str, float] | None = None,
        retries: int | None = None,
        priority: float = 0,
        allow_other_workers: bool = False,
        time_limit: Duration | None = None,
        executor_threads: int | None = None,
        executor_env: Mapping[str, str] | None = None,
        fresh_executor: bool = False,
        **kwargs: Any,
    ) -> FutureStream[Any]:
        """Runs a generator function on the cluster, and gives a future for each item while it runs.

        It makes `prefetch` items (16) ahead of the reader, and then waits and lends out its slot. If it has to run
        again, each item still arrives once, and it fails unless it yields the same ones. Other options are `submit`'s.
        """
        if not callable(func):
            raise TypeError(f"stream takes a generator function, not {type(func).__name__}; write stream(f, x)")
        options = self._options(
            workers=workers,
            allow_other_workers=allow_other_workers,
            resources=resources,
            retries=retries,
            time_limit=time_limit,
            executor_threads=executor_threads,
            executor_env=executor_env,
            fresh_executor=fresh_executor,
        )
        return self._stream(func, args, kwargs, priority, options, prefetch)

    def _stream(
        self,
        func: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        priority: float,
        options: Options,
        prefetch: int | None,
    ) -> FutureStream[Any]:
        function = self._prepare(functools.partial(generate, func), name_of(func), options.for_generator())
        return FutureStream(self._submit_call(function, args, kwargs, None, False, priority), prefetch)

    @takes_options
    def submit_group(
        self,
        func: Callable[..., Any],
        /,
        *args: Any,
        group_size: int,
        placement: Placement = "packed",
        workers: Any = None,
        allow_other_workers: bool = False,
        resources: Mapping[str, float] | None = None,
        retries: int | None = None,
        priority: float = 0,
        executor_threads: int = 1,
        executor_env: Mapping[str, str] | None = None,
        **kwargs: Any,
    ) -> list[Future[Any]]:
        """Runs `func(*args, **kwargs)` in `group_size` fresh processes at once, and returns each rank's future.

        They have the variables of `torchrun`, and `get_member()` gives each its rank and its checkpoint. When one dies,
        all start again. An exception in one fails all, or starts all again if there are `retries`. `placement` is
        `"packed"` or `"spread"`. The other options are `submit`'s, for each member; `priority` changes nothing.
        """
        if not callable(func):
            raise TypeError(f"submit_group takes a function, not {type(func).__name__}; write submit_group(f, x)")
        options = self._options(
            workers=workers,
            allow_other_workers=allow_other_workers,
            resources=resources,
            retries=retries,
            executor_threads=executor_threads,
            executor_env=executor_env,
        )
        return submit_group(cast("Client", self), func, args, kwargs, group_size, placement, options)

    @releases_on_error
    @takes_options
    def map(
        self,
        func: Callable[..., Any],
        /,
        *iterables: Iterable[Any],
        key: Key | list[Key] = None,
        workers: Any = None,
        retries: int | None = None,
        resources: Mapping[str, float] | None = None,
        priority: float = 0,
        allow_other_workers: bool = False,
        fifo_timeout: Duration | None = None,
        actor: bool = False,
        actors: bool = False,
        durability: Durability | None = None,
        pure: bool | None = None,
        batch_size: int | None = None,
        time_limit: Duration | None = None,
        executor_threads: int | None = None,
        executor_env: Mapping[str, str] | None = None,
        fresh_executor: bool = False,
        **kwargs: Any,
    ) -> list[Future[Any]]:
        """Submits a task for each item of the shortest iterable, with the options of `submit`.

        `key` is a prefix, or a list with a key for each task. Tasks are sent while the rest are being made, so
        `batch_size` changes nothing.
        """
        if not callable(func):
            raise TypeError(
                f"First input to map must be a callable function, not {type(func).__name__}; write map(f, xs)"
            )
        if not iterables:
            raise TypeError("map needs at least one iterable")
        if all(isinstance(iterable, Iterator) for iterable in iterables):
            raise TypeError("map does not take only iterators, which may never end; pass a list, or loop over submit")
        options = self._options(
            workers=workers,
            allow_other_workers=allow_other_workers,
            resources=resources,
            retries=retries,
            time_limit=time_limit,
            executor_threads=executor_threads,
            executor_env=executor_env,
            fresh_executor=fresh_executor,
        )
        rows = list(zip(*iterables, strict=False))
        keys = [None] * len(rows) if key is None or isinstance(key, str) else list(key)
        if len(keys) != len(rows):
            raise ValueError(f"key= has {len(keys)} keys for {len(rows)} tasks")
        if key is not None:
            check_key(key if isinstance(key, str) else tuple(keys))
        if _is_actor(actor, actors):
            options = with_durability(options, durability, None, None)
            pairs, restarts = zip(rows, keys, strict=True), durability == "restarted"
            return [self._spawn(func, row, kwargs, own, None, options, restarts) for row, own in pairs]
        if durability is not None:
            raise ValueError("Only use durability= with actor=True")
        name = key if isinstance(key, str) else name_of(func)
        function = self._prepare(func, name, options)
        shared = self._share(name, rows, kwargs, pure, priority) if len(rows) > 1 else {}
        if len(rows) >= _ANNOUNCED_TASKS_MIN and pure is False:
            self._connection.announce(len(rows))
        submit = self._submit_call
        return [
            submit(function, row, kwargs, keys[at], pure, priority, shared.get(at, ())) for at, row in enumerate(rows)
        ]

    @releases_on_error
    @awaitable
    def gather(self, futures: Any, errors: str = "raise", direct: bool | None = None) -> Any:
        """The results of a future, or of futures in lists, tuples, sets and dicts, in the same shape.

        It raises as soon as any has failed, with that task's key in a note. With `errors="skip"`, those that failed
        are left out of lists, and are `None` elsewhere. An iterator gives an iterator. Large values always come
        straight from their workers, whatever `direct` is.
        """
        if errors not in ("raise", "skip"):
            raise ValueError(f"errors= must be 'raise' or 'skip', not {errors!r}")
        if isinstance(futures, Iterator):
            return (self.gather(item, errors) for item in futures)
        if type(futures) is type({}.values()):
            futures = list(futures)
        if hasattr(type(futures), "__dask_graph__") and not isinstance(futures, Future):
            return futures.compute(scheduler=self)
        if errors == "raise" and type(futures) is list and all(isinstance(item, Future) for item in futures):
            return self._results(futures)
        found = find_futures(futures)
        if errors == "skip":
            self._connection.wait([future._remote for future in found], None)
            futures = _without_failures(futures)
            found = find_futures(futures)
        results = iter(self._results(found))
        return replace_futures(futures, lambda _: next(results))

    def _results(self, futures: Sequence[Future[Any]]) -> list[Any]:
        stored = [future._remote for future in futures if type(future) is not ActorStart]
        packed = self._connection.gather(stored, None)
        if packed is None:
            raise first_failure(future for future in futures if type(future) is not ActorStart)
        values = unpack_for(cast("Client", self), packed)
        if len(values) == len(futures):
            return values
        rest = iter(values)
        return [future._value(None) if type(future) is ActorStart else next(rest) for future in futures]

    @immediate
    def cancel(
        self,
        futures: Any,
        force: bool = False,
        reason: str | None = None,
        msg: str | None = None,
        *,
        grace: Duration | None = None,
    ) -> None:
        """Cancels futures, or those of Dask collections, even if they are running. Given a handle it ends the actor.

        A task is cancelled for every client that has its future, whatever `force` is. With a `grace`, a running task
        gets `KeyboardInterrupt`, and that long for its `finally` before it is killed.
        """
        for future in futures_of(futures):
            future.cancel(grace=grace)

    @awaitable
    def scatter(
        self,
        data: Any,
        workers: Any = None,
        broadcast: bool | int = False,
        direct: bool | None = None,
        hash: bool = True,
        timeout: Duration | None = None,
        *,
        replicas: int = 1,
    ) -> Any:
        """Puts data on the workers, and returns its future once it is there.

        A list, set or tuple, named or not, gives the same of futures, and a dict gives futures that have its keys. With
        `hash`, equal data gets the same key and is sent once. `broadcast` copies it to every worker, or to so many.
        `replicas` keeps it on so many, and makes a lost copy again. If all the workers that hold it die, its future
        fails with `KilledWorker`.
        """
        if isinstance(data, Iterator):
            raise TypeError("scatter does not take an iterator, which may never end; pass a list")
        if isinstance(data, range):
            data = list(data)
        is_record = isinstance(data, tuple) and hasattr(data, "_make")
        is_many = is_record or type(data) in (list, tuple, set, frozenset)
        items = list(data.items()) if type(data) is dict else [(None, item) for item in (data if is_many else [data])]
        options, limit = self._options(workers=workers, replicas=replicas), seconds(timeout)
        futures, started, began = [], [], time.monotonic()

        def left() -> float | None:
            return None if limit is None else limit - (time.monotonic() - began)

        try:
            for key, value in items:
                future, is_new = self._scatter_one(key, value, hash, options)
                futures.append(future)
                started += [future] * is_new
            self._await_all(futures, left())
        except BaseException:
            # An upload goes on without its future.
            self.cancel(started)
            raise
        if broadcast:
            names = options.workers or [worker["name"] for worker in cast("Client", self)._status(left())["workers"]]
            count = None if broadcast is True else broadcast
            self._await_all([self._fetch(name, *futures) for name in names[:count]], left())
        if type(data) is dict:
            return dict(zip(data, futures, strict=True))
        return data._make(futures) if is_record else type(data)(futures) if is_many else futures[0]

    def _scatter_one(self, key: Key, value: Any, by_content: bool, options: Options) -> tuple[Future[Any], bool]:
        name, handles, is_named = type(value).__name__, state.handles, key is not None
        pickled = dump(value, f"an object of type {name}")
        if is_named:
            check_key(key)
        elif not by_content:
            key = self._unique_key(name)
        else:
            key = f"{name}-{token_of(pickled.pickle, *pickled.buffers)}"
            # An equal value with fewer replicas will not do.
            key += f"-x{options.replicas}" if options.replicas > 1 else ""
            known = self._future_for(key)
            if known is not None and known.status != "error":
                return known, False
        remote = self._connection.scatter(pickled, _spans.tagged(options), str(key))
        if is_named:
            self._give_key(key, remote)
        else:
            self._live[key] = remote
        if state.handles != handles:
            with_handles.add(remote)
        _scattered.remember(remote, key)
        types[remote] = type(value)
        return Future(key, cast("Client", self), remote), True

    @awaitable
    def get_actor(self, name: str) -> Actor:
        """The actor that any client has started with `actor_name=name`. It raises `LookupError` if there is none."""
        ref = self._connection.find_actor(name, VERSION)
        return Actor(f"{name}-{ref.id()}", cast("Client", self), ref, None)


def _is_actor(actor: Any, actors: Any) -> bool:
    if actor is actors is False:
        return False
    if not all(flag is None or isinstance(flag, int) for flag in (actor, actors)):
        raise TypeError("actor= and actors= are True or False; give a function its own with functools.partial")
    return bool(actor or actors)


def _without_failures(value: Any) -> Any:
    def has_failed(item: Any) -> bool:
        return isinstance(item, Future) and item.status != "finished"

    if type(value) is list:
        return [_without_failures(item) for item in value if not has_failed(item)]
    if type(value) is dict:
        return {key: _without_failures(item) for key, item in value.items()}
    if type(value) in (tuple, set, frozenset):
        return type(value)(map(_without_failures, value))
    return None if has_failed(value) else value
