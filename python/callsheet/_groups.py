"""Groups: tasks or actors that start all at once or not at all, and start again together when one dies."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

from callsheet import _context, _native, _spans
from callsheet._actor import Interface, pack_arguments
from callsheet._functions import name_of
from callsheet._future import Future
from callsheet._interpreter import VERSION
from callsheet._serialization import dump, unpack

if TYPE_CHECKING:
    from callsheet._client.client import Client

Placement: TypeAlias = Literal["packed", "spread"]

_member: Member | None = None


class Member:
    """This process's place in its group, from `get_member`."""

    def __init__(self, native: _native.Member, environment: Mapping[str, str]) -> None:
        self._native = native
        #: Its number in the group, from 0.
        self.rank = int(environment["RANK"])
        #: How many members the group has.
        self.size = int(environment["WORLD_SIZE"])
        #: Its number among those on its machine.
        self.local_rank = int(environment["LOCAL_RANK"])
        #: How often the group has started again.
        self.restarts = int(environment["TORCHELASTIC_RESTART_COUNT"])

    def save(self, state: Any) -> None:
        """Saves a checkpoint for the whole group, and returns when it is safe. Only rank 0 may."""
        self._native.save(dump(state, "the checkpoint"), False)

    def save_shard(self, state: Any) -> None:
        """Saves this rank's part of a checkpoint, and waits for those of all others. Until then it does not count."""
        self._native.save(dump(state, "the checkpoint"), True)

    def load(self) -> Any:
        """The checkpoint that the group has started again from, or this rank's shard of it, or else `None`."""
        packed = self._native.load()
        return None if packed is None else unpack(packed)

    def barrier(self) -> None:
        """Waits until every member has called it."""
        self._native.barrier()

    @contextlib.contextmanager
    def step(self) -> Iterator[None]:
        """Times this rank's own work in a step, without its waits for others. The dashboard names the slowest by it."""
        self._native.set_in_step(True)
        try:
            yield
        finally:
            self._native.set_in_step(False)


def get_member() -> Member:
    """The place in its group of the task or actor that this process runs."""
    if _member is None:
        raise ValueError("get_member() works only in a member of a group; see Client.submit_group and ActorGroup")
    return _member


def enter_group() -> None:
    """Called before an actor is unpickled, since libraries read these variables as they are imported."""
    global _member
    if (native := _native.Member.current()) is not None:
        environment = dict(native.environment())
        os.environ.update(environment)
        _member = Member(native, environment)


class _RankFuture(Future[Any]):
    __slots__ = ()

    def _subject(self) -> None:
        # The group itself says what it waits for.
        return None


class _Rank:
    """A member that runs one function."""

    def run(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            result = function(*args, **kwargs)
            if inspect.iscoroutine(result):
                import asyncio

                result = asyncio.run(result)
        except Exception as error:
            # An exception may be a frozen dataclass.
            with contextlib.suppress(AttributeError):
                error.add_note(f"This was rank {get_member().rank} of its group.")
            raise
        return result


def _plan(
    client: Client, name: str, recipe: tuple[Any, ...], size: int, placement: Placement, options: _native.Options
) -> _native.GroupPlan:
    start = dump((Interface.of(recipe[0]), *recipe), f"the actor {name!r}")
    return _native.GroupPlan(client._connection, (name, VERSION), [start], _spans.tagged(options), size, placement)


def _futures(client: Client, name: str, remotes: list[_native.Remote]) -> list[Future[Any]]:
    return [_RankFuture(client._unique_key(name), client, remote) for remote in remotes]


def submit_group(
    client: Client,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    size: int,
    placement: Placement,
    options: _native.Options,
) -> list[Future[Any]]:
    name = name_of(function)
    plan = _plan(client, name, (_Rank, (), {}), size, placement, options)
    return _futures(client, name, plan.submit("run", pack_arguments((function, args, kwargs), {}, name, "run")))


class ActorGroup:
    """`size` actors, each made by `constructor(*args, **kwargs)` in a fresh process with the variables of `torchrun`.

    `group.method(...)` calls every member, and returns each rank's future. If one rank raises, all the futures do.
    When one dies, all are constructed again, and can load their checkpoint from `get_member()`. The calls under way,
    or else the next one, then raise `ActorDied`.

    `placement` is `"packed"` or `"spread"`. Each member holds `executor_threads` of its worker's threads, and with 0
    leaves all to tasks. Other options, such as `resources` and `executor_env`, are those of `Client.submit`.
    """

    def __init__(
        self,
        constructor: type,
        args: Iterable[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        size: int,
        placement: Placement = "packed",
        executor_threads: int = 1,
        client: Client | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(constructor, type):
            raise TypeError(f"ActorGroup takes a class, not {constructor!r}; for a function, use Client.submit_group")
        self._client, self._interface = client or _context.get_client(), Interface.of(constructor)
        chosen = self._client._options(executor_threads=executor_threads, **options).for_actor(None, None, None)
        recipe = constructor, tuple(args), dict(kwargs or {})
        self._group = _plan(self._client, name_of(constructor), recipe, size, placement, chosen).spawn()

    def call(self, method: str, /, *args: Any, **kwargs: Any) -> list[Future[Any]]:
        """Like `group.method(...)`, also for a method that has the name of one of the group's own."""
        if method not in self._interface.methods:
            raise AttributeError(f"the actor {self._interface.name!r} has no method {method!r}")
        arguments = pack_arguments(args, kwargs, self._interface.name, method)
        return _futures(self._client, method, self._group.call(method, arguments))

    def close(self) -> None:
        """Ends the members, and fails their calls. They also end when the group is dropped and has no calls left."""
        self._group.close()

    def __getattr__(self, name: str) -> Callable[..., list[Future[Any]]]:
        if name.startswith("_") or name not in self._interface.methods:
            raise AttributeError(f"the group's actors have no public method {name!r}")
        return functools.partial(self.call, name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<ActorGroup: {self._group.state()}>"
