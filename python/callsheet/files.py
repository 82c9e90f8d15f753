"""Reads tables into NumPy arrays and SciPy matrices, and writes arrays as CSV or .npy.

For example::

    from callsheet import files

    wine = files.read("wine.csv", target="quality")
    print(wine.columns, wine.values.shape, wine.targets.mean())
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from callsheet import _native
from callsheet._client.client import Client
from callsheet.learn._inputs import Array, Column, File, Path, log_notes, numbered, opening

__all__ = ["Block", "File", "blocks", "read", "write"]

_Columns: TypeAlias = Column | Sequence[Column] | None
#: So many numbers are copied out of an array at a time.
_WRITTEN_VALUES = 1 << 20


@dataclasses.dataclass(frozen=True, kw_only=True)
class Block:
    """Consecutive rows of a table. Targets and labels have one axis if one column was named, and two for a list."""

    #: An array of float64 with NaN for a missing value or, from a sparse format, a `scipy.sparse.csr_array`.
    values: Any
    targets: Any
    #: An array of `str`, with `None` for a missing one.
    labels: Any
    columns: list[str]
    #: What was detected and what was left out, a sentence each.
    notes: list[str]


def blocks(
    file: Path | File, *, target: _Columns = None, label: _Columns = None, client: Client | None = None
) -> Iterator[Block]:
    """The blocks of a file, a folder or a pattern, in order and a few at a time.

    `target` and `label` name the columns to set apart as numbers and as text; a `File` has the other options.
    With a client its workers read, in parallel; without one this process does.
    """
    with opening():
        reader = _native.Reader(client._connection if client else None, *_request(file, target, label))
    schema = json.loads(reader.schema)
    log_notes(schema["notes"])

    def block(parts: tuple[Any, Array, list[tuple[list[str], bytearray]]]) -> Block:
        values, targets, coded = parts
        labels = np.empty((len(targets), len(coded)), object)
        for column, (names, codes) in enumerate(coded):
            labels[:, column] = np.array([*names, None], object)[np.frombuffer(codes, np.uint32).clip(0, len(names))]
        if schema["sparse"]:
            values = _sparse(values, (len(targets), len(schema["columns"])))
        return Block(
            values=values,
            targets=_as_asked(targets, target),
            labels=_as_asked(labels, label),
            columns=schema["columns"],
            notes=schema["notes"],
        )

    return (block(parts) for parts in iter(reader.next, None))


def read(file: Path | File, *, target: _Columns = None, label: _Columns = None, client: Client | None = None) -> Block:
    """Like `blocks`, but all the rows in one."""
    parts = list(blocks(file, target=target, label=label, client=client))
    joined = {name: _joined([getattr(part, name) for part in parts]) for name in ("values", "targets", "labels")}
    return dataclasses.replace(parts[0], **joined)


def write(path: Path, values: Any, columns: Sequence[str] | None = None) -> None:
    """Writes an array as .npy, .tsv or else CSV, by its name. The file is replaced whole or not at all."""
    if np.ma.isMaskedArray(values) and values.dtype.kind in "biuf":
        values = np.ma.filled(values.astype(np.float64), np.nan)
    rows = values.tocsr() if hasattr(values, "tocsr") else np.asarray(values)
    rows = rows.reshape((-1, 1)) if rows.ndim == 1 else rows
    if rows.ndim != 2 or rows.dtype.kind not in "biuf":
        raise ValueError(f"a table has one or two axes of real numbers, and this has {rows.ndim} of {rows.dtype}")
    height = max(_WRITTEN_VALUES // max(rows.shape[1], 1), 1)
    parts = (rows[start : start + height] for start in range(0, rows.shape[0], height))
    dense = (np.require(part.toarray() if hasattr(part, "toarray") else part, np.float64, ("C", "A")) for part in parts)
    _native.write_table(path, numbered(rows.shape[1]) if columns is None else list(columns), dense)


def _request(file: Path | File, target: _Columns, label: _Columns) -> tuple[File, list[Column], list[Column]]:
    def listed(columns: _Columns) -> list[Column]:
        return [] if columns is None else [columns] if isinstance(columns, str | int) else list(columns)

    return file if isinstance(file, File) else File(file), listed(target), listed(label)


def _as_asked(columns: Array, asked: _Columns) -> Array | None:
    return None if asked is None else columns[:, 0] if isinstance(asked, str | int) else columns


def _sparse(parts: tuple[bytearray, bytearray, bytearray], shape: tuple[int, int]) -> Any:
    from scipy.sparse import csr_array

    values, indices, offsets = parts
    # scikit-learn takes only 32-bit indices, and a block is small enough for them.
    starts = np.frombuffer(offsets, np.intp).astype(np.int32)
    return csr_array((np.frombuffer(values), np.frombuffer(indices, np.int32), starts), shape)


def _joined(parts: list[Any]) -> Any:
    if parts[0] is None or len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    from scipy.sparse import vstack

    return vstack(parts, format="csr")
