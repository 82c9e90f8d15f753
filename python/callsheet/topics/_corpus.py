"""Turns matrices and iterables into chunks of documents for the native trainers."""

from __future__ import annotations

import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from callsheet.learn._inputs import Array, Path
from callsheet.learn._parameters import count_of

#: Each document's number of entries, and all their ids and counts.
Counts: TypeAlias = tuple[Array, Array, Array]

_CHUNK_DOCUMENTS = 256
_DENSE_CHUNK_VALUES = 1 << 22


@dataclasses.dataclass(frozen=True)
class Corpus:
    """Documents, with the reading options of the command line."""

    #: A path, a matrix of counts, or an iterable of texts, of lists of tokens or of lists of `(id, count)`.
    #: Tokens are taken exactly as they are.
    source: Any
    _: dataclasses.KW_ONLY
    format: str | None = None
    #: That of the files which have no byte-order mark. By default UTF-8.
    encoding: str | None = None
    #: A file, or the words in the order of their ids.
    vocabulary: Path | Iterable[str] | None = None
    #: A language such as "de", a file, or the words. By default those of English and of the text's own language,
    #: and none for lists of tokens.
    stop_words: Path | Iterable[str] | None = None
    min_documents: int = 2
    max_words: int = 100_000


class Feed:
    """What the native side reads. As a context, it raises what the source has raised, in place of the native error."""

    def __init__(self, X: Any) -> None:
        corpus = X if isinstance(X, Corpus) else Corpus(X)
        self.format, self.encoding = corpus.format, corpus.encoding
        self.min_documents = count_of("min_documents", corpus.min_documents)
        self.max_words = count_of("max_words", corpus.max_words)
        self.vocabulary, self.stop_words = _words(corpus.vocabulary), _words(corpus.stop_words)
        self.path: Path | None = None
        self.texts: Iterator[list[str | list[str]]] | None = None
        self.counts: Iterator[Counts] | None = None
        self.words: int | None = None
        self._raised: BaseException | None = None
        source = corpus.source
        if isinstance(source, str | os.PathLike):
            self.path = source
        elif len(getattr(source, "shape", ())) == 2:
            self.words, self.counts = source.shape[1], self._watched(_matrix_chunks(source))
        elif isinstance(source, dict):
            raise TypeError("a dict is no corpus; pass its values")
        else:
            self._take(iter(source))

    def _take(self, documents: Iterator[Any]) -> None:
        start, first = [], None
        for document in documents:
            start.append(document if isinstance(document, str) or _is_missing(document) else _items(document))
            if not _is_missing(document) and len(start[-1]):
                first = start[-1][0]
                break
        whole = itertools.chain(start, documents)
        chunks = iter(lambda: list(itertools.islice(whole, _CHUNK_DOCUMENTS)), [])
        if isinstance(first, str) or (first is None and any(isinstance(document, str) for document in start)):
            self.texts = self._watched([_text(document) for document in chunk] for chunk in chunks)
        else:
            self.counts = self._watched(map(_bags, chunks))

    def _watched(self, chunks: Iterator[Any]) -> Iterator[Any]:
        try:
            yield from chunks
        except (Exception, KeyboardInterrupt) as error:
            self._raised = error
            raise

    def __enter__(self) -> Feed:
        return self

    def __exit__(self, *failure: object) -> None:
        if self._raised is not None:
            raise self._raised from self._raised.__cause__


def _words(words: Path | Iterable[str] | None) -> Path | list[str] | None:
    if isinstance(words, dict):
        raise TypeError("give the words as a list, in the order of their ids")
    return words if words is None or isinstance(words, str | os.PathLike) else list(words)


def _is_missing(document: Any) -> bool:
    """A data frame's column has these for an empty cell."""
    return (
        document is None or (isinstance(document, float) and np.isnan(document)) or type(document).__name__ == "NAType"
    )


def _items(document: Any) -> list[Any]:
    # Its keys would be taken for the words, and its counts lost.
    if isinstance(document, Mapping):
        raise TypeError("a dict is no document; give its words, each as often as it occurs, or a list of (id, count)")
    return list(document)


def _text(document: Any) -> str | list[str]:
    """A text, or a list of tokens."""
    if isinstance(document, str):
        return _encodable(document)
    return [] if _is_missing(document) else list(map(_encodable, _items(document)))


def _encodable(text: Any) -> str:
    if not isinstance(text, str):
        raise TypeError(f"a token must be a str, not {text!r}")
    # Lone surrogates cannot be passed on.
    return text if text.isascii() else text.encode(errors="replace").decode()


def _bags(documents: list[Any]) -> Counts:
    bags = [[] if _is_missing(document) else _items(document) for document in documents]
    entries = np.array([entry for bag in bags for entry in bag] or np.empty((0, 2)))
    if entries.ndim != 2 or entries.shape[1] != 2 or entries.dtype.kind not in "iuf":
        raise TypeError("a document is a text, a list of words or a list of (id, count); counts by word need a matrix")
    return _checked([len(bag) for bag in bags], entries[:, 0], entries[:, 1])


def _matrix_chunks(matrix: Any) -> Iterator[Counts]:
    if hasattr(matrix, "__dask_graph__"):
        parts = matrix.rechunk({1: -1}) if hasattr(matrix, "rechunk") else matrix
        for part in parts.partitions:
            yield from _matrix_chunks(part.compute())
    elif hasattr(matrix, "tocsr"):
        matrix = matrix.tocsr()
        for start in range(0, matrix.shape[0], _CHUNK_DOCUMENTS):
            offsets = matrix.indptr[start : start + _CHUNK_DOCUMENTS + 1]
            entries = slice(offsets[0], offsets[-1])
            yield _checked(np.diff(offsets), matrix.indices[entries], matrix.data[entries])
    else:
        matrix = np.asarray(matrix)
        if matrix.dtype.kind not in "biuf":
            raise TypeError("a matrix must hold counts; of a data frame of texts, pass the one column")
        step = max(1, _DENSE_CHUNK_VALUES // max(1, matrix.shape[1]))
        for start in range(0, len(matrix), step):
            block = matrix[start : start + step]
            rows, words = np.nonzero(block)
            yield _checked(np.bincount(rows, minlength=len(block)), words, block[rows, words])


def _checked(lengths: Any, words: Array, counts: Array) -> Counts:
    for name, values in (("id", words), ("count", counts)):
        numbers = values.astype(float)
        wrong = ~((numbers >= 0) & (numbers < 2**32) & (numbers == np.floor(numbers)))
        if wrong.any():
            raise ValueError(
                f"the {name} {values[wrong][0]} is not a whole number from 0; topic models need raw counts"
            )
    return np.array(lengths, np.uint32), words.astype(np.uint32), counts.astype(np.uint32)
