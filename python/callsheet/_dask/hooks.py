"""Wraps functions of Dask and xarray, where those have no hook for what a scheduler needs."""

from __future__ import annotations

import functools
import sys
import warnings
from collections.abc import Callable
from typing import Any

from callsheet._on_import import on_import


def wrap(module: str, path: str, wrapper: Callable[..., Any], otherwise: str) -> None:
    """Once the module is imported, a call goes to `wrapper`, with the original first. `otherwise` says what is lost."""
    on_import(module, functools.partial(_wrap, module, path, wrapper, otherwise))


def _wrap(module: str, path: str, wrapper: Callable[..., Any], otherwise: str) -> None:
    owner_name, _, name = path.rpartition(".")
    owner = getattr(sys.modules[module], owner_name, None) if owner_name else sys.modules[module]
    original = getattr(owner, name, None)
    if original is None:
        warnings.warn(f"{module} has no {path} in this release, so {otherwise}", stacklevel=2)
        return

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, wrapped)
