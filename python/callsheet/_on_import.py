"""Runs a function once a module has been imported, without importing it.

Dask and joblib are optional and slow to import, but a client must register with them whichever comes first.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_lock = threading.Lock()
_waiting: dict[str, list[Callable[[], None]]] = {}


def on_import(name: str, action: Callable[[], None]) -> None:
    """Calls `action` now if the module is loaded, or else as its import ends."""
    with _lock:
        if name not in sys.modules:
            actions = _waiting.setdefault(name, [])
            if action not in actions:
                actions.append(action)
            if _Finder not in sys.meta_path:
                sys.meta_path.insert(0, _Finder)
            return
    action()


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None, /) -> ModuleSpec | None:
        if name not in _waiting:
            return None
        for finder in sys.meta_path:
            if finder is _Finder or not hasattr(finder, "find_spec"):
                continue
            spec = finder.find_spec(name, path, target)
            if spec is not None:
                if spec.loader is not None:
                    spec.loader = _Loader(spec.loader, spec)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, inner: Any, spec: ModuleSpec) -> None:
        self._inner = inner
        self._spec = spec

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def exec_module(self, module: ModuleType) -> None:
        # The module should see its real loader, which it may ask for its data files.
        module.__loader__ = self._spec.loader = self._inner
        self._inner.exec_module(module)
        with _lock:
            actions = _waiting.pop(self._spec.name, [])
        for action in actions:
            action()
