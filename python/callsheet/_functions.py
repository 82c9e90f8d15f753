"""Decides when a function's pickle can be used again.

Pickling a function by value takes longer than all the rest of a task. Its pickle stays true for as long as it
refers to the same objects and none of them can change. For as long, an executor can use one copy for many tasks.
"""

from __future__ import annotations

import dis
import functools
import sys
from collections.abc import Iterator
from operator import is_
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

#: Types that are immutable and contain nothing.
ATOMS = frozenset({int, float, str, bytes, bool, complex, type(None)})

_ABSENT = object()
_LOADS = {dis.opmap["LOAD_GLOBAL"], dis.opmap["LOAD_NAME"]}
_GLOBAL_STORES = {dis.opmap["STORE_GLOBAL"], dis.opmap["DELETE_GLOBAL"]}
_WAYS_TO_GLOBALS = {"globals", "exec", "eval", "__globals__"}
_CELL_STORES = {dis.opmap["STORE_DEREF"], dis.opmap["DELETE_DEREF"]}


class _Reached(NamedTuple):
    #: Those that are pickled by value, each with the globals that it reads.
    functions: dict[FunctionType, tuple[str, ...]]
    #: The module and name of what is pickled by name. A reload gives it another value.
    imports: set[tuple[str, str]]


class Snapshot:
    """Everything that the pickle of a callable depends on, if all of it is immutable."""

    __slots__ = ("_functions", "_imports", "_modules", "_parts")

    def __init__(self, reached: _Reached) -> None:
        self._functions = list(reached.functions.items())
        self._imports = list(reached.imports)
        self._parts = self._read()
        # The pickle also imports those submodules that are loaded and that the code names.
        self._modules = len(sys.modules)

    @classmethod
    def of(cls, function: object) -> Snapshot | None:
        reached = _Reached({}, set())
        if cloudpickle.list_registry_pickle_by_value() or not _is_frozen(function, reached):
            return None
        return cls(reached)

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
        for module, name in self._imports:
            parts.append(getattr(sys.modules.get(module), name, None))
        return parts


def name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__name__", None)
    return (name if isinstance(name, str) else type(function).__name__).strip("<>")[:50]


def is_importable(value: Any) -> bool:
    """Whether it is pickled as its name."""
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    if not isinstance(module, str) or not isinstance(name, str) or module == "__main__":
        return False
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found is value


def may_assign(function: FunctionType) -> bool:
    """Whether it may assign to its globals or its closure."""
    return _globals_read(function.__code__) is None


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


def _is_frozen(value: Any, reached: _Reached) -> bool:
    kind = type(value)
    if kind in ATOMS or value is _ABSENT:
        return True
    if kind is tuple or kind is frozenset:
        return all(_is_frozen(item, reached) for item in value)
    if kind is ModuleType:
        reached.imports.add((value.__name__, "__spec__"))
        return sys.modules.get(value.__name__) is value
    if not callable(value):
        return False
    if is_importable(value):
        reached.imports.add((value.__module__, value.__qualname__.partition(".")[0]))
        return True
    if kind is not FunctionType:
        return False
    if value in reached.functions:
        return True
    names = _globals_read(value.__code__)
    if names is None:
        return False
    reached.functions[value] = names
    return all(_is_frozen(reference, reached) for reference in _references(value, names))


@functools.lru_cache(maxsize=1024)
def _globals_read(code: CodeType) -> tuple[str, ...] | None:
    """`None` for code that may assign to its globals or its closure."""
    names: dict[str, None] = {}
    for instruction in _instructions(code):
        opcode, name = instruction.opcode, instruction.argval
        if opcode in _GLOBAL_STORES or (opcode in _CELL_STORES and name in code.co_freevars):
            return None
        if opcode in dis.hasname and name in _WAYS_TO_GLOBALS:
            return None
        if opcode in _LOADS:
            names[name] = None
    return tuple(names)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
