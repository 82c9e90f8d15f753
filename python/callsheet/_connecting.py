"""Connects to a scheduler that may not have started yet, or may be restarting."""

from __future__ import annotations

import os
import queue
import threading
import time

from callsheet._native import Connection

CONNECT_SECONDS = 30.0
#: How long the scheduler has to answer for a `repr` or an error's text, and the least that it has for a connection.
GLANCE_SECONDS = 1.0
_RETRY_SECONDS = 0.05


def connect(address: str | None, file: str | os.PathLike[str] | None, patience: float) -> Connection:
    """Raises `ConnectionError` after `patience`, even if the scheduler takes connections and never answers."""
    deadline = time.monotonic() + patience
    outcomes: queue.SimpleQueue[Connection | Exception] = queue.SimpleQueue()

    def attempt() -> None:
        try:
            outcomes.put(Connection.to_address(address or "") if file is None else Connection.to_file(file))
        except Exception as error:
            outcomes.put(error)

    while True:
        threading.Thread(target=attempt, name="callsheet-connect", daemon=True).start()
        try:
            outcome = outcomes.get(timeout=min(max(deadline - time.monotonic(), GLANCE_SECONDS), threading.TIMEOUT_MAX))
        except queue.Empty:
            raise ConnectionError(f"the scheduler of {file or address} did not answer in {patience:g} s") from None
        if isinstance(outcome, Connection):
            return outcome
        if not isinstance(outcome, ConnectionError | LookupError):
            raise outcome
        if time.monotonic() >= deadline:
            raise ConnectionError(*outcome.args) from None
        time.sleep(_RETRY_SECONDS)
