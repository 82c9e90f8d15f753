"""The names of `distributed` that callsheet does not have, each with what to use instead."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

C = TypeVar("C", bound=type)


def _by_name(groups: dict[str, str]) -> dict[str, str]:
    return {name: advice for names, advice in groups.items() for name in names.split()}


CLIENT = _by_name(
    {
        "datasets get_dataset list_datasets publish_dataset unpublish_dataset": "keep futures in a named `Variable`",
        "get_metadata set_metadata": "keep the value in a named `Variable`",
        "amm rebalance replicate": "use `scatter(replicas=N)`; workers fetch other results as they need them",
        "restart_workers": "use `restart`",
        "get_events log_event subscribe_topic unsubscribe_topic": "send messages through a `Queue`",
        "forward_logging unforward_logging": "log to standard error, which reaches the client",
        "register_scheduler_plugin run_on_scheduler unregister_scheduler_plugin": (
            "use `scheduler_info` or the JSON API, since the scheduler runs no Python"
        ),
        "get_scheduler_logs get_worker_logs": "read the daemons' standard error, or a worker's page on the dashboard",
        "dump_cluster_state nbytes processing story": "use the dashboard, the JSON API or `callsheet explain`",
        "benchmark_hardware profile": "use `call_stack` or `performance_report`",
        "get_versions": "ask the workers with `run`",
        "normalize_collection": "build on the collection that `persist` returns",
        "retry": "pass `retries=`, or submit again with `pure=False`",
        "write_scheduler_file": "copy `client.scheduler_file`, or start the scheduler with `--scheduler-file`",
        "loop scheduler start sync": "call the client's own methods, with `asynchronous=True` to await them",
    }
)

CLUSTER = _by_name(
    {
        "new_worker_spec scale_down scale_up start_worker": "use `scale`",
        "observed plan requested scheduler scheduler_info": "use `workers`, or the client's `scheduler_info`",
        "get_logs": "read this process's standard error, or a worker's page on the dashboard",
        "from_name": "connect with `Client(scheduler_file=cluster.scheduler_file)`",
        "called_from_running_loop loop sync": "call the cluster's own methods",
    }
)

FUTURE = _by_name(
    {
        "retry": CLIENT["retry"],
        "type": "submit `type` with the future as its argument",
        "bind_client executor": "use `future.client`; an unpickled future finds its client itself",
    }
)

PACKAGE = _by_name(
    {
        "Adaptive": "use `LocalCluster.adapt`",
        "Nanny Scheduler SpecCluster SubprocessCluster Worker": (
            "use `LocalCluster`, or the commands `callsheet scheduler` and `callsheet worker`"
        ),
        "SchedulerPlugin": "use the JSON API, since the scheduler runs no Python",
        "Environ NannyPlugin": "use a `WorkerPlugin`, or `LocalCluster(env=...)`",
        "CondaInstall InstallPlugin PipInstall": "install packages before the workers start, or use `upload_file`",
        "UploadDirectory UploadFile": "use `Client.upload_file`",
        "MultiLock": "take several `Lock`s, always in the same order",
        "Reschedule": "raise any exception from a task that has `retries=`",
        "Security": "rely on the cluster's secret, which every connection must prove",
        "get_task_metadata span": "use `get_task_stream`",
        "BaseActorFuture": "use `ActorFuture`",
        "CompatibleExecutor": "use `Client.get_executor`",
        "local_client": "use `worker_client`",
        "print warn": "use Python's own, since a task's output reaches its client",
        "Status": "compare `status` with a string",
        "config": "pass options to `Client` and `LocalCluster`",
        "connect rpc sync": "use `Client.run` or an actor",
    }
)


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
