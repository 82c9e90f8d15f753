"""Turns arrays, sparse matrices, Dask arrays and files into tables on the cluster, and brings results back."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import os
import threading
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from callsheet import _context
from callsheet._client.client import Client
from callsheet._native import Block, Dataset, Fitted, Remote

Array: TypeAlias = NDArray[Any]
#: A name, or a position from 0. The last column is -1.
Column: TypeAlias = str | int
#: What `y` is read as.
Role: TypeAlias = Literal["targets", "labels"]
Path: TypeAlias = str | os.PathLike[str]

#: An array is cut into blocks of about this many values.
_BLOCK_VALUES = 1 << 20
_SEPARATORS: dict[str | None, str] = {"tab": "\t", "space": " "}
_NO_LABEL = 2**32 - 1
#: The notes that are warnings.
_GRAVE = ("left out", "kept as data", "never saw", "--skip-lines")

_log = logging.getLogger("callsheet.learn")
_starting = threading.Lock()


@dataclasses.dataclass(frozen=True)
class File:
    """A file, a folder or a pattern, with the options of the command line. What is not set is detected."""

    path: Path
    _: dataclasses.KW_ONLY
    columns: Sequence[Column] | None = None
    exclude: Sequence[Column] = ()
    na: Sequence[str] = ()
    block_rows: int | None = None
    format: str | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_lines: int | None = None
    skip_footer: int | None = None
    stream: bool = False

    def __post_init__(self) -> None:
        for name in ("columns", "exclude", "na"):
            if isinstance(getattr(self, name), str | int | float):
                object.__setattr__(self, name, (getattr(self, name),))
        object.__setattr__(self, "na", tuple(map(str, self.na)))
        object.__setattr__(self, "separator", _SEPARATORS.get(self.separator, self.separator))
        for name in ("separator", "decimal"):
            if (mark := getattr(self, name)) is not None and not (isinstance(mark, str) and len(mark) == 1):
                raise ValueError(f"{name} must be one character, not {mark!r}")
        if not isinstance(self.header, bool | None):
            raise TypeError(f"header is True or False, not {self.header!r}; skip_lines counts the lines above it")


@dataclasses.dataclass(frozen=True, kw_only=True)
class _EstimatorsFile(File):
    #: One whose own table shows how to read this.
    model: Fitted | None
    keep_empty_rows: bool


def file_for(X: Path | File, model: Fitted | None, *, keep_empty_rows: bool) -> File:
    """A file as an estimator reads it. Where each row gets a result, the empty ones must keep their places."""
    return _EstimatorsFile(**vars(X if isinstance(X, File) else File(X)), model=model, keep_empty_rows=keep_empty_rows)


def client() -> Client:
    """The default client, which is started if there is none."""
    with _starting:
        return _context.get_client() if _context.default() or _context.worker else Client()


@contextlib.contextmanager
def opening() -> Iterator[None]:
    """The client gives a `LookupError` for whatever is not found. For a file, Python has a better one."""
    try:
        yield
    except LookupError as error:
        if str(error).startswith(("cannot read ", "there are no files ")):
            raise FileNotFoundError(str(error)) from None
        raise


def log_notes(notes: Sequence[str]) -> None:
    """What changes the result shows even if logging has not been set up."""
    for note in notes:
        _log.log(logging.WARNING if any(sign in note for sign in _GRAVE) else logging.INFO, "%s", note)


def is_file(X: Any) -> bool:
    return isinstance(X, str | os.PathLike | File)


def numbered(count: int) -> list[str]:
    """The names of columns that have none."""
    return [str(number) for number in range(1, count + 1)]


def dataset(
    X: Any, y: Any = None, role: Role | None = None, model: Fitted | None = None, *, keep_empty_rows: bool = False
) -> Dataset:
    """The rows of `X`, with `y` in its role. Of a file, `y` names columns, by default the last.

    With a `model`, a file is read as the model's own table was.
    """
    owner = client()
    if hasattr(X, "_scatter_table"):
        if role is None:
            table: Dataset = X._scatter_table(owner)
            return table
        X = X.values
    if is_file(X):
        return _read(owner, _with_columns(X, model, keep_empty_rows), y, role)
    if role is not None and y is None:
        raise ValueError("this estimator requires y to be passed, but the target y is None")
    if role is not None and isinstance(y, str):
        raise TypeError(f"y names a column only of a file; of a data frame, pass X.drop(columns={y!r}) and X[{y!r}]")
    names, X = _named_rows(X)
    y = None if role is None else _rows(y, "y")
    if y is not None and (y.ndim not in (1, 2) or _is_sparse(y)):
        raise ValueError("y must be a dense array of 1 or 2 dimensions")
    if y is not None and y.shape[0] != X.shape[0] and not np.isnan(y.shape[0] + X.shape[0]):
        raise ValueError(f"X has {X.shape[0]} rows, but y has {y.shape[0]}")
    count = 0 if y is None else 1 if y.ndim == 1 else y.shape[1]
    stem = "target" if role == "targets" else "label"
    given = [stem] if count == 1 else [f"{stem}_{number}" for number in numbered(count)]
    blocks = _computed(owner, X, y, role) if _is_dask(X) else _scattered(owner, X, y, role)
    schema = (names or numbered(X.shape[1]), given if role == "targets" else [], given if role == "labels" else [])
    return Dataset.of_blocks(owner._connection, blocks, schema, _is_sparse(getattr(X, "_meta", X)))


def local_blocks(X: Any, model: Fitted) -> Iterator[Any]:
    """The rows of `X` in this process, as at least one dense or sparse block with a fitted model's columns."""
    if is_file(X):
        from callsheet.files import blocks

        yield from (block.values for block in blocks(_with_columns(X, model, True)))
        return
    columns = list(map(_composed, model.columns))
    names, X = _named_rows(X.values if hasattr(X, "_scatter_table") else X)
    if X.shape[1] != len(columns) or (
        names and list(map(_composed, names)) != columns and columns != numbered(len(columns))
    ):
        raise ValueError(f"X must have the {len(columns)} columns that the model was fitted to, in the same order")
    for part in (chunk.compute() for chunk in X.rechunk({1: -1}).partitions) if _is_dask(X) else [X]:
        part = _rows(part, "X")
        for span in _spans(part):
            yield part[span].astype(np.float64) if _is_sparse(part) else _numbers(part[span], "X")


def _named_rows(X: Any) -> tuple[list[str] | None, Any]:
    """The names of the columns if they have any, and the rows."""
    names = [str(name) for name in X.columns] if hasattr(X, "columns") else None
    if names is not None and not all(isinstance(name, str) for name in X.columns):
        names = None
    if hasattr(X, "select_dtypes"):
        others = X.select_dtypes(exclude=["number", "bool"])
        for name, column in others.items() if len(others.columns) else ():
            # Of a Dask frame, the first rows are enough to name a column of text.
            _numbers(np.asarray(column.head() if _is_dask(X) else column, object), f"the column {name!r}")
    X = _rows(X, "X")
    if X.ndim != 2:
        raise ValueError(f"X must have 2 dimensions, not {X.ndim}; reshape one column with X.reshape(-1, 1)")
    return names, X


def _with_columns(X: Path | File, model: Fitted | None, keep_empty_rows: bool) -> File:
    file = file_for(X, model, keep_empty_rows=keep_empty_rows)
    return dataclasses.replace(file, columns=model.columns) if model and file.columns is None else file


def _read(owner: Client, file: File, y: Any, role: Role | None) -> Dataset:
    chosen = [] if role is None else [-1] if y is None else [y] if isinstance(y, str | int) else y
    if not isinstance(chosen, list | tuple):
        raise TypeError("with a file, y is the name or position of a column, or a list of them")
    with opening():
        table = Dataset.read(owner._connection, file, *((chosen, []) if role == "targets" else ([], chosen)))
    log_notes(table.notes)
    return table


def _is_dask(value: Any) -> bool:
    return hasattr(value, "__dask_graph__")


def _is_sparse(value: Any) -> bool:
    return hasattr(value, "tocsr")


def _rows(value: Any, name: str) -> Any:
    """Something with a shape, whose rows can be sliced."""
    if _is_dask(value):
        return value.to_dask_array(lengths=True) if hasattr(value, "to_dask_array") else value
    rows = value.tocsr() if _is_sparse(value) else value if np.ma.isMaskedArray(value) else np.asarray(value)
    if rows.dtype.kind == "c":
        raise ValueError(f"{name} has complex numbers, which are not supported")
    return rows


def _scattered(owner: Client, X: Any, y: Any, role: Role | None) -> list[Remote]:
    if _is_dask(y):
        y = owner.compute(y, sync=True)
    blocks = (make_block(X[span], None if y is None else y[span], role) for span in _spans(X))
    return [owner._connection.scatter_retained(block) for block in blocks]


def _spans(X: Any) -> list[slice]:
    rows, width = X.shape
    per_row = X.nnz / max(rows, 1) if _is_sparse(X) else width
    height = max(int(_BLOCK_VALUES / max(per_row, 1)), 1)
    return [slice(start, start + height) for start in range(0, max(rows, 1), height)]


def _computed(owner: Client, X: Any, y: Any, role: Role | None) -> list[Remote]:
    """Each chunk becomes a block on the worker that has it."""
    import dask.array

    if np.isnan(X.shape[1]):
        raise ValueError("the number of X's columns is unknown; call X.compute_chunk_sizes()")
    X = X if X.numblocks[1] == 1 else X.rechunk({1: -1})
    chunks = list(X.to_delayed().ravel())
    count = len(chunks)
    if y is not None:
        y = dask.array.asarray(y)
        if np.isnan(X.shape[0] + y.shape[0]) and y.numblocks != (count, 1)[: y.ndim]:
            raise ValueError("the chunks of X and y do not match; call compute_chunk_sizes() on both")
        y = y if np.isnan(X.shape[0] + y.shape[0]) else y.rechunk((X.chunks[0], -1)[: y.ndim])
        chunks += list(y.to_delayed().ravel())
    futures = owner.compute(chunks)
    blocks = owner.map(make_block, futures[:count], futures[count:] or [None] * count, role=role, pure=False)
    return [block._remote for block in blocks]


def make_block(X: Any, y: Any, role: Role | None) -> Block:
    values: Any
    if _is_sparse(X):
        X = X.tocsr()
        values = (X.shape[1], X.indptr.astype(np.uintp), X.indices.astype(np.uint32), _numbers(X.data, "X"))
    else:
        values = _numbers(X, "X")
    if y is None:
        return Block(values, None, [])
    columns = y[:, None] if y.ndim == 1 else y
    if role == "targets":
        return Block(values, _numbers(columns, "y"), [])
    return Block(values, None, [_labels(column) for column in columns.T])


def _numbers(values: Any, name: str) -> Array:
    try:
        if values.dtype == object:
            values = np.frompyfunc(lambda value: np.nan if _is_missing(value) else value, 1, 1)(values)
        if np.ma.isMaskedArray(values):
            values = np.ma.filled(values.astype(np.float64), np.nan)
        return np.require(values, np.float64, ("C", "A"))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold only numbers, with NaN for a missing one: {error}") from None


def _is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType"


def label_text(value: Any) -> str | None:
    """As a file's reader spells it, so that 1.0 and 1 are one class. A missing label has none."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float):
        return None if value != value else str(int(value)) if value.is_integer() else repr(value)
    if isinstance(value, bytes):
        return _composed(value.decode())
    return None if _is_missing(value) else _composed(str(value))


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _labels(column: Array) -> tuple[list[str], Array]:
    if column.dtype == object:
        distinct, positions = column, np.arange(len(column))
    else:
        distinct, positions = np.unique(column, return_inverse=True)
    names: dict[str, int] = {}
    texts = map(label_text, distinct.tolist())
    codes = [_NO_LABEL if text is None else names.setdefault(text, len(names)) for text in texts]
    return list(names), np.array(codes, np.uint32)[positions]


def label_values(texts: Sequence[str], like: np.dtype[Any] | None = None) -> Array:
    """Labels in the type that they were given in. If that is unknown, numbers where all look like numbers."""
    names = np.array(texts)
    if like is not None and like.kind in "USO":
        return names.astype(like.kind)
    if set(texts) <= {"False", "True"} and (like is None or like.kind == "b"):
        return np.asarray(names == "True")
    for kind in (np.int64, np.float64) if like is None else (like,):
        try:
            numbers = names.astype(kind)
        except (ValueError, OverflowError):
            continue
        if list(map(label_text, numbers.tolist())) == list(texts):
            return numbers
    return names


def values_of(table: Dataset) -> Array:
    """Brings a table's values into this process."""
    return np.concatenate([np.empty((0, len(table.columns))), *(values for values, _ in table.fetch())])


def labels_of(table: Dataset, classes: Array) -> Array:
    """Brings a table's first labels into this process, as elements of `classes`. A missing one is `None`."""
    position = {label_text(value): index for index, value in enumerate(classes.tolist())}
    found = [np.empty(0, np.intp)]
    for _, [(names, codes), *_] in table.fetch():
        known = np.array([*(position[label_text(name)] for name in names), len(classes)], np.intp)
        found.append(known[np.nan_to_num(codes, nan=len(names)).astype(np.intp)])
    positions = np.concatenate(found)
    options = np.array([*classes.tolist(), None], object) if (positions == len(classes)).any() else classes
    return np.asarray(options[positions])
