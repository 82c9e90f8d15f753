"""The options of `submit` and `map`, which share their keywords with the function's own arguments."""

from __future__ import annotations

import functools
import inspect
import sys
import warnings
from collections.abc import Callable, Collection, Mapping
from types import FunctionType
from typing import Any, NamedTuple, TypeVar, cast

from callsheet import _context
from callsheet._functions import is_importable, name_of

F = TypeVar("F", bound=Callable[..., Any])

#: The options that `dask.annotate` can set.
ANNOTATIONS = ("workers", "allow_other_workers", "resources", "retries", "priority")
#: A function that takes any keyword may well be meant by these.
_COMMON_ARGUMENTS = ("batch_size", "time_limit")
#: The options that Dask does not have, and so gives to the function.
_OWN_OPTIONS = {"actor_name", "backup_folder", "checkpoint_interval", "durability", "num_returns", "time_limit"}
_OWN_OPTIONS |= {"executor_env", "executor_threads", "fresh_executor"}
_SIGNATURES_MAX = 1024


class _Parameters(NamedTuple):
    #: Those that a keyword can set, with the position of each that can also be given without one.
    positions: dict[str, int]
    takes_any: bool


_signatures: dict[object, _Parameters] = {}


def takes_options(method: F) -> F:
    """For a method `(self, function, /, *args, **keywords)`, whose keyword-only parameters are options.

    It refuses an option that the function might be meant by, and adds those of the `dask.annotate` in force.
    """
    names = frozenset(method.__kwdefaults__ or ())

    @functools.wraps(method)
    def call(self: Any, function: Any, /, *args: Any, **keywords: Any) -> Any:
        if keywords and _context.is_distributed:
            function = _with_own_arguments(function, keywords)
        elif keywords and not names.isdisjoint(keywords):
            _refuse_ambiguous(method.__name__, function, len(args), names.intersection(keywords))
        dask: Any = sys.modules.get("dask")
        # Another thread may be importing it.
        if dask is not None and hasattr(dask, "get_annotations") and (annotations := dask.get_annotations()):
            _add_annotations(keywords, annotations)
        return method(self, function, *args, **keywords)

    return cast(F, call)


def _with_own_arguments(function: Any, keywords: dict[str, Any]) -> Any:
    """A program that was written for Dask means what Dask takes it to."""
    if _OWN_OPTIONS.isdisjoint(keywords):
        return function
    positions, takes_any = _parameters(function)
    own = {
        name: keywords.pop(name) for name in sorted(_OWN_OPTIONS & keywords.keys()) if takes_any or name in positions
    }
    return functools.partial(function, **own) if own else function


def _refuse_ambiguous(method: str, function: Any, given: int, options: Collection[str]) -> None:
    while isinstance(function, functools.partial):
        options = [option for option in options if option not in function.keywords]
        function, given = function.func, given + len(function.args)
    positions, takes_any = _parameters(function)
    for option in options:
        if positions.get(option, -1) >= given:
            raise TypeError(
                f"{option}= is both an option of {method} and a parameter of {name_of(function)!r}; give the function "
                f"its own with functools.partial(function, {option}=...), and then {option}= is only the option"
            )
        if takes_any and option in _COMMON_ARGUMENTS and option not in positions:
            warnings.warn(
                f"{option}= is an option of {method}, and does not reach the **keywords of {name_of(function)!r}; "
                f"if it should, pass functools.partial(function, {option}=...)",
                stacklevel=3,
            )


def has_parameter(function: Any, name: str) -> bool:
    return name in _parameters(function).positions


def _parameters(function: Any) -> _Parameters:
    # A function itself would be no key, as it keeps its closure alive. One with attributes may wrap another.
    is_plain = type(function) is FunctionType and not function.__dict__
    key = function.__code__ if is_plain else function if is_importable(function) else None
    known = _signatures.get(key)
    if known is not None:
        return known
    try:
        declared = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        # Some built-ins have no signature.
        declared = []
    positions = {each.name: at for at, each in enumerate(declared) if each.kind is each.POSITIONAL_OR_KEYWORD}
    positions |= {each.name: sys.maxsize for each in declared if each.kind is each.KEYWORD_ONLY}
    parameters = _Parameters(positions, any(each.kind is each.VAR_KEYWORD for each in declared))
    if key is not None:
        if len(_signatures) >= _SIGNATURES_MAX:
            _signatures.clear()
        _signatures[key] = parameters
    return parameters


def _add_annotations(keywords: dict[str, Any], annotations: Mapping[str, Any]) -> None:
    is_actor = keywords.get("actor") or keywords.get("actors")
    for name in ANNOTATIONS:
        if name not in annotations or keywords.get(name) is not None or (is_actor and name == "retries"):
            continue
        if callable(annotations[name]):
            warnings.warn(f"the annotation {name!r} is a function of keys, so only graphs follow it", stacklevel=3)
        else:
            keywords[name] = annotations[name]
