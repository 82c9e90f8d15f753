"""Keeps a forked child, such as a `DataLoader`'s worker, away from the connections that it has inherited."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import NoReturn

from callsheet import _native

#: The native classes whose methods reach a cluster.
_CONNECTED = (
    _native.ActorRef,
    _native.Board,
    _native.Claim,
    _native.Cluster,
    _native.Connection,
    _native.Dataset,
    _native.Definition,
    _native.Learn,
    _native.Remote,
    _native.Request,
    _native.Round,
    _native.Stream,
    _native.Table,
    _native.Topics,
    _native.Trainers,
    _native.Watcher,
    _native.Yielder,
)

#: Whether this process was forked from one that had connected to a cluster.
is_child = False


def check() -> None:
    """Raises in such a process."""
    if is_child:
        _refuse()


def _refuse(*args: object, **kwargs: object) -> NoReturn:
    raise RuntimeError(_native.fork_refusal())


def _after_fork() -> None:
    """Replacing the methods here costs the parent nothing, and stops a call before it can take a lock."""
    global is_child
    is_child = _native.fork_refusal() is not None
    for kind in _CONNECTED if is_child else ():
        for name, member in list(vars(kind).items()):
            # Importing a module may make a future that is cancelled from the start.
            if callable(member) and not name.startswith("_") and name != "cancelled":
                setattr(kind, name, _refuse)


def exit_child(error: BaseException | None) -> NoReturn:
    """Ends a child that has come back from a task or a method, as if that had been its whole program."""
    status = 0
    with contextlib.suppress(Exception):
        if isinstance(error, SystemExit) and isinstance(error.code, int | None):
            status = (error.code or 0) & 0xFF
        elif error is not None:
            status = 1
            sys.excepthook(type(error), error, error.__traceback__)
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(status)


os.register_at_fork(after_in_child=_after_fork)
