"""Finds out which executors and clients have ended on machines whose processes the coordinator cannot see."""

from __future__ import annotations

import contextlib
import functools
import json
import pickle
from collections.abc import Mapping

from callsheet._native import Connection
from callsheet._processes import Process
from callsheet._serialization import unpack

_ANSWER_SECONDS = 2.0


def ended_executors(connection: Connection, by_worker: Mapping[str, set[Process]]) -> set[Process]:
    """Those whose worker has gone, or says that they have ended. Silence is no death: a task may hold the GIL."""
    ended: set[Process] = set()
    with contextlib.suppress(ConnectionError):
        present = {worker["name"] for worker in json.loads(connection.status())["workers"]}
        for worker, processes in by_worker.items():
            ended |= _ask(connection, worker, processes) if worker in present else processes
    return ended


def departed_clients(connection: Connection, witnesses: set[str]) -> set[str]:
    """The witnesses that the scheduler has forgotten, as it does once it has given up their clients."""
    forgotten = set()
    with contextlib.suppress(ConnectionError, TimeoutError):
        for witness in witnesses:
            try:
                connection.explain(witness, _ANSWER_SECONDS)
            except LookupError:
                forgotten.add(witness)
    return forgotten


def _ask(connection: Connection, worker: str, processes: set[Process]) -> set[Process]:
    question = pickle.dumps(functools.partial(_ended_here, processes))
    with contextlib.suppress(LookupError, TimeoutError):
        for _, answer in connection.run_chore([worker], question, None, _ANSWER_SECONDS):
            if not isinstance(answer, BaseException):
                return set(unpack(answer))
    return set()


def _ended_here(processes: set[Process]) -> set[Process]:
    return {process for process in processes if not process.is_running_here()}
