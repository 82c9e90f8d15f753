"""Checks the parameters of estimators."""

from __future__ import annotations

import numbers
import secrets
from collections.abc import Mapping
from typing import Any


def count_of(name: str, value: Any) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < 0:
        raise ValueError(f"{name} must be a whole number that is not negative, not {value!r}")
    return int(value)


def seed_of(state: Any) -> int:
    """The seed for a `random_state`: a number, one of NumPy's generators, or `None` for any."""
    if state is None:
        return secrets.randbits(64)
    return int.from_bytes(state.bytes(8)) if hasattr(state, "bytes") else count_of("random_state", state)


def real_of(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real):
        raise ValueError(f"{name} must be a number, not {value!r}")
    return float(value)


def refuse_options(options: Mapping[str, object]) -> None:
    """`sample_weight` is in no signature, since scikit-learn would take that for support."""
    for name, value in options.items():
        if name != "sample_weight":
            raise TypeError(f"fit has no option {name!r}; settings go to the constructor, and reading options to File")
        if value is not None:
            raise TypeError("callsheet's estimators take no sample_weight; repeat or resample the rows instead")
