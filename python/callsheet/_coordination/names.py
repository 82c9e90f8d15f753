"""Writes an object's name as a text, which is all that the scheduler compares."""

from __future__ import annotations

import numbers
from typing import Any

from callsheet._replay import parts_of


def text_of(name: Any) -> str:
    """Equal names have equal texts in every process, which their pickles and `repr`s need not."""
    if isinstance(name, str):
        return str.__repr__(name)
    if name is None or isinstance(name, bytes):
        return repr(name and bytes(name))
    if isinstance(name, numbers.Integral) or (isinstance(name, float) and name.is_integer()):
        return str(int(name))
    if isinstance(name, float):
        return float.__repr__(name)
    if isinstance(name, tuple | list):
        return f"({', '.join(map(text_of, name))}{',' * (len(name) == 1)})"
    if isinstance(name, frozenset | set | dict):
        return f"{{{', '.join(sorted(map(text_of, name.items() if isinstance(name, dict) else name)))}}}"
    if hasattr(name, "__qualname__"):
        return str(name.__qualname__)
    return f"{type(name).__qualname__}{text_of(parts_of(name)[1:])}"
