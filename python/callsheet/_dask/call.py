"""What an executor runs for one task of a Dask graph: a program, which `program.py` has written."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable, Sequence
from types import GeneratorType
from typing import Any, TypeAlias

from callsheet._functions import ATOMS
from callsheet._serialization import Parts, dump, unpack

#: A function, its arguments, and for those that are still to be computed, their position or name and their source.
Call: TypeAlias = tuple[Callable[..., Any], list[Any], dict[str, Any], list[tuple[int | str, "Source"]]]
#: The number of a value, a range of values as a list, or a call. The inputs have the first numbers.
Source: TypeAlias = int | slice | Call
#: What gives the next value, the values that nothing reads after that, and whether it passes to another node.
Step: TypeAlias = tuple[Source, list[int], bool]


def run_program(steps: Sequence[Step], values: list[Any], is_in_parts: bool) -> Any:
    for source, spent, is_passed_on in steps:
        values.append(_evaluate(source, values))
        for number in spent:
            values[number] = None
        if is_passed_on:
            values.append(_take_unshared(values))
    result = _finished(values.pop())
    values.clear()
    return Parts(result) if is_in_parts else result


def _evaluate(source: Source, values: list[Any]) -> Any:
    if not isinstance(source, tuple):
        return values[source]
    function, args, kwargs, holes = source
    if holes:
        args, kwargs = args.copy(), kwargs.copy()
        for place, inner in holes:
            (kwargs if type(place) is str else args)[place] = _evaluate(inner, values)  # type: ignore[index]
    return function(*args, **kwargs)


def run_node(node: Any, inline: dict[Any, Any], slots: dict[Any, int], *inputs: Any) -> Any:
    """For a node of an unknown type. Each dependency is in `inline`, or has its position among `inputs` in `slots`."""
    return _finished(node({**inline, **{key: inputs[slot] for key, slot in slots.items()}}))


def same(value: Any) -> Any:
    return value


def _finished(result: Any) -> Any:
    """Bags pass generators between tasks. Those cannot be pickled, but an iterator over a list can."""
    return iter(list(result)) if type(result) is GeneratorType else result


def _take_unshared(values: list[Any]) -> Any:
    """Pops the last value. It is copied unless it is an array or a frame that nothing else, such as a cache, has."""
    value, alone = _finished(values.pop()), object()
    references = sys.getrefcount(alone)
    is_plain = value.flags.writeable and not value.dtype.hasobject if _is_array(value) else _is_pandas(value)
    if not is_plain or sys.getrefcount(value) > references:
        return private_copy(value)
    base = value.base if _is_array(value) else None
    while base is not None:
        if sys.getrefcount(base) > references + 1:
            return private_copy(value)
        base = base.base if _is_array(base) else None
    return value


def _is_array(value: Any) -> bool:
    return "numpy" in sys.modules and isinstance(value, sys.modules["numpy"].ndarray)


def _is_pandas(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, (pandas.DataFrame, pandas.Series, pandas.Index))


def private_copy(value: Any) -> Any:
    """What a reader in another process would get, by the cheapest way."""
    kind, numpy, pandas = type(value), sys.modules.get("numpy"), sys.modules.get("pandas")
    if kind in ATOMS:
        return value
    if numpy is not None and kind is numpy.ndarray and not value.dtype.hasobject:
        return value.copy("K")
    if pandas is not None and kind in (pandas.DataFrame, pandas.Series):
        dtypes = value.dtypes if kind is pandas.DataFrame else [value.dtype]
        if not any(map(pandas.api.types.is_object_dtype, dtypes)):
            # From version 3, pandas copies on write.
            return value.copy(deep=pandas.__version__.startswith(("1.", "2.")))
    try:
        pickled = dump(value, "a result", None)
    except pickle.PicklingError:
        # Its readers share it, as they would if it were a task's result.
        return value
    return unpack(pickled.pickle)
