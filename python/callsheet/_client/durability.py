"""Actors that outlive their workers."""

from __future__ import annotations

import dataclasses
import os
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, cast

from callsheet._actor import Actor
from callsheet._asynchronous import awaitable
from callsheet._interpreter import VERSION
from callsheet._native import Options
from callsheet._paths import absolute
from callsheet._submission import Submitter
from callsheet._units import Duration, seconds

if TYPE_CHECKING:
    from callsheet._client.client import Client

Durability: TypeAlias = Literal["plain", "restarted", "checkpointed", "logged"]

_NEVER_SECONDS = 1e7


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recoveries:
    """What an actor has come back from."""

    #: How many deaths of its host.
    count: int
    #: For a checkpointed actor: the time of the checkpoint that it last went back to, in seconds since 1970.
    rolled_back_to: float | None


def with_durability(
    options: Options, durability: Durability | None, interval: Duration | None, folder: str | os.PathLike[str] | None
) -> Options:
    if durability == "restarted":
        if interval is not None:
            raise ValueError("Only use checkpoint_interval= with durability='checkpointed'")
        # Its only checkpoint is how to construct it.
        durability, interval = "checkpointed", _NEVER_SECONDS
    return options.for_actor(durability, seconds(interval), None if folder is None else absolute(folder))


class DurabilityMixin(Submitter):
    """The client's methods for durable actors."""

    @awaitable
    def restore(
        self,
        name: str,
        *,
        durability: Durability = "logged",
        checkpoint_interval: Duration | None = None,
        backup_folder: str | os.PathLike[str] | None = None,
        workers: Any = None,
    ) -> Actor:
        """Starts a named actor from the newest backup on disk under that name, which any cluster may have left.

        The backup is a pickle, so restore only from a folder that you trust.
        """
        if durability in ("plain", "restarted"):
            raise ValueError("a restored actor's durability= is 'checkpointed' or 'logged'")
        options = with_durability(self._options(workers=workers), durability, checkpoint_interval, backup_folder)
        ref = self._connection.define(name, VERSION, b"", options).restore(name)
        return Actor(f"{name}-{ref.id()}", cast("Client", self), ref, None)

    @awaitable
    def checkpoint(self, actor: Actor, *, timeout: Duration | None = None) -> None:
        """Waits until a durable actor's backup takes in all of this process's earlier calls."""
        done = _checked(actor)._actor_ref.checkpoint()
        self._connection.wait((done,), seconds(timeout))
        if (error := done.error()) is not None:
            raise error

    def recoveries(self, actor: Actor) -> Recoveries:
        """How often the actor has come back, and whether it was rolled back, as of its latest reply or later."""
        count, rolled_back_to = _checked(actor)._actor_ref.recoveries()
        return Recoveries(count=count, rolled_back_to=rolled_back_to)


def _checked(actor: Actor) -> Actor:
    if not isinstance(actor, Actor):
        raise TypeError(f"expected an actor's handle, which is the result of its future, not {actor!r}")
    return actor
