"""Rechunks an array by exchanges: one for each set of old blocks that go to the same new ones."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from callsheet._dask.compat import join_blocks, overlaps
from callsheet._dask.exchange import Share, gather, take

#: With fewer pieces than this for each old or new block, Dask's task for each piece costs less.
_PIECES_PER_BLOCK_MIN = 4


class _Band(NamedTuple):
    """Neighbouring old chunks of one axis that go to the same new ones."""

    old: list[int]
    new: tuple[int, ...]


def by_exchange(x: Any, chunks: tuple[tuple[int, ...], ...]) -> Any:
    """`None` if an exchange would not pay."""
    # Sizes that are unknown are NaN.
    if not all(size > 0 for axis in (*x.chunks, *chunks) for size in axis):
        return None
    axes = overlaps(x.chunks, chunks)
    pieces = math.prod(sum(map(len, axis)) for axis in axes)
    if pieces < _PIECES_PER_BLOCK_MIN * (x.npartitions + math.prod(map(len, chunks))):
        return None
    token = tokenize(x, chunks, "exchange")
    cuts = [_cuts_by_old_chunk(axis) for axis in axes]
    runs = [{old: _runs(by_new.values()) for old, by_new in axis.items()} for axis in cuts]
    layer: dict[Any, Any] = {}
    shares: dict[tuple[int, ...], list[tuple[Task, list[int], list[int]]]] = {}
    for number, bands in enumerate(itertools.product(*map(_bands, cuts))):
        gathered, sources = (f"rechunk-gather-{token}", number), []
        for old in itertools.product(*(band.old for band in bands)):
            sources.append(key := (f"rechunk-split-{token}", *old))
            own = [axis[index] for axis, index in zip(runs, old, strict=True)]
            layer[key] = Task(key, _split, TaskRef((x.name, *old)), own)
        layer.update(gather(gathered, sources))
        starts, counts = [band.old[0] for band in bands], [len(band.old) for band in bands]
        targets = list(itertools.product(*(band.new for band in bands)))
        for part, new in enumerate(targets):
            shares.setdefault(new, []).append((take(Share(gathered, part, len(targets))), starts, counts))
    name = f"rechunk-merge-{token}"
    for new, taken in shares.items():
        boxes = [(starts, counts) for _, starts, counts in taken]
        layer[name, *new] = Task((name, *new), _join, boxes, *(share for share, _, _ in taken))
    return type(x)(HighLevelGraph.from_collections(name, layer, dependencies=[x]), name, chunks, meta=x)


def _cuts_by_old_chunk(axis: list[list[tuple[int, slice]]]) -> dict[int, dict[int, slice]]:
    """For each old chunk, the slice that each new one takes."""
    cuts: dict[int, dict[int, slice]] = {}
    for new, taken in enumerate(axis):
        for old, cut in taken:
            cuts.setdefault(old, {})[new] = cut
    return cuts


def _bands(cuts: dict[int, dict[int, slice]]) -> list[_Band]:
    return [_Band(list(old), new) for new, old in itertools.groupby(cuts, lambda index: tuple(cuts[index]))]


def _runs(cuts: Iterable[slice]) -> list[tuple[int, int]]:
    """Neighbouring slices as lengths with their repeats, so that a task's size does not grow with its pieces."""
    return [(length, len(list(same))) for length, same in itertools.groupby(cut.stop - cut.start for cut in cuts)]


def _slices(runs: list[tuple[int, int]]) -> list[slice]:
    ends = itertools.accumulate((length for length, repeats in runs for _ in range(repeats)), initial=0)
    return list(itertools.starmap(slice, itertools.pairwise(ends)))


def _split(block: Any, runs: list[list[tuple[int, int]]]) -> list[Any]:
    pieces = [block[index] for index in itertools.product(*map(_slices, runs))]
    # Only a contiguous array is pickled without further copies.
    return [np.ascontiguousarray(piece) for piece in pieces] if type(block) is np.ndarray else pieces


def _join(boxes: Sequence[tuple[list[int], list[int]]], *shares: list[Any]) -> Any:
    """Each share fills a box of old chunks, which has a first one and a count on each axis."""
    pieces: dict[tuple[int, ...], Any] = {}
    for (starts, counts), share in zip(boxes, shares, strict=True):
        places = itertools.product(*(range(start, start + count) for start, count in zip(starts, counts, strict=True)))
        pieces.update(zip(places, share, strict=True))
    order = sorted(pieces)
    shape = [last - first + 1 for first, last in zip(order[0], order[-1], strict=True)]
    return join_blocks([pieces[place] for place in order], shape)
