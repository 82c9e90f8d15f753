"""Brings executors' log records to a client's loggers, as events."""

from __future__ import annotations

import logging
from typing import Any

from callsheet._context import Worker
from callsheet._coordination.topics import log
from callsheet._functions import ATOMS
from callsheet._plugins import WorkerPlugin


def name_for(logger: str | None) -> str:
    """That of the plugin, and of its topic."""
    return f"forward-logging-{logger or '<root>'}"


class Forwarding(WorkerPlugin):
    def __init__(self, logger: str | None, level: int | str) -> None:
        self.name, self._logger, self._level = name_for(logger), logger, level

    def setup(self, worker: Worker) -> None:
        self._handler = _Handler(worker, self.name, self._level)
        logging.getLogger(self._logger).addHandler(self._handler)

    def teardown(self, worker: Worker) -> None:
        logging.getLogger(self._logger).removeHandler(self._handler)


class _Handler(logging.Handler):
    def __init__(self, worker: Worker, topic: str, level: int | str) -> None:
        super().__init__(level)
        self._worker, self._topic = worker, topic

    def emit(self, record: logging.LogRecord) -> None:
        try:
            # This fills in `message` and `exc_text`. Other objects may not be picklable.
            self.format(record)
            fields = {name: value if type(value) in ATOMS else repr(value) for name, value in vars(record).items()}
            fields |= {"msg": record.message, "args": None, "exc_info": None, "worker": self._worker.address}
            log(self._worker.client, self._topic, fields)
        except Exception:
            self.handleError(record)


def deliver(event: tuple[float, dict[str, Any]]) -> None:
    record = logging.makeLogRecord(event[1])
    logging.getLogger(record.name).handle(record)
