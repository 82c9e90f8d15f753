"""Reads durations as Dask's users write them."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from datetime import timedelta

#: Seconds, a `timedelta`, or a text such as `"500ms"` or `"2 minutes"`.
Duration: TypeAlias = "float | str | timedelta"

_SECONDS = {"": 1.0, "s": 1.0, "ms": 1e-3, "us": 1e-6, "m": 60.0, "h": 3600.0, "d": 86400.0}
_SECONDS |= {"second": 1.0, "millisecond": 1e-3, "microsecond": 1e-6, "minute": 60.0, "hour": 3600.0, "day": 86400.0}


def seconds(duration: Duration | None) -> float | None:
    if duration is None:
        return None
    if not isinstance(duration, str):
        return duration.total_seconds() if hasattr(duration, "total_seconds") else float(duration)
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]*)\s*", duration.lower())
    unit = match and _SECONDS.get(match[2], _SECONDS.get(match[2].removesuffix("s")))
    if not match or not unit:
        raise ValueError(f"{duration!r} is not a duration; give seconds, or a text such as '500ms' or '2 minutes'")
    return float(match[1]) * unit
