"""Decides when a function's pickle can be used again.

Pickling a function by value takes longer than all the rest of a task. Its pickle stays true for as long as it
refers to the same objects and none of them can change.
"""

from __future__ import annotations

import dis
import functools
import sys
from collections.abc import Iterator
from operator import is_
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

#: Types that are immutable and contain nothing.
ATOMS = frozenset({int, float, str, bytes, bool, complex, type(None)})

_ABSENT = object()
_LOADS = {dis.opmap["LOAD_GLOBAL"], dis.opmap["LOAD_NAME"]}
_GLOBAL_STORES = {dis.opmap["STORE_GLOBAL"], dis.opmap["DELETE_GLOBAL"]}
_CELL_STORES = {dis.opmap["STORE_DEREF"], dis.opmap["DELETE_DEREF"]}


class Snapshot:
    """Everything that the pickle of a callable depends on, if all of it is immutable."""

    __slots__ = ("_functions", "_modules", "_parts")

    def __init__(self, functions: list[tuple[FunctionType, tuple[str, ...]]]) -> None:
        self._functions = functions
        self._parts = self._read()
        # The pickle also imports those submodules that are loaded and that the code names.
        self._modules = len(sys.modules)

    @classmethod
    def of(cls, function: object) -> Snapshot | None:
        reached: dict[FunctionType, tuple[str, ...]] = {}
        if cloudpickle.list_registry_pickle_by_value() or not _is_frozen(function, reached):
            return None
        return cls(list(reached.items()))

    def holds(self) -> bool:
        parts = self._read()
        return (
            len(parts) == len(self._parts)
            and all(map(is_, parts, self._parts))
            and len(sys.modules) == self._modules
            and not cloudpickle.list_registry_pickle_by_value()
        )

    def _read(self) -> list[Any]:
        parts: list[Any] = []
        for function, names in self._functions:
            parts += (function.__code__, function.__name__)
            parts += _references(function, names)
        return parts


def is_importable(value: Any) -> bool:
    """Whether it is pickled as its name."""
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    if not isinstance(module, str) or not isinstance(name, str) or module == "__main__":
        return False
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found is value


def _references(function: FunctionType, names: tuple[str, ...]) -> list[Any]:
    references: list[Any] = [function.__defaults__]
    for name in names:
        references.append(function.__globals__.get(name, _ABSENT))
    for cell in function.__closure__ or ():
        try:
            references.append(cell.cell_contents)
        except ValueError:
            references.append(_ABSENT)
    for mapping in (function.__kwdefaults__, function.__dict__):
        if mapping:
            references += (*mapping, *mapping.values())
    return references


def _is_frozen(value: Any, reached: dict[FunctionType, tuple[str, ...]]) -> bool:
    kind = type(value)
    if kind in ATOMS or value is _ABSENT:
        return True
    if kind is tuple or kind is frozenset:
        return all(_is_frozen(item, reached) for item in value)
    if kind is ModuleType:
        return sys.modules.get(value.__name__) is value
    if not callable(value):
        return False
    if kind is not FunctionType:
        return is_importable(value)
    if value in reached or is_importable(value):
        return True
    names = _globals_read(value.__code__)
    if names is None:
        return False
    reached[value] = names
    return all(_is_frozen(reference, reached) for reference in _references(value, names))


@functools.lru_cache(maxsize=1024)
def _globals_read(code: CodeType) -> tuple[str, ...] | None:
    """`None` for code that assigns to its globals or its closure."""
    names: dict[str, None] = {}
    for instruction in _instructions(code):
        opcode, name = instruction.opcode, instruction.argval
        if opcode in _GLOBAL_STORES or (opcode in _CELL_STORES and name in code.co_freevars):
            return None
        if opcode in _LOADS:
            names[name] = None
    return tuple(names)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
