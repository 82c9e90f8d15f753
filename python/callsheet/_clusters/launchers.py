"""Clusters on SSH hosts and in Slurm jobs, with the interfaces of Dask's `SSHCluster` and `SLURMCluster`.

Each runs `callsheet up` as a child, which stops the cluster when this process closes it or ends, however it does.
"""

from __future__ import annotations

import json
import math
import os
import shlex
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from callsheet._asynchronous import immediate
from callsheet._clusters.base import Cluster, address_in
from callsheet._units import Duration, seconds

_COMMAND = (sys.executable, "-m", "callsheet")
_JOBS_MAX = 10_000
#: The names that Dask passes to `asyncssh`, and OpenSSH's for the same.
_SSH_NAMES = {"username": "User", "port": "Port", "client_keys": "IdentityFile", "known_hosts": "UserKnownHostsFile"}


class _Launched(Cluster):
    def _up(self, arguments: list[str], asynchronous: bool) -> None:
        self._choose_loop(asynchronous)
        self.scheduler_file = os.path.join(tempfile.gettempdir(), f"callsheet-{uuid.uuid4().hex}.json")
        place, *rest = arguments
        command = [*_COMMAND, "up", place, "--attached", "--json", f"--scheduler-file={self.scheduler_file}", *rest]
        with tempfile.TemporaryFile() as log:
            # Its own process group keeps Ctrl-C in a notebook from ending it.
            launcher = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, process_group=0
            )
            # A byte, since forked children may be keeping the pipe open.
            self._own(lambda: launcher.communicate(b"\n"))
            assert launcher.stdout
            announcement = launcher.stdout.readline()
            if not announcement:
                self._stop()
                log.seek(0)
                raise _failure(launcher.returncode, log.read().decode(errors="replace"))
        #: The folder of the logs, on the scheduler's host.
        self.log_directory: str = json.loads(announcement)["logs"]
        self.scheduler_address = address_in(self.scheduler_file)

    @property
    def workers(self) -> dict[str, dict[str, Any]]:
        """The workers that have joined, by name, as `callsheet status --json` describes them."""
        return {worker["name"]: worker for worker in self._status()["workers"]}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.scheduler_address!r}, {self.status})"


class SSHCluster(_Launched):
    """Starts a scheduler on the first host and workers on the others, and returns when they have joined.

    `connect_options` has `username`, `port`, `client_keys`, `known_hosts`, `config`, or any of OpenSSH's own names such
    as `ProxyJump`. `worker_options` and `scheduler_options` are flags of `callsheet worker` and `callsheet scheduler`,
    such as `{"n_workers": 2, "memory_limit": "8GB"}`. `remote_python` defaults to this interpreter's path.
    """

    def __init__(
        self,
        hosts: Sequence[str],
        connect_options: Mapping[str, Any] | None = None,
        worker_options: Mapping[str, Any] | None = None,
        scheduler_options: Mapping[str, Any] | None = None,
        *,
        remote_python: str | None = None,
        asynchronous: bool = False,
    ) -> None:
        if isinstance(hosts, str) or len(hosts) < 2:
            raise ValueError("hosts must list the scheduler's host and then the workers'; a host may come twice")
        workers = dict(worker_options or {})
        counts = {"nworkers": workers.pop("n_workers", None), "nthreads": workers.pop("nthreads", None)}
        arguments = [
            *_flags({"scheduler": hosts[0], "remote_python": remote_python, **counts}),
            *_ssh_flags(connect_options or {}),
            *_scheduler_flags(scheduler_options or {}),
            *_flags({"worker_option": _flags(workers)}),
        ]
        self._up(["ssh", *arguments, "--", *hosts[1:]], asynchronous)


class SLURMCluster(_Launched):
    """Starts a scheduler here, and `processes` workers in each Slurm job. There are no jobs until `scale` or `adapt`.

    `cores`, `memory`, `gpus` and `walltime` are for each job. A job hands its results and actors to a successor before
    its wall time ends, and has `drain_timeout` for that. `job_extra_directives` are options of `sbatch`,
    `job_script_prologue` has shell commands, and `worker_extra_args` has flags of `callsheet worker`.
    """

    def __init__(
        self,
        n_workers: int = 0,
        *,
        cores: int = 1,
        memory: str | int | None = None,
        gpus: int | None = None,
        walltime: str | None = None,
        queue: str | None = None,
        account: str | None = None,
        interface: str | None = None,
        local_directory: str | os.PathLike[str] | None = None,
        job_extra_directives: Iterable[str] = (),
        job_script_prologue: Iterable[str] = (),
        worker_extra_args: Iterable[str] = (),
        scheduler_options: Mapping[str, Any] | None = None,
        drain_timeout: Duration | None = None,
        idle_timeout: Duration | None = None,
        processes: int | None = None,
        asynchronous: bool = False,
    ) -> None:
        self._cores, self._processes = cores, processes or 1
        options = {
            "jobs": self._jobs_for(n_workers),
            "cores": cores,
            "processes": processes,
            "memory": memory,
            "gpus": gpus,
            "walltime": walltime,
            "queue": queue,
            "account": account,
            "interface": interface,
            "drain_timeout": seconds(drain_timeout),
            "idle_timeout": seconds(idle_timeout),
            "sbatch_option": [word for line in _lines(job_extra_directives) for word in shlex.split(line)],
            "prologue": _lines(job_script_prologue),
            "worker_option": [*_flags({"local_directory": local_directory}), *_lines(worker_extra_args)],
        }
        self._arguments = ["slurm", *_flags(options), *_scheduler_flags(scheduler_options or {})]
        self._up(self._arguments, asynchronous)

    def job_script(self) -> str:
        """What a job runs, but for the name of the cluster's folder."""
        return _run("up", *self._arguments, "--dry-run")

    @immediate
    def scale(self, n: int | None = None, jobs: int | None = None, cores: int | None = None) -> None:
        """Keeps this many `jobs`, or enough for `n` workers or these `cores`. It does not wait for them to start."""
        wanted = (n and self._jobs_for(n), jobs, cores and math.ceil(cores / self._cores))
        counts = [count for count in wanted if count is not None]
        if not counts:
            raise TypeError("scale needs a number of workers, jobs or cores")
        self._keep(max(counts), max(counts))

    @immediate
    def adapt(
        self,
        *,
        minimum: int = 0,
        maximum: float = math.inf,
        minimum_jobs: int | None = None,
        maximum_jobs: int | None = None,
    ) -> None:
        """From now on, submits jobs while tasks wait for threads, and ends those that idle for `idle_timeout`.

        `minimum` and `maximum` count workers.
        """
        most = self._jobs_for(min(maximum, _JOBS_MAX * self._processes)) if maximum_jobs is None else maximum_jobs
        self._keep(self._jobs_for(minimum) if minimum_jobs is None else minimum_jobs, most)

    def _jobs_for(self, workers: float) -> int:
        return math.ceil(workers / self._processes)

    def _keep(self, minimum: int, maximum: float) -> None:
        self._check_open()
        _run("scale", f"--scheduler-file={self.scheduler_file}", f"--max-jobs={maximum}", "--", str(minimum))


def _lines(lines: Iterable[str]) -> list[str]:
    return [lines] if isinstance(lines, str) else list(lines)


def _flags(options: Mapping[str, Any]) -> list[str]:
    flags = []
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        if isinstance(value, Mapping):
            value = [f"{key}={amount}" for key, amount in value.items()]
        if value is True:
            flags.append(flag)
        elif value is not None and value is not False:
            flags += [f"{flag}={item}" for item in (value if isinstance(value, list | tuple) else [value])]
    return flags


def _scheduler_flags(options: Mapping[str, Any]) -> list[str]:
    rest = dict(options)
    host, interface = rest.pop("host", None), rest.pop("interface", None)
    return _flags({"host": host, "interface": interface, "scheduler_option": _flags(rest)})


def _ssh_flags(options: Mapping[str, Any]) -> list[str]:
    flags = []
    for name, value in options.items():
        values = value if isinstance(value, list | tuple) else [value]
        if name == "config" and len(values) == 1:
            flags.append(f"--ssh-config={values[0]}")
        elif name == "known_hosts" and value is None:
            flags += ["--ssh-option=StrictHostKeyChecking=no", "--ssh-option=UserKnownHostsFile=/dev/null"]
        elif name in _SSH_NAMES:
            flags += [f'--ssh-option={_SSH_NAMES[name]}="{item}"' for item in values]
        elif name[:1].isupper():
            flags += [f"--ssh-option={name}={item}" for item in values]
        else:
            raise ValueError(
                f"connect_options cannot have {name}={value!r}; it takes {', '.join(_SSH_NAMES)}, one config, "
                "and OpenSSH's own names such as ProxyJump"
            )
    return flags


def _run(*arguments: str) -> str:
    done = subprocess.run([*_COMMAND, *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise _failure(done.returncode, done.stderr)
    return done.stdout


def _failure(status: int, log: str) -> Exception:
    """Status 2 means that an option was not acceptable."""
    message = log.removeprefix("error: ").partition("\n\nFor more information")[0].strip()
    return ValueError(message) if status == 2 else RuntimeError(message or f"the launcher ended with status {status}")
