"""Names a stretch of a program, and so the work that it submits."""

from __future__ import annotations

import contextlib
import sys
import uuid
from collections.abc import Iterator
from contextvars import ContextVar

from callsheet import _context
from callsheet._native import Options

#: The tags of the spans that this thread or coroutine is in, outermost first, and their ids.
current: ContextVar[tuple[tuple[str, ...], tuple[str, ...]]] = ContextVar("span", default=((), ()))


@contextlib.contextmanager
def span(*tags: str) -> Iterator[str]:
    """Puts the `with` block in a span for each tag, each inside the one before, and gives the id of the last.

    The dashboard shows what is submitted there under `tag/name`. Under `callsheet.as_distributed` it is also
    Dask's annotation `span`.
    """
    if not tags or not all(isinstance(tag, str) for tag in tags):
        raise ValueError("span takes at least one tag, and each is a text, as in span('load')")
    outer_tags, outer_ids = current.get()
    name, ids = outer_tags + tags, outer_ids + tuple(str(uuid.uuid4()) for _ in tags)
    # Dask's dataframes warn of any annotation.
    outer, dask = current.set((name, ids)), sys.modules.get("dask") if _context.is_distributed else None
    try:
        with dask.annotate(span={"name": name, "ids": ids}) if dask else contextlib.nullcontext():
            yield ids[-1]
    finally:
        current.reset(outer)


def tagged(options: Options) -> Options:
    """The options, for work in the spans that this thread or coroutine is in."""
    tags = current.get()[0]
    return options.in_span("/".join(tags)) if tags else options
