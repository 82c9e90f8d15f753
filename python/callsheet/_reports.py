"""Records what the cluster does during a `with` block."""

from __future__ import annotations

import os
import time
import warnings
from typing import TYPE_CHECKING, Any, Self

from callsheet._asynchronous import in_thread
from callsheet._client.inspection import refuse_plot
from callsheet._context import get_client
from callsheet._native import job_report

if TYPE_CHECKING:
    from callsheet._client.client import Client


class get_task_stream:
    """After the block, `data` has the records of `Client.get_task_stream` for the tasks that finished during it."""

    def __init__(self, client: Client | None = None, plot: Any = False) -> None:
        refuse_plot(plot)
        self.client = client or get_client()
        self.data: list[dict[str, Any]] = []

    def __enter__(self) -> Self:
        if self.client.asynchronous:
            raise TypeError("with an asynchronous client, use `async with get_task_stream()`")
        self._start = time.time()
        return self

    def __exit__(self, *exception: object) -> None:
        self.data.extend(self.client.get_task_stream(start=self._start))

    async def __aenter__(self) -> Self:
        await in_thread(self.__enter__)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await in_thread(self.__exit__)


class performance_report:
    """When the block ends, saves the dashboard's views of the default client's work as one page that opens offline.

    It covers all that the client has run, before the block too. A name that ends in `.json` gives a Perfetto trace.
    """

    def __init__(
        self, filename: str | os.PathLike[str] = "dask-report.html", stacklevel: int = 1, mode: str | None = None
    ) -> None:
        self.filename = os.path.abspath(filename)
        if not self.filename.lower().endswith((".html", ".htm", ".json")):
            raise ValueError(f"a report's name must end in .html or .json, unlike {os.fspath(filename)!r}")

    def __enter__(self) -> Self:
        self._client = get_client()
        if self._client._output is None:
            raise RuntimeError("a task or actor cannot save a report; use performance_report in the client's program")
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            text, missed = job_report(self._client._connection, self.filename.lower().endswith(".json"))
        except LookupError:
            warnings.warn(f"the client has run nothing, so {self.filename} was not written", stacklevel=2)
            return
        with open(self.filename, "w", encoding="utf-8") as file:
            file.write(text)
        if missed:
            warnings.warn(f"the first {missed} tasks had left the task stream; the totals count them", stacklevel=2)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *exception: object) -> None:
        await in_thread(self.__exit__)
