"""Curves, tables and rounds that your code shows on the dashboard."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, SupportsFloat

from callsheet import _context, _native


def board() -> Board:
    """The board of the running task's or actor's job, or else of the default client's.

    Without any of these, writes go nowhere, so the same code also runs without a cluster.
    """
    return Board()


class Board:
    """A job's part of the dashboard. No write blocks. Get one from `callsheet.board()` or `Client.board()`.

    A board, curve or table that is sent to a task or actor writes to the board of that one's job.
    """

    def __init__(self, connection: _native.Connection | None = None) -> None:
        self._connection = connection

    def curve(self, name: str, *, x_label: str | None = None, y_label: str | None = None, log_y: bool = False) -> Curve:
        """The chart of this name. All who name it in one job draw on the same one."""
        x_label, y_label = (None if label is None else _text(label) for label in (x_label, y_label))
        return Curve(self, (_text(name), "", x_label, y_label, bool(log_y)))

    def table(self, name: str, *, lasting: bool = False) -> Table:
        """The table of this name. The rows that an actor sets go when it ends, unless they are `lasting`."""
        return Table(self, _text(name), bool(lasting))

    def round(self, name: object) -> Round:
        """Begins a span of time that is drawn across the transfer timeline. Use it in a `with` statement."""
        writer = self._writer()
        return Round(writer and writer.round(_text(name)))

    def _writer(self) -> _native.Board | None:
        """Found for each write, since an executor goes from job to job, and a module's globals stay."""
        worker, client = _context.worker, _context.default()
        executors = worker and worker._connection
        connection = self._connection or executors or (client._connection if client else None)
        return connection and _native.Board(connection, connection is executors)

    def __reduce__(self) -> Any:
        return Board, ()


@dataclass(frozen=True)
class Curve:
    """One line of a chart."""

    _board: Board
    _line: tuple[str, str, str | None, str | None, bool]

    def line(self, name: object) -> Curve:
        """Another line of the same chart."""
        return replace(self, _line=(self._line[0], _text(name), *self._line[2:]))

    def point(self, x: SupportsFloat, y: SupportsFloat) -> None:
        """Adds a point. A `y` that is not finite is marked on the chart; a point whose `x` is not finite is dropped."""
        x, y = _number(x, "x"), _number(y, "y")
        if writer := self._board._writer():
            writer.point(self._line, x, y)


@dataclass(frozen=True)
class Table:
    """A table whose rows are replaced by their keys."""

    _board: Board
    _name: str
    _lasting: bool

    def set(self, key: object, cells: Mapping[str, Cell | str | SupportsFloat | None]) -> None:
        """Makes or replaces a row. A cell is text, a number, a `Cell` that has a unit, or `None` for an empty one."""
        if not hasattr(cells, "items"):
            raise TypeError(f"a row is a dict from columns' names to cells, not {type(cells).__name__}")
        values = [(_text(column), _value(column, cell)) for column, cell in cells.items() if cell is not None]
        if writer := self._board._writer():
            writer.set(self._name, self._lasting, _text(key), values)

    def remove(self, key: object) -> None:
        """Removes the row with this key, if there is one."""
        if writer := self._board._writer():
            writer.remove(self._name, _text(key))


class Round:
    """A span of time, which ends with its `with` block, at `end`, or when it is garbage."""

    def __init__(self, begun: _native.Round | None) -> None:
        self._begun = begun

    def end(self) -> None:
        """Ends the span, unless it has ended."""
        if self._begun is not None:
            self._begun.end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.end()


@dataclass(frozen=True)
class Cell:
    """A number with the unit that it is shown in."""

    value: SupportsFloat
    unit: str

    @classmethod
    def count(cls, count: SupportsFloat) -> Self:
        """A number of things."""
        return cls(count, "count")

    @classmethod
    def bytes(cls, size: SupportsFloat) -> Self:
        """A size in bytes."""
        return cls(size, "bytes")

    @classmethod
    def bytes_per_second(cls, rate: SupportsFloat) -> Self:
        """A bandwidth."""
        return cls(rate, "bytes_per_second")

    @classmethod
    def per_second(cls, rate: SupportsFloat) -> Self:
        """A rate of things."""
        return cls(rate, "per_second")

    @classmethod
    def seconds(cls, seconds: SupportsFloat) -> Self:
        """A duration."""
        return cls(seconds, "seconds")

    @classmethod
    def share(cls, share: SupportsFloat) -> Self:
        """A part of a whole, from 0 to 1."""
        return cls(share, "share")


def _text(value: object) -> str:
    """A file's name may hold surrogates, which UTF-8 cannot."""
    return str(value).encode(errors="replace").decode()


def _number(value: SupportsFloat, what: str) -> float:
    try:
        return float(value.__float__())
    except OverflowError:
        return float("inf") if isinstance(value, numbers.Real) and not value < 0 else float("-inf")
    except (AttributeError, TypeError, ValueError):
        raise TypeError(f"{what} must be one number, not {type(value).__name__}") from None


def _value(column: str, cell: Cell | str | SupportsFloat) -> str | tuple[float, str]:
    if isinstance(cell, str | bool):
        return _text(cell)
    if isinstance(cell, Cell):
        return _exact(cell.value, f"the cell {column!r}"), cell.unit
    return _exact(cell, f"the cell {column!r}, unless it is text,"), "number"


def _exact(value: SupportsFloat, what: str) -> float:
    """A float would round an integer of 16 digits or more."""
    return int(value) if isinstance(value, numbers.Integral) and abs(int(value)) < 2**127 else _number(value, what)
