"""A scheduler and workers on this machine."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import json
import os
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from callsheet import _context, _native
from callsheet._asynchronous import immediate
from callsheet._clusters.base import Cluster, address_in
from callsheet._left_out import CLUSTER, refuses, without_plumbing
from callsheet._units import Duration, seconds

_LOOPBACK = (None, "localhost", "127.0.0.1")
_LOG_LEVELS = ((40, "error"), (30, "warn"), (20, "info"), (0, "debug"))
_OWN_DASK_SETTINGS = ("scheduler", "internal_inherit_config", "internal-inherit-config")


@dataclasses.dataclass(frozen=True, kw_only=True)
class WorkerProcess:
    """A worker of a `LocalCluster`. One that is started again keeps its name."""

    name: str
    pid: int


class _Settings(NamedTuple):
    interpreter: str
    workers: int | None
    threads: int | None
    dashboard_address: str
    restart_workers: bool
    restart_scheduler: bool
    state_dir: str | None
    scheduler_flags: list[str]
    worker_flags: list[str]
    environment: dict[str, str]


@refuses("LocalCluster", CLUSTER)
class LocalCluster(Cluster):
    """Starts a scheduler and workers, which end when it is closed or when this process ends, however it does.

    By default the workers share all cores. Every task runs in a process of its own worker's, whatever `processes`
    is, so a worker with four threads runs four Python tasks at once. `memory_limit` is for each worker: bytes, a text
    such as `"4GB"`, a fraction of the machine's memory, or `None` for no limit. Near it, results spill to
    `local_directory`, up to `spill_limit` for each worker. `env` adds to their environment.

    A worker or scheduler that dies is started again, unless `restart_workers` or `restart_scheduler` is false. The
    scheduler's journal is in a temporary folder, or in `state_dir`, from which a later cluster can go on.
    `worker_timeout` and `client_timeout` are how long each may be silent.
    """

    def __init__(
        self,
        name: str | None = None,
        n_workers: int | None = None,
        threads_per_worker: int | None = None,
        processes: bool | None = None,
        *,
        host: str | None = None,
        ip: str | None = None,
        scheduler_port: int = 0,
        silence_logs: int | bool | None = None,
        dashboard_address: str | int | None = ":8787",
        memory_limit: str | float | None = "auto",
        local_directory: str | os.PathLike[str] | None = None,
        spill_limit: str | float | None = None,
        resources: Mapping[str, float] | None = None,
        env: Mapping[str, str] | None = None,
        restart_workers: bool = True,
        restart_scheduler: bool = True,
        state_dir: str | os.PathLike[str] | None = None,
        worker_timeout: Duration | None = None,
        client_timeout: Duration | None = None,
        asynchronous: bool = False,
        loop: Any = None,
        **unknown: Any,
    ) -> None:
        if unknown := without_plumbing(unknown):
            known = [name for name in inspect.signature(LocalCluster).parameters if name != "unknown"]
            raise TypeError(
                f"callsheet's LocalCluster does not have the option {', '.join(map(repr, unknown))}; "
                f"it has {', '.join(known)}"
            )
        if host not in _LOOPBACK or ip not in _LOOPBACK:
            raise ValueError(
                f"a LocalCluster listens only on loopback, not on {host or ip!r}; "
                "for other machines, run `callsheet scheduler --host` or use SSHCluster"
            )
        if processes is False:
            import warnings

            message = "processes=False is not available: tasks run in other processes, and share no objects with this"
            warnings.warn(message, stacklevel=2)
        self._choose_loop(asynchronous, loop)
        self.name = name or "LocalCluster"
        timeouts = {"worker": seconds(worker_timeout), "client": seconds(client_timeout)}
        settings = _Settings(
            interpreter=sys.executable,
            workers=n_workers,
            threads=threads_per_worker,
            dashboard_address="auto" if dashboard_address == ":8787" else str(dashboard_address or ":0"),
            restart_workers=bool(restart_workers),
            restart_scheduler=bool(restart_scheduler),
            state_dir=None if state_dir is None else os.path.abspath(state_dir),
            scheduler_flags=[f"--port={scheduler_port}"]
            + [f"--{role}-timeout={limit}" for role, limit in timeouts.items() if limit is not None],
            worker_flags=_memory_flags(memory_limit)
            + _spill_flags(local_directory, spill_limit)
            + [f"--resources={resource}={amount}" for resource, amount in (resources or {}).items()],
            environment=_environment(silence_logs, env or {}),
        )
        try:
            self._daemons = _native.Cluster(settings)
        except ConnectionError as error:
            raise RuntimeError(str(error).partition("; a Rust program")[0]) from None
        self._own(self._daemons.close)
        self.scheduler_file = self._daemons.scheduler_file()
        self.scheduler_address = address_in(self.scheduler_file)

    @property
    def workers(self) -> dict[str, WorkerProcess]:
        """The workers that are running, by name."""
        return {name: WorkerProcess(name=name, pid=pid) for name, pid in self._daemons.workers()}

    @immediate
    def scale(self, n: int) -> None:
        """Starts or retires workers until there are `n`, and stops adapting. It does not wait for new ones to join.

        A worker that retires first hands its results and actors to the others.
        """
        self._daemons.scale(n)

    @immediate
    def adapt(self, *, minimum: int = 0, maximum: float | None = None) -> None:
        """From now on, adds workers while tasks wait for threads, and retires those that have idled for three seconds.

        By default there are at most as many as fill the cores.
        """
        self._daemons.adapt(minimum, None if maximum == float("inf") else maximum)

    def __repr__(self) -> str:
        workers = len(self.workers)
        return f"LocalCluster({self.scheduler_address!r}, workers={workers}, threads={workers * self._daemons.threads})"


def _memory_flags(limit: str | float | None) -> list[str]:
    return [] if limit == "auto" else [f"--memory-limit={limit or 0}"]


def _spill_flags(directory: str | os.PathLike[str] | None, limit: str | float | None) -> list[str]:
    flags = [] if directory is None else [f"--local-directory={os.path.abspath(directory)}"]
    return flags if limit is None else [*flags, f"--spill-limit={limit if isinstance(limit, str) else int(limit)}"]


def _environment(silence_logs: int | bool | None, extra: Mapping[str, str]) -> dict[str, str]:
    # Executors must be able to import whatever this process can.
    paths = os.pathsep.join(os.path.abspath(path) for path in sys.path if isinstance(path, str))
    environment = {"PYTHONPATH": paths} | ({"CALLSHEET_AS_DISTRIBUTED": "1"} if _context.is_distributed else {})
    if (config := sys.modules.get("dask.config")) is not None:
        # Each process has its own way to reach the cluster.
        settings = {name: value for name, value in config.config.items() if name not in _OWN_DASK_SETTINGS}
        environment["DASK_INTERNAL_INHERIT_CONFIG"] = config.serialize(_plain(settings))
    if silence_logs is not None:
        threshold = {True: 40, False: 20}.get(silence_logs, silence_logs)  # type: ignore[call-overload]
        environment["CALLSHEET_LOG"] = next(name for level, name in _LOG_LEVELS if threshold >= level)
    return environment | {name: str(value) for name, value in extra.items()}


def _plain(settings: dict[str, Any]) -> dict[str, Any]:
    """Leaves out the settings that are objects, such as pools."""
    plain: dict[str, Any] = {}
    for name, value in settings.items():
        with contextlib.suppress(TypeError, ValueError):
            plain |= json.loads(json.dumps({name: _plain(value) if isinstance(value, dict) else value}))
    return plain
