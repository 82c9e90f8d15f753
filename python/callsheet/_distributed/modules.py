"""Makes the modules of `distributed` as they are imported.

Its names move between modules from release to release, so every module has them all. A name that callsheet lacks is a
class that raises when it is used.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import callsheet
from callsheet._left_out import ALIASES, PACKAGE, LeftOut, explanation

_ROOT = "distributed"
#: The modules that can be reached as attributes. Any module inside one of the first line's can be imported too.
_MODULES = {
    _ROOT: """
        active_memory_manager actor batched cfexecutor cli client cluster_dump collections comm compatibility config
        core dashboard deploy diagnostics event exceptions http lock metrics multi_lock nanny node objects preloading
        process profile protocol publish queues scheduler security semaphore shuffle sizeof spans spill stealing system
        threadpoolexecutor utils utils_comm utils_test variable versions widgets worker worker_client worker_memory
        worker_state_machine""".split(),
    "distributed.comm": "addressing core inproc registry tcp utils".split(),
    "distributed.deploy": "adaptive cluster local spec ssh utils".split(),
    "distributed.diagnostics": "plugin progressbar task_stream".split(),
    "distributed.protocol": "core pickle serialize utils".split(),
}
_OWN = frozenset(vars(callsheet)["__all__"])
#: What `from distributed import *` gives.
_EXPORTS = [*sorted(_OWN - {"__version__"}), *PACKAGE, *ALIASES, "dask"]
#: Libraries read these settings, which the real package gives Dask.
_DEFAULTS = {
    "comm": {"timeouts": {"connect": "30s", "tcp": "30s"}, "compression": False},
    "scheduler": {"allowed-failures": 3},
    "worker": {"daemon": False},
}
_ADVICE = 'see "What is left out" in the manual\'s page "Coming from Dask"'
_ABSENT = object()


class Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        # `dask.distributed` itself is Dask's own module, which passes on the names of this one.
        first, *inner = (name.removeprefix("dask.") if name.startswith(f"dask.{_ROOT}.") else name).split(".")
        if first != _ROOT or (inner and inner[0] not in _MODULES[_ROOT]):
            return None
        return ModuleSpec(name, self, origin="callsheet", is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Module(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == _ROOT:
            import dask

            dask.config.update_defaults({_ROOT: _DEFAULTS})
            vars(module).update(__all__=_EXPORTS, __version__=dask.__version__, config=dask.config.config, dask=dask)

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        """Its version is that of Dask, with which the real package is released."""
        import importlib.metadata

        class Distribution(importlib.metadata.Distribution):
            def read_text(self, filename: str) -> str | None:
                version = importlib.metadata.version("dask")
                return f"Name: {_ROOT}\nVersion: {version}\n" if filename == "METADATA" else None

            def locate_file(self, path: Any) -> Any:
                raise FileNotFoundError(f"{_ROOT} is callsheet, and has no file {path}")

        if getattr(context, "name", None) == _ROOT:
            yield Distribution()


class _Module(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        value = _find(name) if self.__name__ != _ROOT or name in _EXPORTS else _ABSENT
        if value is _ABSENT and name in _MODULES.get(self.__name__, ()):
            value = importlib.import_module(f"{self.__name__}.{name}")
        elif value is _ABSENT and (self.__name__ != _ROOT or name in PACKAGE):
            value = _missing(_ROOT if name in PACKAGE else self.__name__, name)
        elif value is _ABSENT:
            raise AttributeError(f"module {_ROOT!r} has no attribute {name!r}")
        return vars(self).setdefault(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (self.__name__,)

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing `worker_client` or `config` as a module must not hide what has that name.
        if not (isinstance(value, _Module) and (name in vars(self) or _find(name) is not _ABSENT)):
            super().__setattr__(name, value)


def _find(name: str) -> Any:
    from callsheet._distributed import names

    if name in names.__all__:
        return getattr(names, name)
    return getattr(callsheet, name) if name in _OWN else _ABSENT


class _Missing(type):
    """Such a class can be subclassed, caught, and named in annotations and in `isinstance`."""

    _message: str

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        raise LeftOut(cls._message)

    def __getattr__(cls, name: str) -> Any:
        raise LeftOut(cls._message)

    def __instancecheck__(cls, value: object) -> bool:
        # What stands for Dask's worker and scheduler cannot be made by their users.
        kind = type(value)
        return cls.__module__ == _ROOT and kind.__module__.startswith("callsheet.") and kind.__name__ == cls.__name__


def _missing(module: str, name: str) -> type:
    if name not in vars(sys.modules[module]):
        fields = {"__module__": module, "_message": explanation(f"{module}.{name}", PACKAGE.get(name, _ADVICE))}
        bases = (Exception,) if name.endswith(("Error", "Exception")) else ()
        vars(sys.modules[module])[name] = _Missing(name, bases, fields)
    found: type = vars(sys.modules[module])[name]
    return found
