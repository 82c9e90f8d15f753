"""The scheduler's profile, in the shape that Dask gives one."""

from __future__ import annotations

import re
from typing import Any

#: Dask counts samples, and takes one in this many seconds.
_COUNT_SECONDS = 0.01
_PYTHON_FRAME = re.compile(r"(?P<name>\S+) \((?P<filename>.*):(?P<line_number>\d+)\)")


def call_tree(frames: list[dict[str, Any]]) -> dict[str, Any]:
    """The root's children are the names of tasks and actors, and theirs are the code that those ran."""
    root = _node("root", sum(frame["seconds"] for frame in frames if frame["parent"] is None))
    nodes: list[dict[str, Any]] = []
    for frame in frames:
        nodes.append(_node(frame["name"], frame["seconds"]))
        (root if frame["parent"] is None else nodes[frame["parent"]])["children"][frame["name"]] = nodes[-1]
    return root


def _node(identifier: str, seconds: float) -> dict[str, Any]:
    place = _PYTHON_FRAME.fullmatch(identifier)
    name, filename, line_number = place.groups() if place else (identifier, "", 0)
    return {
        "identifier": identifier,
        "description": {"name": name, "filename": filename, "line_number": int(line_number), "line": ""},
        "seconds": seconds,
        "count": round(seconds / _COUNT_SECONDS),
        "children": {},
    }
