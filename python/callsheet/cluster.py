"""A scheduler and workers on this machine."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from callsheet import _native
from callsheet._asynchronous import AsynchronousMixin, awaitable, immediate
from callsheet._left_out import CLUSTER, refuses

if TYPE_CHECKING:
    from callsheet.client import Client

_START_SECONDS_MAX = 60
_LOOPBACK = (None, "localhost", "127.0.0.1")
_LOG_LEVELS = ((40, "error"), (30, "warn"), (20, "info"), (0, "debug"))


@refuses("LocalCluster", CLUSTER)
class LocalCluster(AsynchronousMixin):
    """Starts a scheduler and workers, which end when it is closed or when this process ends, however it does.

    By default the workers share all cores. Every task runs in a process of its own worker's, whatever `processes`
    is, so a worker with four threads runs four Python tasks at once. `memory_limit` is for each worker: bytes, a text
    such as `"4GB"`, a fraction of the machine's memory, or `None` for no limit. Near it, results spill to
    `local_directory`, up to `spill_limit` for each worker. `env` adds to their environment.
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
        asynchronous: bool = False,
        **unknown: Any,
    ) -> None:
        if unknown:
            raise TypeError(f"callsheet's LocalCluster does not have the option {', '.join(map(repr, unknown))}")
        if host not in _LOOPBACK or ip not in _LOOPBACK:
            raise ValueError(f"a LocalCluster listens only on loopback, not on {host or ip!r}")
        if processes is False:
            import warnings

            message = "processes=False is not available: tasks run in other processes, and share no objects with this"
            warnings.warn(message, stacklevel=2)
        n_workers, self._threads = _shape(n_workers, threads_per_worker)
        self._is_asynchronous = asynchronous
        self.name = name or "LocalCluster"
        self._flags = [f"--nthreads={self._threads}", *_memory_flags(memory_limit, n_workers, self._threads)]
        self._flags += _spill_flags(local_directory, spill_limit)
        self._flags += [f"--resources={resource}={amount}" for resource, amount in (resources or {}).items()]
        self._environment = _environment(silence_logs, env or {})
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        #: The workers' processes, by name.
        self.workers: dict[str, subprocess.Popen[bytes]] = {}
        descriptor, self.scheduler_file = tempfile.mkstemp(prefix="callsheet-", suffix=".json")
        os.close(descriptor)
        self._processes: list[subprocess.Popen[bytes]] = []
        self._connections: list[_native.Connection] = []
        self._stop = weakref.finalize(self, _stop, os.getpid(), self._connections, self._processes, self.scheduler_file)
        # At exit the clients must deliver their last calls first, and the processes then end by themselves.
        self._stop.atexit = False
        try:
            self._start_scheduler(scheduler_port, dashboard_address)
            self.scale(n_workers)
            self._await_workers(n_workers)
        except BaseException:
            self.close()
            raise

    def _launch(self, *arguments: str) -> subprocess.Popen[bytes]:
        variable, command = _native.launch_variable([*arguments, "--scheduler-file", self.scheduler_file])
        # Its standard input closes when this process ends. In its own group it does not get our Ctrl-C.
        process = subprocess.Popen(
            [sys.executable, "-m", "callsheet"],
            stdin=subprocess.PIPE,
            env={**self._environment, variable: command},
            process_group=0,
        )
        self._processes.append(process)
        return process

    def _start_scheduler(self, port: int, dashboard: str | int | None) -> None:
        # Without the flag it takes port 8787 if that is free, and otherwise any.
        flags = [] if dashboard == ":8787" else [f"--dashboard-address={dashboard or ':0'}"]
        scheduler, began = self._launch("scheduler", f"--port={port}", *flags), time.monotonic()
        while not os.path.getsize(self.scheduler_file):
            _check_starting("scheduler", scheduler, began)
            time.sleep(0.0005)
        with open(self.scheduler_file) as file:
            self.scheduler_address = f"tcp://{json.load(file)['addresses'][0]}"
        self._connections.append(_native.Connection.to_file(self.scheduler_file))

    def _await_workers(self, count: int) -> None:
        began = time.monotonic()
        while True:
            with contextlib.suppress(TimeoutError):
                return self._connection().wait_for_workers(count, 0.05)
            for worker in self.workers.values():
                _check_starting("worker", worker, began)

    @property
    def status(self) -> str:
        return "running" if self._stop.alive else "closed"

    @property
    def dashboard_link(self) -> str:
        link: str = json.loads(self._connection().status())["dashboard"]
        return link

    def _connection(self) -> _native.Connection:
        if not self._stop.alive:
            raise RuntimeError("this cluster has been closed")
        return self._connections[0]

    @immediate
    def scale(self, n: int) -> None:
        """Starts or stops workers until there are `n`, without waiting for new ones to join.

        The results of a stopped worker are computed again if they are needed. Its actors and scattered data are lost.
        """
        if not isinstance(n, int) or n < 0:
            raise ValueError(f"the number of workers must be a whole number that is not negative, not {n!r}")
        with self._lock:
            self._connection()
            for name in [name for name, worker in self.workers.items() if worker.poll() is not None]:
                self._retire(name)
            while len(self.workers) < n:
                name = f"worker-{next(self._numbers)}"
                self.workers[name] = self._launch("worker", f"--name={name}", *self._flags)
            while len(self.workers) > n:
                self._retire(next(reversed(self.workers)))

    def _retire(self, name: str) -> None:
        worker = self.workers.pop(name)
        self._processes.remove(worker)
        _end(worker)

    @awaitable
    def wait_for_workers(self, n_workers: int, timeout: float | None = None) -> None:
        self._connection().wait_for_workers(n_workers, timeout)

    def get_client(self) -> Client:
        from callsheet.client import Client

        return Client(self, asynchronous=self._is_asynchronous)

    @immediate
    def close(self) -> None:
        """Ends the processes."""
        with self._lock:
            self._stop()
            self.workers.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        workers = len(self.workers)
        return f"LocalCluster({self.scheduler_address!r}, workers={workers}, threads={workers * self._threads})"

    def _repr_html_(self) -> str:
        from callsheet import _html

        status = None
        with contextlib.suppress(ConnectionError, RuntimeError):
            status = json.loads(self._connection().status())
        return _html.cluster(self.name, self.scheduler_address, status)


def _shape(workers: int | None, threads: int | None) -> tuple[int, int]:
    for name, value, least in (("n_workers", workers, 0), ("threads_per_worker", threads, 1)):
        if value is not None and (not isinstance(value, int) or value < least):
            raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    cores = len(os.sched_getaffinity(0))
    if workers is None:
        # Executors of one worker share its results without a copy, so few workers are better than many.
        workers = min(cores, 2) if threads is None else max(1, cores // threads)
    return workers, threads or max(1, -(-cores // max(workers, 1)))


def _memory_flags(limit: str | float | None, workers: int, threads: int) -> list[str]:
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if limit == "auto":
        # A worker's own default is its threads' share, which is too much when there are more threads than cores.
        return [f"--memory-limit={machine // workers}"] if workers * threads > len(os.sched_getaffinity(0)) else []
    if isinstance(limit, float):
        limit = int(limit * machine if limit <= 1 else limit)
    return [f"--memory-limit={limit or 0}"]


def _spill_flags(directory: str | os.PathLike[str] | None, limit: str | float | None) -> list[str]:
    flags = [] if directory is None else [f"--local-directory={os.path.abspath(directory)}"]
    return flags if limit is None else [*flags, f"--spill-limit={limit if isinstance(limit, str) else int(limit)}"]


def _environment(silence_logs: int | bool | None, extra: Mapping[str, str]) -> dict[str, str]:
    # Executors must be able to import whatever this process can.
    paths = os.pathsep.join(os.path.abspath(path) for path in sys.path if isinstance(path, str))
    environment = {**os.environ, "PYTHONPATH": paths}
    if silence_logs is not None:
        threshold = {True: 40, False: 20}.get(silence_logs, silence_logs)  # type: ignore[call-overload]
        environment["CALLSHEET_LOG"] = next(name for level, name in _LOG_LEVELS if threshold >= level)
    return environment | {name: str(value) for name, value in extra.items()}


def _check_starting(role: str, process: subprocess.Popen[bytes], began: float) -> None:
    if process.poll() is not None:
        raise RuntimeError(f"the local cluster's {role} ended with status {process.returncode}; its output says why")
    if time.monotonic() - began > _START_SECONDS_MAX:
        raise TimeoutError(f"the local cluster's {role} did not start in {_START_SECONDS_MAX} s")


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.communicate()


def _stop(
    owner: int, connections: list[_native.Connection], processes: list[subprocess.Popen[bytes]], file: str
) -> None:
    if os.getpid() != owner:
        return
    for connection in connections:
        with contextlib.suppress(ConnectionError):
            connection.close()
    # Stopped first, so that it does not report each worker's end; killed last, so that no worker reports its end.
    for scheduler in processes[:1]:
        scheduler.send_signal(signal.SIGSTOP)
    for process in reversed(processes):
        _end(process)
    with contextlib.suppress(FileNotFoundError):
        os.remove(file)
