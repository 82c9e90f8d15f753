"""The one thread that calls back when futures finish."""

from __future__ import annotations

import itertools
import logging
import threading
from collections.abc import Callable

from callsheet import _fork
from callsheet._native import Remote, Watcher

_logger = logging.getLogger("callsheet")


class Notifier:
    """Its thread runs only while there is something to wait for."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._watcher = Watcher()
        self._actions: dict[int, Callable[[], object]] = {}
        self._tokens = itertools.count()
        self._lock = threading.Lock()
        self._is_running = False

    def when_done(self, remote: Remote, action: Callable[[], object]) -> None:
        _fork.check()
        with self._lock:
            token = next(self._tokens)
            self._actions[token] = action
            self._watcher.add(remote, token)
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._run, name=self._name, daemon=True).start()

    def _run(self) -> None:
        while True:
            tokens = self._watcher.take(None, 1.0)
            for token in tokens:
                try:
                    self._actions.pop(token)()
                except BaseException:
                    _logger.exception("A future's callback has failed")
            with self._lock:
                if not tokens and not self._actions:
                    self._is_running = False
                    return


#: For users' callbacks, which may take long.
callbacks = Notifier("callsheet-callbacks")
#: For actions that only wake an event loop.
wakeups = Notifier("callsheet-wakeups")
