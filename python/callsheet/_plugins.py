"""Code that sets up every executor, or the scheduler's companion."""

from __future__ import annotations

import os
import sys
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from callsheet._context import Worker

_SKIPPED_WORDS = (".git", ".github", ".pytest_cache", "tests", "docs")


class WorkerPlugin:
    """Subclass it, and give an instance to `Client.register_plugin`. Both methods may be `async def`.

    Each executor gets a copy of its own, which tasks find in `get_worker().plugins` under its `name`.
    """

    #: Whether registering it does nothing while a plugin has its name. Otherwise it replaces that one.
    idempotent = False
    #: Whether executors that have run tasks are replaced before their next, so that none has run without it.
    restart = False

    def setup(self, worker: Worker) -> Awaitable[None] | None:
        """Called in each executor when the plugin is registered, and in each later one before its first task."""
        return None

    def teardown(self, worker: Worker) -> Awaitable[None] | None:
        """Called when the plugin is unregistered or replaced, and when its executor ends without being killed."""
        return None


class NannyPlugin(WorkerPlugin):
    """Workers have no nannies, so this is a `WorkerPlugin`. It may set variables in its argument's `env`."""


class SchedulerPlugin:
    """Runs in the scheduler's companion, which hears of no task or worker. Both methods may be `async def`."""

    #: As for a `WorkerPlugin`.
    idempotent = False

    def start(self, scheduler: Any) -> Awaitable[None] | None:
        """Called when it is registered, with what `run_on_scheduler` passes as `dask_scheduler`."""
        return None

    def close(self) -> Awaitable[None] | None:
        """Called when the scheduler stops."""
        return None


class Environ(NannyPlugin):
    """Sets environment variables in every executor, before its first task."""

    restart = True

    def __init__(self, environ: Mapping[str, Any] | None = None) -> None:
        self.environ = {name: str(value) for name, value in (environ or {}).items()}

    def setup(self, worker: Worker) -> None:
        """Sets them."""
        worker.env.update(self.environ)


class UploadFile(WorkerPlugin):
    """What `Client.upload_file` does, as a plugin."""

    def __init__(self, filepath: str | os.PathLike[str], load: bool = True) -> None:
        from callsheet._uploads import Upload

        self._upload, self._loads = Upload.read(filepath), load
        self.name = f"upload-{self._upload.name}"

    def setup(self, worker: Worker) -> None:
        """Puts it in `worker.local_directory`, from which it can be imported."""
        from callsheet._chores import install

        install(self._upload, self._loads)


class UploadDirectory(WorkerPlugin):
    """Copies a folder to each worker's `local_directory`, where it can be imported as a package.

    With `update_path`, so can the modules in it. It leaves out hidden files, those whose path within the folder has one
    of `skip_words`, and those whose full path a function in `skip` is true of. With `mode="scheduler"` it goes to the
    companion instead, and with `"all"` to both.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        restart_workers: bool = False,
        update_path: bool = False,
        skip_words: Collection[str] = _SKIPPED_WORDS,
        skip: Iterable[Callable[[str], bool]] = (lambda file: file.endswith(".pyc"),),
        mode: str = "workers",
    ) -> None:
        from callsheet._uploads import Upload

        if mode not in ("workers", "scheduler", "all"):
            raise ValueError(f"mode= must be 'workers', 'scheduler' or 'all', not {mode!r}")
        folder, tests = Path(os.path.abspath(os.path.expanduser(path))), list(skip)
        if not folder.is_dir():
            raise NotADirectoryError(f"{folder} is no folder; send a file with upload_file")

        def is_wanted(file: Path) -> bool:
            return set(skip_words).isdisjoint(file.relative_to(folder).parts) and not any(t(str(file)) for t in tests)

        self._upload, self._updates_path = Upload.read(folder, is_wanted), update_path
        self.name, self.restart, self.mode = f"upload-directory-{folder.name}", restart_workers, mode

    def setup(self, worker: Worker) -> None:
        """Writes it."""
        from callsheet._chores import install

        inside = os.path.join(worker.local_directory, self._upload.name)
        if self._updates_path and inside not in sys.path:
            sys.path.insert(0, inside)
        install(self._upload, False)
