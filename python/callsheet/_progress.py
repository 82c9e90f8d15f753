"""Progress bars, for terminals and notebooks."""

from __future__ import annotations

import collections
import re
import sys
import threading
import time
from typing import Any

from callsheet import _html
from callsheet._failures import releases_on_error
from callsheet._future import Future
from callsheet._native import Remote, Watcher
from callsheet._notebook import in_notebook
from callsheet._units import Duration, seconds
from callsheet._waiting import futures_of

_BAR_WIDTH = 40
#: Futures of further names share one last bar.
_BARS_MAX = 20
_SUFFIX = re.compile(r"([-_]([0-9a-f]{8,}|\d+))+$|-[0-9a-f]{8}-[0-9a-f-]{27}$")


@releases_on_error
def progress(
    *futures: Any,
    notebook: bool | None = None,
    multi: bool = True,
    complete: bool = True,
    group_by: str = "prefix",
    interval: Duration = "100ms",
) -> None:
    """Shows how many of these futures, or of those in Dask collections, have finished.

    In a terminal it returns once they all have. In a notebook it returns at once, and the bars go on moving: one for
    each function, or without `multi` one for all. Without `complete`, futures that are already done are not counted.
    """
    if group_by != "prefix":
        raise NotImplementedError(f"progress groups tasks only by 'prefix', not by {group_by!r}")
    if notebook is None:
        notebook = in_notebook()
    chosen = [future for future in futures_of(futures) if complete or not future.done()]
    tally, pause = _Tally(chosen, multi and notebook), seconds(interval) or 0.0
    if notebook:
        import importlib

        handle = importlib.import_module("IPython.display").display(tally, display_id=True)
        threading.Thread(target=_animate, args=(tally, handle, pause), name="callsheet-progress", daemon=True).start()
        return
    # A log gets the last line only.
    while tally.pending:
        if sys.stdout.isatty():
            print(f"\r{tally!r}", end="", flush=True)
        tally.advance(pause)
    print(f"\r{tally!r}" if sys.stdout.isatty() else repr(tally), flush=True)


class _Tally:
    def __init__(self, futures: list[Future[Any]], by_name: bool) -> None:
        self._began = time.monotonic()
        self._watcher = Watcher()
        self._connection = futures[0].client._connection if futures else None
        self._totals: collections.Counter[str] = collections.Counter()
        self._ended: collections.Counter[str] = collections.Counter()
        self._failed: collections.Counter[str] = collections.Counter()
        self.pending: dict[int, tuple[str, Remote]] = {}
        for token, future in enumerate(futures):
            name = prefix_of(future.key) if by_name else "tasks"
            if name not in self._totals and len(self._totals) >= _BARS_MAX:
                name = "others"
            self._totals[name] += 1
            self.pending[token] = name, future._remote
            self._watcher.add(future._remote, token)
        self._count(self._watcher.take_ready())

    def advance(self, duration: float) -> None:
        """Counts for so long, or until nothing is left."""
        deadline = time.monotonic() + max(duration, 0.01)
        while self.pending and (left := deadline - time.monotonic()) > 0:
            try:
                self._count(self._watcher.take(self._connection, left))
            except TimeoutError:
                return

    def _count(self, tokens: list[int]) -> None:
        for token in tokens:
            name, remote = self.pending.pop(token)
            self._ended[name] += 1
            self._failed[name] += remote.status() != "finished"

    def _elapsed(self) -> str:
        return f"{time.monotonic() - self._began:.1f} s"

    def __repr__(self) -> str:
        ended, total = self._ended.total(), self._totals.total()
        bar = "#" * (_BAR_WIDTH * ended // total if total else _BAR_WIDTH)
        return f"[{bar:{_BAR_WIDTH}}] {_caption(ended, total, self._failed.total())} | {self._elapsed()}"

    def _repr_html_(self) -> str:
        groups = [
            (name, self._ended[name], total, _caption(self._ended[name], total, self._failed[name]))
            for name, total in self._totals.items()
        ]
        return _html.progress(groups, self._elapsed())


def _animate(tally: _Tally, handle: Any, pause: float) -> None:
    while tally.pending and handle is not None:
        tally.advance(pause)
        handle.update(tally)


def _caption(ended: int, total: int, failed: int) -> str:
    return f"{ended} / {total}" + (f", {failed} failed or cancelled" if failed else "")


def prefix_of(key: Any) -> str:
    while isinstance(key, tuple) and key:
        key = key[0]
    return _SUFFIX.sub("", str(key)[:200])
