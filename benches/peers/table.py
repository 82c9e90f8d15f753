"""How the benchmarks show their figures."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence


def show(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def with_spread(values: Sequence[float], show: Callable[[float], str] = show) -> str:
    """The median of some runs, then their least and their greatest."""
    if not values:
        return ""
    if isinstance(values[0], bool):
        return "yes" if all(values) else "no"
    median, least, greatest = map(show, (statistics.median(values), min(values), max(values)))
    return median if least == greatest else f"{median} ({least} to {greatest})"


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|")
