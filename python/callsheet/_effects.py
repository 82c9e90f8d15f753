"""Which of an actor's methods change nothing."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

_MARK = "__callsheet_read_only__"
#: How the names of the instructions begin that only look something up.
_LOOKUPS = (
    *("BINARY_SLICE", "BINARY_SUBSCR", "BUILD_", "COMPARE_OP", "CONTAINS_OP", "IS_OP", "RESUME", "RETURN_"),
    *("LOAD_ATTR", "LOAD_COMMON_CONSTANT", "LOAD_CONST", "LOAD_FAST", "LOAD_METHOD", "LOAD_SMALL_INT"),
)


def read_only(method: F) -> F:
    """Marks an actor's method as one that changes nothing.

    It runs again when the task that calls it does, is left out of a replay, and calls for no checkpoint.
    """
    if not inspect.isfunction(method):
        raise TypeError(f"read_only marks a method, not {method!r}; put it directly above `def`")
    setattr(method, _MARK, True)
    return method


def is_read_only(method: object) -> bool:
    return getattr(method, _MARK, False) is True


def is_getter(method: object, members: dict[str, Any]) -> bool:
    """Whether its code plainly only returns some of the state, or a `copy()` of that."""
    if not inspect.isfunction(method) or any(isinstance(members.get(n), property) for n in method.__code__.co_names):
        return False
    loaded = None
    for step in dis.get_instructions(method):
        is_copy = step.opname in ("PRECALL", "CALL") and step.arg == 0 and loaded == "copy" and "copy" not in members
        is_pure_operator = step.opname == "BINARY_OP" and not step.argrepr.endswith("=")
        if not (is_copy or is_pure_operator or step.opname.startswith(_LOOKUPS)):
            return False
        if step.opname != "PRECALL":
            loaded = step.argval if step.opname in ("LOAD_ATTR", "LOAD_METHOD") else None
    return True
