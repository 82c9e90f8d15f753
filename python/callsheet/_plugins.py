"""Code that sets up every executor."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from callsheet._context import Worker


class WorkerPlugin:
    """Subclass it, and give an instance to `Client.register_plugin`. Both methods may be `async def`.

    Each executor gets a copy of its own, which tasks find in `get_worker().plugins` under its `name`.
    """

    #: Whether registering it does nothing while a plugin has its name. Otherwise it replaces that one.
    idempotent = False

    def setup(self, worker: Worker) -> Awaitable[None] | None:
        """Called in each executor when the plugin is registered, and in each later one before its first task."""
        return None

    def teardown(self, worker: Worker) -> Awaitable[None] | None:
        """Called when the plugin is unregistered or replaced, but not when an executor ends."""
        return None
