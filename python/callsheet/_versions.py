"""What `get_versions` asks each process."""

from __future__ import annotations

import importlib.metadata
import platform
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from callsheet._interpreter import PACKAGES


def describe(packages: Iterable[str]) -> dict[str, Any]:
    python = ".".join(map(str, sys.version_info))
    versions: dict[str, str | None] = {"python": python}
    for name in ("callsheet", "cloudpickle", *PACKAGES, *packages):
        versions[name] = next((found.version for found in importlib.metadata.distributions(name=name)), None)
    host = {"python": python, "OS": platform.system(), "OS-release": platform.release(), "machine": platform.machine()}
    return {"host": host, "packages": versions}


def differences(client: Mapping[str, Any], workers: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Pythons that differ only in their patch release read each other's pickles, and others get no tasks."""
    return [
        f"{name} is {own or 'missing'} here, and {theirs or 'missing'} on {address}"
        for address, worker in workers.items()
        for name, own in client["packages"].items()
        if name != "python" and (theirs := worker["packages"][name]) != own
    ]
