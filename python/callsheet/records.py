"""Record files of named, typed tensors, and the feeder that turns them into batches for trainers.

For example::

    from callsheet.records import Plan, RecordWriter

    with RecordWriter("train.records") as writer:
        writer.write_sample(x=[0.5, 2.0], y=1)
    for batch in Plan("train.records", epochs=3, shuffle=7).feed():
        print(batch["x"], batch["y"])
"""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from callsheet import _native
from callsheet._paths import absolute
from callsheet.files import File, _Columns, _request
from callsheet.learn._inputs import Array, Path, log_notes, opening

__all__ = ["Batch", "Feeder", "Field", "Plan", "Ragged", "RecordFile", "RecordWriter", "convert", "distinct", "inspect"]

_DTYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(f"{name[0]}{int(name[1:]) // 8}") for name in ("u8", "u32", "u64", "i32", "i64", "f32", "f64")
}
_TYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
#: The types that hold NumPy's other numbers.
_WIDER = {"bool": "uint8", "int8": "int32", "int16": "int32", "uint16": "uint32", "float16": "float32"}


def _type_name(dtype: DTypeLike) -> str:
    if (name := _TYPE_NAMES.get(np.dtype(dtype))) is None:
        raise TypeError(f"a field cannot hold {np.dtype(dtype)}; use one of {', '.join(map(str, _TYPE_NAMES))}")
    return name


@dataclasses.dataclass(frozen=True)
class Field:
    """A named series of rows. At level 0 there is one for each sample; one of a higher level is shared by several."""

    name: str
    dtype: DTypeLike = "float32"
    _: dataclasses.KW_ONLY
    level: int = 0
    is_count: bool = False
    #: That of a row, with `None` for a length that varies. Unless it is declared, the writer notes what it sees.
    shape: Sequence[int | None] | None = None
    #: What its positions or codes stand for, such as the names of columns or classes.
    names: Sequence[str] = ()

    @classmethod
    def count(cls, name: str, level: int) -> Self:
        """For each row of a level above 0, how many rows of the level below it covers."""
        return cls(name, "uint32", level=level, is_count=True, shape=())


def _to_json(fields: Sequence[Field]) -> str:
    return json.dumps([{**vars(field), "dtype": None, "type": _type_name(field.dtype)} for field in fields])


def _from_json(text: str) -> list[Field]:
    def field(name: str, type: str, shape: list[int | None] | None, names: list[str], **rest: Any) -> Field:
        return Field(name, _DTYPES[type], shape=tuple(shape or ()), names=tuple(names), **rest)

    return [field(**described) for described in json.loads(text)]


class RecordWriter:
    """Writes samples to a file, which appears, whole, at `finish` or at the end of a `with` block that raised nothing.

    Without `fields`, the first sample gives their names and types. A refused sample leaves no trace.
    """

    def __init__(self, path: Path, fields: Sequence[Field] | None = None) -> None:
        self._path = absolute(path)
        self._dtypes: dict[str, np.dtype[Any]] = {}
        self._writer = None if fields is None else self._start(fields)

    def _start(self, fields: Sequence[Field]) -> _native.RecordWriter:
        writer = _native.RecordWriter(self._path, _to_json(fields))
        self._dtypes = {field.name: np.dtype(field.dtype) for field in fields}
        return writer

    def write_sample(self, values: Mapping[str, ArrayLike] | None = None, /, **more: ArrayLike) -> None:
        """Writes one sample: a row of any shape for each field."""
        self._write({**(values or {}), **more}, is_record=False)

    def write_record(self, values: Mapping[str, ArrayLike] | None = None, /, **more: ArrayLike) -> None:
        """Writes several samples. The first axis of each value runs over the rows of its field."""
        self._write({**(values or {}), **more}, is_record=True)

    def _write(self, values: Mapping[str, ArrayLike], is_record: bool) -> None:
        arrays = {name: np.asarray(value) for name, value in values.items()}
        writer = self._writer or self._start(
            [Field(name, _WIDER.get(array.dtype.name, array.dtype)) for name, array in arrays.items()]
        )
        if unknown := arrays.keys() - self._dtypes:
            raise ValueError(f"there is no field {min(unknown)!r}; the fields are {list(self._dtypes)}")
        cast = {name: _cast(name, array, self._dtypes[name]) for name, array in arrays.items()}
        writer.write([(name, _TYPE_NAMES[x.dtype], x.shape, x.tobytes()) for name, x in cast.items()], is_record)
        self._writer = writer

    def finish(self) -> None:
        """Completes the file, and gives it its name."""
        if self._writer is None:
            raise ValueError("no sample was written, so the fields are unknown; give them to the RecordWriter")
        self._writer.close(True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is None:
            self.finish()
        elif self._writer is not None:
            self._writer.close(False)


def _cast(name: str, array: Array, dtype: np.dtype[Any]) -> Array:
    """A real number may be rounded, but no other value changes."""
    if array.dtype == dtype:
        return array
    if array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            cast = array.astype(dtype)
        if np.array_equal(*((np.isinf(cast), np.isinf(array)) if dtype.kind == "f" else (cast, array))):
            return cast
    raise ValueError(f"{name!r} has {array.dtype} values that its field's {dtype} cannot hold")


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Ragged:
    """Rows that differ in shape. Indexing gives one as an array."""

    #: The numbers of all rows, one after another.
    values: Array
    #: Where each row starts among them, and the last one ends.
    offsets: Array
    shapes: Array

    def __len__(self) -> int:
        return len(self.shapes)

    def __getitem__(self, row: int) -> Array:
        row = range(len(self))[row]
        return self.values[self.offsets[row] : self.offsets[row + 1]].reshape(self.shapes[row].tolist())


class Batch(dict[str, Any]):
    """Each field's rows by its name: an array whose first axis runs over them, or a `Ragged`."""

    def __init__(self, epoch: int, samples: int, counts: Mapping[int, str]) -> None:
        self.epoch, self.samples, self._counts = epoch, samples, counts

    def parents(self, level: int) -> Array:
        """For each row of the level below, the row of this one that covers it: the counts [2, 1] give [0, 0, 1]."""
        if level not in self._counts:
            raise ValueError(f"level {level} has no counts")
        counts = self[self._counts[level]]
        return np.repeat(np.arange(len(counts)), counts)


def distinct(ids: ArrayLike) -> tuple[Array, Array]:
    """The distinct ids in the order first seen, and for each id its position among them."""
    found, first, positions = np.unique(ids, return_index=True, return_inverse=True)
    order = np.argsort(first)
    return found[order], np.argsort(order)[positions]


@dataclasses.dataclass(frozen=True)
class Plan:
    """Which record files to go through, how often and in what batches. It can be passed to tasks."""

    #: Files, folders or patterns, which every trainer must see.
    files: Path | Sequence[Path]
    _: dataclasses.KW_ONLY
    epochs: int = 1
    batch_size: int = 128
    #: A seed, which gives each epoch an order of its own. `None` or `False` keeps the order of the files.
    shuffle: int | None = None
    shuffle_bytes: int = 8 << 20
    prefetch_bytes: int = 4 << 20

    def __post_init__(self) -> None:
        files = [self.files] if isinstance(self.files, str | os.PathLike) else self.files
        object.__setattr__(self, "files", tuple(map(absolute, files)))
        object.__setattr__(self, "shuffle", None if self.shuffle is False else self.shuffle)
        for name in ("epochs", "batch_size", "shuffle", "shuffle_bytes", "prefetch_bytes"):
            if (getattr(self, name) or 0) < 0:
                raise ValueError(f"{name} cannot be negative")

    def feed(self, trainer: int = 0, trainers: int = 1) -> Feeder:
        """Starts reading the share of one of so many trainers. In each epoch, every sample goes to exactly one."""
        with opening():
            return Feeder(_native.Feeder(self, trainer, trainers))


class Feeder(Iterator[Batch]):
    """One trainer's batches, which a thread reads ahead. The last of each epoch may be short."""

    def __init__(self, native: _native.Feeder) -> None:
        self._native = native
        self.fields = _from_json(native.fields)
        self.samples_per_epoch = native.samples_per_epoch
        self._counts = {field.level: field.name for field in self.fields if field.is_count}

    def __next__(self) -> Batch:
        if (parts := self._native.next()) is None:
            raise StopIteration
        epoch, samples, tensors = parts
        batch = Batch(epoch, samples, self._counts)
        for field, (rows, memory, ragged) in zip(self.fields, tensors, strict=True):
            if ragged is None:
                shape: Any = (rows, *(field.shape or ()))
                batch[field.name] = np.ndarray(shape, field.dtype, memory)
            else:
                offsets, shapes = np.frombuffer(ragged[0], np.intp), np.frombuffer(ragged[1], np.uint32)
                batch[field.name] = Ragged(
                    values=np.frombuffer(memory, field.dtype), offsets=offsets, shapes=shapes.reshape(rows, -1)
                )
        return batch


@dataclasses.dataclass(frozen=True, kw_only=True)
class RecordFile:
    """What a record file holds."""

    path: Path
    samples: int
    bytes: int
    fields: list[Field]


def inspect(path: Path, *, verify: bool = True) -> RecordFile:
    """Describes a record file. With `verify` it reads all of it, and names the first place that is damaged."""
    with opening():
        samples, size, fields = _native.inspect_records(path, verify)
    return RecordFile(path=path, samples=samples, bytes=size, fields=_from_json(fields))


def convert(
    file: Path | File, out: Path, *, target: _Columns = None, label: _Columns = None, dtype: DTypeLike = "float32"
) -> RecordFile:
    """Makes a record file from a table, with a sample for each row, as `callsheet records convert` does."""
    with opening():
        notes = _native.convert_to_records(*_request(file, target, label), out, _type_name(dtype))
    log_notes(notes)
    return inspect(out, verify=False)
