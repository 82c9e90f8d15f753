"""The names of `distributed` that callsheet does not have, each with what to use instead."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

C = TypeVar("C", bound=type)


def _by_name(groups: dict[str, str]) -> dict[str, str]:
    return {name: advice for names, advice in groups.items() for name in names.split()}


CLIENT = _by_name(
    {
        "amm": "use `scatter(replicas=N)`, `replicate` or `rebalance`",
        "restart_workers": "use `restart`",
        "dump_cluster_state story": "use the dashboard, the JSON API or `callsheet explain`",
        "benchmark_hardware": "use `callsheet bench`",
        "normalize_collection": "build on the collection that `persist` returns",
        "write_scheduler_file": "copy `client.scheduler_file`, or start the scheduler with `--scheduler-file`",
        "start": "leave the call out, since a client starts when it is made",
    }
)

CLUSTER = _by_name(
    {
        "new_worker_spec scale_down scale_up start_worker": "use `scale`",
        "observed plan requested scheduler": "use `workers` or `scheduler_info`",
        "get_logs": "use the client's `get_worker_logs`",
        "from_name": "connect with `Client(cluster.scheduler_address)`",
        "called_from_running_loop": "use `asynchronous`",
    }
)

FUTURE = _by_name({"bind_client executor": "use `future.client`; an unpickled future finds its client itself"})

PACKAGE = _by_name(
    {
        "Adaptive": "use `LocalCluster.adapt`",
        "Nanny Scheduler SpecCluster SubprocessCluster Worker": (
            "use `LocalCluster`, or the commands `callsheet scheduler` and `callsheet worker`"
        ),
        "CondaInstall InstallPlugin PipInstall": "install packages before the workers start, or use `upload_file`",
        "Security": "rely on the cluster's secret, which every connection must prove",
        "get_task_metadata": "use `get_task_stream`",
        "connect rpc": "use `Client.run` or an actor",
    }
)

#: What only `callsheet.as_distributed` has.
ALIASES = _by_name(
    {
        "BaseActorFuture": "use `ActorFuture`",
        "CompatibleExecutor": "use `Client.get_executor`",
        "local_client": "use `worker_client`",
        "print warn": "use Python's own, since a task's output reaches its client",
        "Status": "compare `status` with a string",
        "config": "pass options to `Client` and `LocalCluster`",
        "sync": "use `Client.sync`",
    }
)

#: Options of Dask's client and cluster that only tune its own links and pages.
_TUNING = """
    connection_limit dashboard death_timeout deserializers diagnostics_port heartbeat_interval nthreads
    scheduler_sync_interval serializers worker_dashboard_address""".split()
#: Those that can be passed over only when they ask for nothing.
_OPTIONAL = """
    blocked_handlers extensions interface preload protocol scheduler_kwargs security service_kwargs services start
    worker_class worker_services""".split()


def without_plumbing(options: dict[str, Any]) -> dict[str, Any]:
    def is_needless(name: str, value: Any) -> bool:
        if name == "scheduler_kwargs" and value:
            return not without_plumbing(value)
        return name in _TUNING or (name in _OPTIONAL and (not value or value in ("tcp", "tcp://")))

    return {name: value for name, value in options.items() if not is_needless(name, value)}


class LeftOut(NotImplementedError, AttributeError):
    """Also an `AttributeError`, so that a library that probes with `hasattr` takes its other path."""


def explanation(name: str, advice: str) -> str:
    return f"callsheet does not have Dask's {name}; {advice}"


class _Refusal:
    def __init__(self, message: str) -> None:
        self._message = message

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        raise LeftOut(self._message)


def refuses(owner: str, names: dict[str, str]) -> Callable[[C], C]:
    """Gives a class attributes that raise. `__getattr__` would slow down the reading of all its others."""

    def decorate(cls: C) -> C:
        for name, advice in names.items():
            setattr(cls, name, _Refusal(explanation(f"{owner}.{name}", advice)))
        return cls

    return decorate
