"""Packs a file or a package on the client, and installs it in an executor."""

from __future__ import annotations

import fcntl
import functools
import hashlib
import importlib
import importlib.util
import os
import pkgutil
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from callsheet import _native

#: The scheduler keeps every upload, and sends it to each executor.
_BYTES_MAX = 100 << 20
_ARCHIVES = (".zip", ".egg", ".pyz", ".whl")


class Upload(NamedTuple):
    name: str
    #: Contents, by paths that start with `name`.
    files: dict[str, bytes]

    @classmethod
    def read(cls, filename: str | os.PathLike[str], is_wanted: Callable[[Path], bool] = bool) -> Upload:
        path = Path(os.path.abspath(filename))
        members = list(filter(is_wanted, _members(path))) if path.is_dir() else [path]
        if not members:
            raise ValueError(f"{path} has no files to upload")
        if sum(member.stat().st_size for member in members) > _BYTES_MAX:
            raise ValueError(f"{path} is over {_BYTES_MAX >> 20} MiB; scatter data, and install large packages")
        return cls(path.name, {str(member.relative_to(path.parent)): member.read_bytes() for member in members})

    def install(self, load: bool) -> None:
        target = Path(local_directory(), self.name)
        self._write(target)
        is_archive = target.suffix in _ARCHIVES and target.is_file()
        entry = str(target if is_archive else target.parent)
        if entry not in sys.path:
            sys.path.insert(0, entry)
        importlib.invalidate_caches()
        if is_archive:
            # In newer Pythons, pkgutil fails on an importer whose cache has been invalidated.
            sys.path_importer_cache.pop(entry, None)
            modules = [module.name for module in pkgutil.iter_modules([entry])]
        else:
            modules = [self.name.removesuffix(".py")] if target.is_dir() or target.suffix == ".py" else []
        modules = [name for name in modules if name.isidentifier() and name not in ("__main__", "callsheet")]
        # The older modules may not be used again.
        for name in [name for name in list(sys.modules) if name.partition(".")[0] in modules]:
            del sys.modules[name]
        for name in modules if load else ():
            importlib.import_module(name)

    def _write(self, target: Path) -> None:
        """The first of a worker's executors writes it for all."""
        digest = hashlib.sha256()
        for name, content in self.files.items():
            digest.update(os.fsencode(name) + b"\0" + hashlib.sha256(content).digest())
        with open(target.with_name(f".{self.name}.digest"), "a+") as marker:
            fcntl.flock(marker, fcntl.LOCK_EX)
            marker.seek(0)
            if marker.read() == digest.hexdigest():
                return
            marker.truncate(0)
            if target.is_dir():
                shutil.rmtree(target)
            target.unlink(missing_ok=True)
            # Bytecode is checked by size and whole seconds, which a quick edit leaves the same.
            Path(importlib.util.cache_from_source(str(target))).unlink(missing_ok=True)
            for name, content in self.files.items():
                path = target.parent / name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
            marker.write(digest.hexdigest())


def _members(directory: Path) -> list[Path]:
    members = []
    for parent, folders, files in os.walk(directory):
        folders[:] = sorted(name for name in folders if name != "__pycache__" and not name.startswith("."))
        members += [Path(parent, name) for name in sorted(files) if not name.startswith(".")]
    return [member for member in members if member.is_file()]


@functools.cache
def local_directory() -> str:
    """The folder that the executors of this worker share. Making it removes those of workers that have ended."""
    root = Path(tempfile.gettempdir(), f"callsheet-workers-{os.getuid()}")
    root.mkdir(mode=0o700, exist_ok=True)
    found = root.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise PermissionError(f"{root} must be a folder that only this user can open; remove it, or set TMPDIR")
    for other in root.iterdir():
        if _native.has_ended(other.name):
            shutil.rmtree(other, ignore_errors=True)
    own = root / _native.process_label(os.getppid())
    own.mkdir(exist_ok=True)
    return str(own)
