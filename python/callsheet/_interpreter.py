"""Which Python this is, and which versions it has of the packages that matter to pickles."""

import os
import sys

_NAME = {"cpython": "CPython", "pypy": "PyPy"}.get(sys.implementation.name, sys.implementation.name)

#: Pickled code runs only on an interpreter with the same label.
VERSION = f"{_NAME} {sys.version_info.major}.{sys.version_info.minor}"

PACKAGES = ("dask", "numpy", "pandas", "pyarrow")


def packages() -> list[tuple[str, str]]:
    """It reads folders' names, since importing `importlib.metadata` would add a third to the start of a cluster."""
    found: dict[str, str] = {}
    for folder in filter(os.path.isdir, sys.path):
        for entry in os.listdir(folder) if os.access(folder, os.R_OK) else ():
            name, _, version = entry.removesuffix(".dist-info").partition("-")
            if name in PACKAGES and entry.endswith(".dist-info"):
                found.setdefault(name, version)
    return sorted(found.items())
