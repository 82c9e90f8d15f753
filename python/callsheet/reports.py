"""Records what the cluster does during a `with` block."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

from callsheet._asynchronous import in_thread
from callsheet._context import get_client
from callsheet._inspection import refuse_plot

if TYPE_CHECKING:
    from callsheet.client import Client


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

    def __init__(self, filename: str | os.PathLike[str] = "dask-report.html") -> None:
        self.filename = os.path.abspath(filename)
        if not self.filename.lower().endswith((".html", ".htm", ".json")):
            raise ValueError(f"a report's name must end in .html or .json, unlike {os.fspath(filename)!r}")

    def __enter__(self) -> Self:
        self._client = get_client()
        if self._client._address is None:
            raise RuntimeError("a task or actor cannot save a report; use performance_report in the client's program")
        return self

    def __exit__(self, *exception: object) -> None:
        job = self._client._connection.job()
        try:
            self._client._api(f"jobs/{job}")
        except LookupError:
            warnings.warn(f"the client has run nothing, so {self.filename} was not written", stacklevel=2)
            return
        with _connection_file(self._client) as file:
            options = [f"--scheduler-file={file}", f"--job={job}", f"--out={self.filename}"]
            done = subprocess.run([sys.executable, "-m", "callsheet", "report", *options], capture_output=True)
        complaint = done.stderr.decode(errors="replace").strip()
        if done.returncode:
            raise OSError(f"the report was not saved: {complaint}")
        if complaint:
            warnings.warn(complaint, stacklevel=2)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *exception: object) -> None:
        await in_thread(self.__exit__)


@contextlib.contextmanager
def _connection_file(client: Client) -> Iterator[str]:
    """The command takes no address, so a client that was given one needs a file made for it."""
    if client.scheduler_file is not None:
        yield os.fspath(client.scheduler_file)
        return
    host, _, port = str(client._address).removeprefix("tcp://").rstrip("/").rpartition(":")
    contents = {
        "version": 1,
        "cluster": "00000000-0000-0000-0000-000000000000",
        "addresses": [f"{socket.gethostbyname(host)}:{port}"],
        "secret": os.environ.get("CALLSHEET_TOKEN", "").strip() or _default_secret(),
    }
    with tempfile.NamedTemporaryFile("w", prefix="callsheet-", suffix=".json") as file:
        json.dump(contents, file)
        file.flush()
        yield file.name


def _default_secret() -> Any:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    with open(os.environ.get("CALLSHEET_SCHEDULER_FILE") or f"{state}/callsheet/scheduler.json", "rb") as file:
        return json.load(file)["secret"]
