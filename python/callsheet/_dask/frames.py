"""Shuffles a dataframe by one exchange.

A frame is slow to make and to pickle, and there is a piece for every pair of partitions. So where a partition is the
pandas frame that its metadata describes, its pieces are only slices of its columns.
"""

from __future__ import annotations

import itertools
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from dask.task_spec import Task, TaskRef

from callsheet._dask.compat import FrameShuffle, join_frames, split_frame
from callsheet._dask.exchange import Share, gather, take


class _Layout(NamedTuple):
    meta: Any
    #: It has the number of each row's destination, and so need not travel.
    column: str
    count: int  # type: ignore[assignment]
    ignores_index: bool


def layer(shuffle: FrameShuffle) -> dict[Any, Any]:
    layout = _Layout(shuffle.meta, shuffle.column, shuffle.count, shuffle.ignores_index)
    wanted = range(shuffle.count) if shuffle.wanted == list(range(shuffle.count)) else shuffle.wanted
    gathered = f"gather-{shuffle.name}", 0
    splits = [(f"split-{shuffle.name}", number) for _, number in shuffle.sources]
    tasks: dict[Any, Any] = {
        key: Task(key, _split, TaskRef(source), layout, wanted)
        for key, source in zip(splits, shuffle.sources, strict=True)
    }
    tasks.update(gather(gathered, splits))
    for part, destination in enumerate(wanted):
        key = shuffle.name, part
        tasks[key] = Task(key, _join, take(Share(gathered, part, len(wanted))), layout, destination)
    return tasks


def _arrays(frame: Any, layout: _Layout) -> list[Any]:
    """The levels of the index, and then the columns."""
    # pandas would take a level's number for another's name.
    index = frame.index.set_names([None] * frame.index.nlevels)
    levels = [] if layout.ignores_index else map(index.get_level_values, range(index.nlevels))
    columns = (column for name, column in frame.items() if not _is_routing(name, layout))
    return [each.to_numpy() if isinstance(each.dtype, np.dtype) else each.array for each in (*levels, *columns)]


def _is_routing(name: Any, layout: _Layout) -> bool:
    return isinstance(name, str) and name == layout.column


def _is_raw(array: Any) -> bool:
    return isinstance(array, np.ndarray) and not array.dtype.hasobject


def _is_as_described(frame: Any, layout: _Layout) -> bool:
    meta = layout.meta
    return (
        type(frame) is type(meta) is pd.DataFrame
        and not frame.attrs
        and frame.flags.allows_duplicate_labels
        and frame.columns.nlevels == 1
        and frame.columns.identical(meta.columns)
        and (layout.ignores_index or frame.index.names == meta.index.names)
        and (layout.ignores_index or isinstance(frame.index, pd.MultiIndex) == isinstance(meta.index, pd.MultiIndex))
    )


def _split(frame: Any, layout: _Layout, wanted: Sequence[int]) -> list[Any]:
    """A piece is a frame, or its number of rows with its arrays, or `None` for no rows."""
    arrays = _arrays(frame, layout) if _is_as_described(frame, layout) else None
    if arrays is None or [each.dtype for each in arrays] != [each.dtype for each in _arrays(layout.meta, layout)]:
        pieces = split_frame(frame, layout.column, layout.count, layout.ignores_index)
        return [pieces[destination] for destination in wanted]
    # NumPy sorts short integers by radix.
    destinations = (frame[layout.column].to_numpy() % layout.count).astype(np.min_scalar_type(layout.count))
    order = np.argsort(destinations, kind="stable")
    ends = [0, *np.bincount(destinations, minlength=layout.count).cumsum().tolist()]
    cuts = [slice(ends[destination], ends[destination + 1]) for destination in wanted]
    columns = [_slices(array.take(order), cuts) for array in arrays]
    rows = zip(cuts, *columns, strict=True)
    return [(cut.stop - cut.start, *slices) if cut.stop > cut.start else None for cut, *slices in rows]


def _slices(array: Any, cuts: Sequence[slice]) -> list[Any]:
    if not _is_raw(array):
        return [array[cut] if cut.stop > cut.start else None for cut in cuts]
    raw, width = memoryview(array.view(np.uint8)), array.itemsize
    return [pickle.PickleBuffer(raw[cut.start * width : cut.stop * width]) for cut in cuts]


def _join(pieces: list[Any], layout: _Layout, destination: int) -> Any:
    pieces = [piece for piece in pieces if piece is not None]
    if pieces and all(map(_are_arrays, pieces)):
        return _frame(pieces, layout, destination)
    runs = [(are_arrays, list(run)) for are_arrays, run in itertools.groupby(pieces, _are_arrays)]
    frames = [
        frame for are_arrays, run in runs for frame in ([_frame(run, layout, destination)] if are_arrays else run)
    ]
    empty = layout.meta.reset_index(drop=True) if layout.ignores_index else layout.meta
    return join_frames(frames or [empty], layout.ignores_index)


def _are_arrays(piece: Any) -> bool:
    return type(piece) is tuple


def _frame(pieces: list[tuple[Any, ...]], layout: _Layout, destination: int) -> Any:
    lengths, *slices = zip(*pieces, strict=True)
    meta, length = layout.meta, sum(lengths)
    arrays = [_concatenate(*pair) for pair in zip(slices, _arrays(meta, layout), strict=True)]
    level_count = 0 if layout.ignores_index else meta.index.nlevels
    rest = iter(arrays[level_count:])
    columns = (
        np.full(length, destination, np.min_scalar_type(layout.count)) if _is_routing(name, layout) else next(rest)
        for name in meta.columns
    )
    # Without its dtype, pandas would infer another for an array of objects.
    frame = pd.DataFrame(
        {at: pd.Series(each, dtype=each.dtype, copy=False) for at, each in enumerate(columns)}, copy=False
    )
    frame.columns = meta.columns
    levels = [pd.Index(each, dtype=each.dtype, copy=False, tupleize_cols=False) for each in arrays[:level_count]]
    if levels:
        index = pd.MultiIndex.from_arrays(levels) if isinstance(meta.index, pd.MultiIndex) else levels[0]
        frame.index = index.set_names(meta.index.names)
    return frame


def _concatenate(slices: Sequence[Any], like: Any) -> Any:
    if _is_raw(like):
        return np.concatenate([np.frombuffer(each, like.dtype) for each in slices])
    return np.concatenate(slices) if isinstance(like, np.ndarray) else type(slices[0])._concat_same_type(slices)
