"""Puts keys, values and options in the form that the native module takes."""

from __future__ import annotations

import dataclasses
import numbers
from typing import Any, TypeAlias, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from callsheet._units import Duration, seconds

Values: TypeAlias = NDArray[np.float32]
Keys: TypeAlias = NDArray[np.uint64]


@dataclasses.dataclass(frozen=True)
class Normal:
    """Rows start normally distributed."""

    mean: float = 0.0
    deviation: float = 0.01


@dataclasses.dataclass(frozen=True)
class Uniform:
    """Rows start evenly distributed, from `low` and below `high`."""

    low: float = 0.0
    high: float = 1.0


class SolverOptions(TypedDict, total=False):
    learning_rate: float
    momentum: float
    beta1: float
    beta2: float
    epsilon: float
    compensation: float
    weight_decay: float


class Options(SolverOptions, total=False):
    solver: str
    initial: Normal | Uniform | float
    seed: int
    padding: int | None
    shards: int | None
    trainers: int
    consistency: str
    patience: Duration
    skip_lost_trainers: bool
    durable: bool
    name: str | None


def as_keys(keys: ArrayLike) -> Keys:
    array = np.asarray(keys)
    if array.dtype.kind not in "iu":
        # NumPy makes floats of an empty list, and of one whose numbers fit neither of its 64-bit types.
        given = np.asarray(keys, object)
        array = np.array([_key(key) for key in given.flat], np.uint64).reshape(given.shape)
    return np.require(array, np.uint64, ("C", "A"))


def _key(key: Any) -> int:
    if not isinstance(key, numbers.Integral) or isinstance(key, bool):
        raise TypeError(f"a key must be an integer, not {key!r}")
    if not -(2**63) <= int(key) < 2**64:
        raise ValueError(f"the key {key} does not fit in 64 bits")
    return int(key) % 2**64


def as_values(values: ArrayLike, shape: tuple[int, ...]) -> Values:
    array = np.asarray(values)
    if array.dtype.kind not in "fiu":
        raise TypeError(f"the push must hold real numbers, not {array.dtype}")
    if array.shape != shape and (array.size or 0 not in shape):
        raise ValueError(f"the push has the shape {array.shape}, but must have {shape}")
    if array.dtype != np.float32:
        # What does not fit becomes infinite, and is refused as that.
        with np.errstate(over="ignore"):
            array = array.astype(np.float32)
    return np.require(array, None, ("C", "A")).reshape(-1)


def converted(options: Options) -> dict[str, Any]:
    """The options as the native module takes them, which checks them."""
    forms: dict[str, Any] = {"padding": _key, "patience": seconds, "initial": _initial}
    given = {name: value for name, value in options.items() if value is not None}
    return {name: forms[name](value) if name in forms else value for name, value in given.items()}


def _initial(initial: Any) -> tuple[Any, ...]:
    if isinstance(initial, Normal):
        return "normal", initial.mean, initial.deviation
    if isinstance(initial, Uniform):
        return "uniform", initial.low, initial.high
    if not isinstance(initial, numbers.Real):
        raise TypeError(f"initial= must be a Normal, a Uniform or a number, not {initial!r}")
    return "constant", initial, None
