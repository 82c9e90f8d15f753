"""The backend that joblib calls.

Importing this module imports joblib. A client has it imported once joblib is.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import Any

from joblib import register_parallel_backend
from joblib.parallel import AutoBatchingMixin, ParallelBackendBase

from callsheet import _context
from callsheet._client.client import Client
from callsheet._future import Future
from callsheet._joblib.batch import Batch, Shared, joblib_batch

#: An argument of this size is uploaded once, and not with every batch that uses it.
SHARED_BYTES_MIN = 100_000

_TASK_OPTIONS = {"workers", "allow_other_workers", "resources", "retries", "priority"}


def _is_large(value: Any) -> bool:
    """Recognises arrays, dataframes and sparse matrices without importing their libraries."""
    library = type(value).__module__.partition(".")[0]
    if library == "pandas" and hasattr(value, "shape"):
        return bool(value.size * 8 >= SHARED_BYTES_MIN)
    if library == "scipy" and hasattr(value, "nnz"):
        return bool(value.nnz * 8 >= SHARED_BYTES_MIN)
    return library == "numpy" and getattr(value, "nbytes", 0) >= SHARED_BYTES_MIN


class Backend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    """Runs each batch of calls as one task.

    Calls nested in those use threads, as under joblib's own process backend: the outer calls already fill the cluster.
    """

    supports_timeout = True
    default_n_jobs = -1

    def __init__(
        self,
        client: Client | None = None,
        scatter: Iterable[Any] = (),
        wait_for_workers_timeout: float = 10,
        nesting_level: int | None = None,
        **options: Any,
    ) -> None:
        if unknown := sorted(options.keys() - _TASK_OPTIONS):
            raise TypeError(f"the callsheet backend has no option {unknown[0]!r}")
        super().__init__(nesting_level=nesting_level)
        self._client = client or _context.get_client()
        # With callbacks joblib polls. A task must wait on a future instead, so that it lends out its slot.
        self.supports_retrieve_callback = _context.worker is None
        self._options = options
        self._patience = wait_for_workers_timeout
        self._running: set[Future[Any]] = set()
        # Both by the argument's id, which is its own for as long as the entry lasts.
        self._scattered = {id(value): (value, self._upload(value)) for value in scatter}
        self._uploaded: dict[int, tuple[weakref.ref[Any], Future[Any]]] = {}

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs must not be 0; -1 uses the whole cluster")
        if n_jobs is not None and n_jobs > 0:
            return n_jobs
        if self._patience and not self._client.nthreads():
            # A cluster that adapts starts a worker only once there is a task.
            demand = self._client.submit(int, pure=False)
            try:
                self._client.wait_for_workers(1, timeout=self._patience)
            finally:
                demand.cancel()
        slots = sum(self._client.nthreads().values())
        # Told that there is one slot, joblib would run everything in this process.
        return max(2, slots + 1 + (n_jobs or -1))

    def submit(self, func: Any, callback: Callable[[Future[Any]], None]) -> Future[Any]:
        shared: dict[int, tuple[Shared, Future[Any]]] = {}

        def take_out(value: Any) -> Any:
            if id(value) not in shared:
                upload = self._upload_of(value)
                if upload is None:
                    return value
                shared[id(value)] = Shared(len(shared)), upload
            return shared[id(value)][0]

        def finished(future: Future[Any]) -> None:
            self._running.discard(future)
            callback(future)

        batch = Batch(func, take_out)
        future = self._client.submit(
            joblib_batch, batch, *(upload for _, upload in shared.values()), pure=False, **self._options
        )
        self._running.add(future)
        future.add_done_callback(finished)
        return future

    def retrieve_result_callback(self, out: Future[Any]) -> Any:
        return out.result()

    def retrieve_result(self, out: Future[Any], timeout: float | None = None) -> Any:
        return out.result(timeout)

    def abort_everything(self, ensure_ready: bool = True) -> None:
        running, self._running = self._running, set()
        self._client.cancel(list(running))

    def stop_call(self) -> None:
        # The caller may change an array before the next call.
        self._uploaded.clear()

    def terminate(self) -> None:
        self.reset_batch_stats()

    def _upload_of(self, value: Any) -> Future[Any] | None:
        key, uploaded = id(value), self._uploaded
        if entry := self._scattered.get(key) or uploaded.get(key):
            return entry[1]
        if not _is_large(value):
            return None
        future = self._upload(value)
        uploaded[key] = weakref.ref(value, lambda _: uploaded.pop(key, None)), future
        return future

    def _upload(self, value: Any) -> Future[Any]:
        return self._client._scatter_value(value, self._client._unique_key(type(value).__name__))


def register() -> None:
    register_parallel_backend("callsheet", Backend)
    # So that a program written for Dask needs no edit.
    register_parallel_backend("dask", Backend)
