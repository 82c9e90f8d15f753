"""A fast cluster task scheduler with stateful actors, and the interface of Dask's client.

For example::

    from callsheet import Client

    with Client() as client:
        squares = client.map(lambda x: x * x, range(100))
        print(client.submit(sum, squares).result())

The libraries `files`, `learn`, `records`, `tables`, `topics` and `trainers` need NumPy, and `torch` needs PyTorch.
A name is public only if it is in the `__all__` of this package, of `errors` or of a library.
"""

# Schedulers, workers and executors start through this module too, so it imports nothing until a name is used.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from callsheet._actor import Actor as Actor
    from callsheet._actor import ActorFuture as ActorFuture
    from callsheet._actor_pool import ActorPool as ActorPool
    from callsheet._board import Board as Board
    from callsheet._board import Cell as Cell
    from callsheet._board import board as board
    from callsheet._client.client import Client as Client
    from callsheet._client.client import default_client as default_client
    from callsheet._clusters.launchers import SLURMCluster as SLURMCluster
    from callsheet._clusters.launchers import SSHCluster as SSHCluster
    from callsheet._clusters.local import LocalCluster as LocalCluster
    from callsheet._context import get_client as get_client
    from callsheet._context import get_worker as get_worker
    from callsheet._coordination import Event as Event
    from callsheet._coordination import Lock as Lock
    from callsheet._coordination import MultiLock as MultiLock
    from callsheet._coordination import Queue as Queue
    from callsheet._coordination import Semaphore as Semaphore
    from callsheet._coordination import Variable as Variable
    from callsheet._effects import read_only as read_only
    from callsheet._future import Future as Future
    from callsheet._generators import FutureStream as FutureStream
    from callsheet._groups import ActorGroup as ActorGroup
    from callsheet._groups import get_member as get_member
    from callsheet._native import __version__ as __version__
    from callsheet._plugins import Environ as Environ
    from callsheet._plugins import NannyPlugin as NannyPlugin
    from callsheet._plugins import SchedulerPlugin as SchedulerPlugin
    from callsheet._plugins import UploadDirectory as UploadDirectory
    from callsheet._plugins import UploadFile as UploadFile
    from callsheet._plugins import WorkerPlugin as WorkerPlugin
    from callsheet._progress import progress as progress
    from callsheet._reports import get_task_stream as get_task_stream
    from callsheet._reports import performance_report as performance_report
    from callsheet._rust import RustProgram as RustProgram
    from callsheet._slots import rejoin as rejoin
    from callsheet._slots import secede as secede
    from callsheet._slots import worker_client as worker_client
    from callsheet._spans import span as span
    from callsheet._waiting import as_completed as as_completed
    from callsheet._waiting import fire_and_forget as fire_and_forget
    from callsheet._waiting import futures_of as futures_of
    from callsheet._waiting import wait as wait
    from callsheet.errors import ActorDied as ActorDied
    from callsheet.errors import CancelledError as CancelledError
    from callsheet.errors import Deadlock as Deadlock
    from callsheet.errors import KilledWorker as KilledWorker
    from callsheet.errors import RemoteError as RemoteError
    from callsheet.errors import Reschedule as Reschedule
    from callsheet.errors import SerializationError as SerializationError
    from callsheet.errors import TimeLimitExceeded as TimeLimitExceeded
    from callsheet.errors import TimeoutError as TimeoutError

_EXPORTS = {
    "_actor": "Actor ActorFuture",
    "_actor_pool": "ActorPool",
    "_board": "Board Cell board",
    "_client.client": "Client default_client",
    "_clusters.launchers": "SLURMCluster SSHCluster",
    "_clusters.local": "LocalCluster",
    "_context": "get_client get_worker",
    "_coordination": "Event Lock MultiLock Queue Semaphore Variable",
    "_effects": "read_only",
    "_future": "Future",
    "_generators": "FutureStream",
    "_groups": "ActorGroup get_member",
    "_native": "__version__",
    "_plugins": "Environ NannyPlugin SchedulerPlugin UploadDirectory UploadFile WorkerPlugin",
    "_progress": "progress",
    "_reports": "get_task_stream performance_report",
    "_rust": "RustProgram",
    "_slots": "rejoin secede worker_client",
    "_spans": "span",
    "_waiting": "as_completed fire_and_forget futures_of wait",
    "errors": """
        ActorDied CancelledError Deadlock KilledWorker RemoteError Reschedule SerializationError TimeLimitExceeded
        TimeoutError""",
}
_PUBLIC_MODULES = ("errors", "files", "learn", "records", "tables", "topics", "torch", "trainers")
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name in _PUBLIC_MODULES:
            return __import__(f"callsheet.{name}", fromlist=["__all__"])
        if name not in _MODULES:
            from callsheet._left_out import ALIASES, PACKAGE, explanation

            if advice := PACKAGE.get(name) or ALIASES.get(name):
                # `from callsheet import ...` would drop the text of an `AttributeError`.
                raise ImportError(explanation(name, advice))
            raise AttributeError(f"module 'callsheet' has no attribute {name!r}")
        globals()[name] = value = getattr(__import__(f"callsheet.{_MODULES[name]}", fromlist=[name]), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULES})
