"""A fast cluster task scheduler with stateful actors, and the interface of Dask's client.

from callsheet import Client

with Client() as client:
    squares = client.map(lambda x: x * x, range(100))
    print(client.submit(sum, squares).result())
"""

# Schedulers, workers and executors start through this module too, so it imports nothing until a name is used.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from callsheet._board import Board as Board
    from callsheet._board import Cell as Cell
    from callsheet._board import board as board
    from callsheet._context import get_client as get_client
    from callsheet._context import get_worker as get_worker
    from callsheet._native import __version__ as __version__
    from callsheet._progress import progress as progress
    from callsheet.actor import Actor as Actor
    from callsheet.actor import ActorFuture as ActorFuture
    from callsheet.client import Client as Client
    from callsheet.client import default_client as default_client
    from callsheet.cluster import LocalCluster as LocalCluster
    from callsheet.coordination import Event as Event
    from callsheet.coordination import Lock as Lock
    from callsheet.coordination import Queue as Queue
    from callsheet.coordination import Semaphore as Semaphore
    from callsheet.coordination import Variable as Variable
    from callsheet.durability import read_only as read_only
    from callsheet.errors import ActorDied as ActorDied
    from callsheet.errors import CancelledError as CancelledError
    from callsheet.errors import Deadlock as Deadlock
    from callsheet.errors import KilledWorker as KilledWorker
    from callsheet.errors import RemoteError as RemoteError
    from callsheet.errors import SerializationError as SerializationError
    from callsheet.errors import TimeoutError as TimeoutError
    from callsheet.future import Future as Future
    from callsheet.launchers import SLURMCluster as SLURMCluster
    from callsheet.launchers import SSHCluster as SSHCluster
    from callsheet.plugins import WorkerPlugin as WorkerPlugin
    from callsheet.reports import get_task_stream as get_task_stream
    from callsheet.reports import performance_report as performance_report
    from callsheet.slots import rejoin as rejoin
    from callsheet.slots import secede as secede
    from callsheet.slots import worker_client as worker_client
    from callsheet.waiting import as_completed as as_completed
    from callsheet.waiting import fire_and_forget as fire_and_forget
    from callsheet.waiting import futures_of as futures_of
    from callsheet.waiting import wait as wait

_EXPORTS = {
    "_board": "Board Cell board",
    "_context": "get_client get_worker",
    "_native": "__version__",
    "_progress": "progress",
    "actor": "Actor ActorFuture",
    "client": "Client default_client",
    "cluster": "LocalCluster",
    "coordination": "Event Lock Queue Semaphore Variable",
    "durability": "read_only",
    "errors": "ActorDied CancelledError Deadlock KilledWorker RemoteError SerializationError TimeoutError",
    "future": "Future",
    "launchers": "SLURMCluster SSHCluster",
    "plugins": "WorkerPlugin",
    "reports": "get_task_stream performance_report",
    "slots": "rejoin secede worker_client",
    "waiting": "as_completed fire_and_forget futures_of wait",
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            from callsheet._left_out import PACKAGE, explanation

            if name in PACKAGE:
                # `from callsheet import ...` would drop the text of an `AttributeError`.
                raise ImportError(explanation(name, PACKAGE[name]))
            raise AttributeError(f"module 'callsheet' has no attribute {name!r}")
        globals()[name] = value = getattr(__import__(f"callsheet.{_MODULES[name]}", fromlist=[name]), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULES})
