"""Paths that may be URLs."""

from __future__ import annotations

import os

from callsheet import _native


def absolute(path: str | os.PathLike[str]) -> str:
    """The path for another process. A URL stays as it is, and is refused if it may hold a secret."""
    return os.fspath(path) if _native.check_url(path) else os.path.abspath(path)
