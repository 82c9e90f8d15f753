"""Lets a task give its slot to other tasks. A task that waits for futures does so without being asked."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from callsheet import _context, _native
from callsheet._units import Duration

if TYPE_CHECKING:
    from callsheet._client.client import Client


def secede() -> None:
    """Lets the worker start another task in this one's place, until `rejoin` or this task's end."""
    _context.get_worker()
    _native.lend_slot(True)


def rejoin() -> None:
    """Undoes `secede`. It does not wait: the worker starts fewer tasks until it is within its threads again."""
    _context.get_worker()
    _native.lend_slot(False)


@contextlib.contextmanager
def lending() -> Iterator[None]:
    """Lends out the running task's slot, if there is one, for a wait that the engine does not see."""
    _native.lend_slot(True)
    try:
        yield
    finally:
        _native.lend_slot(False)


@contextlib.contextmanager
def worker_client(timeout: Duration | None = None, separate_thread: bool = True) -> Iterator[Client]:
    """The running task's client. With `separate_thread`, the task secedes for the length of the block.

    That client is always connected, so `timeout` is never reached.
    """
    client = _context.get_worker().client
    if separate_thread:
        secede()
    try:
        yield client
    finally:
        if separate_thread:
            rejoin()
