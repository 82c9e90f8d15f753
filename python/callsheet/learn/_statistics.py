"""Moments, covariances and factorisations."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from callsheet._client.client import Client
from callsheet._native import Dataset, Fitted, Learn
from callsheet.learn import _inputs
from callsheet.learn._base import Saved, warn_of_dropped
from callsheet.learn._inputs import Array, Path


class Table(Saved):
    """The numbers of any table, in this process, to look at or to save."""

    columns: list[str]
    values: Array

    def __init__(self, X: Any) -> None:
        self._adopt(Learn.table(_inputs.dataset(X)))

    def _describe(self, attributes: dict[str, Any]) -> None:
        self.columns = attributes["columns"]
        self.values = np.concatenate([np.empty((0, len(self.columns))), *(own for own, _ in attributes["blocks"])])

    def _scatter_table(self, client: Client) -> Dataset:
        return Learn.scatter(client._connection, self._fitted)

    def __repr__(self) -> str:
        return f"<Table of {len(self.values)} rows and {len(self.columns)} columns>"


class _Summary(Saved):
    columns: list[str]
    rows: int

    def _describe(self, attributes: dict[str, Any]) -> None:
        for name in attributes.keys() & {"count", "counts", "missing"}:
            attributes[name] = attributes[name].astype(np.int64)
        super()._describe(attributes)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.rows} rows and {len(self.columns)} columns>"


class Moments(_Summary):
    """Each figure has an element for each column. Variances are over n - 1."""

    count: Array
    missing: Array
    minimum: Array
    maximum: Array
    sum: Array
    sum_of_squares: Array
    centred_sum_of_squares: Array
    mean: Array
    second_raw_moment: Array
    variance: Array
    standard_deviation: Array
    #: The standard deviation over the mean.
    variation: Array

    def __getitem__(self, column: str) -> dict[str, float]:
        """The figures of the column with this name."""
        if column not in self.columns:
            raise KeyError(column)
        index = self.columns.index(column)
        return {name: getattr(self, name)[index].item() for name in Moments.__annotations__}


class Covariance(_Summary):
    """Each pair of columns uses the rows in which both have a value, as in pandas."""

    means: Array
    #: The rows that each pair shares.
    counts: Array
    covariance: Array
    correlation: Array


class _Factors(_Summary):
    dropped_rows: int
    #: The columns that those before them reproduce, up to rounding.
    dependent_columns: list[str]
    #: Upper triangular, with no negative number on its diagonal.
    r: Array
    _tall: Array | None = None

    @property
    def rank(self) -> int:
        """The number of columns that are not dependent."""
        return len(self.columns) - len(self.dependent_columns)

    def _adopt(self, fitted: Fitted) -> Self:
        self._tall = None
        return super()._adopt(fitted)

    @classmethod
    def _of(cls, X: Any, tall: bool | Path) -> Self:
        data, is_svd = _inputs.dataset(X), cls is SVD
        fitted, table = Learn.factor_tall(data, is_svd) if tall else (Learn.factor(data, is_svd), None)
        factors: Self = cls._restore(fitted)
        warn_of_dropped(factors.rows, factors.dropped_rows, 3)
        if table is not None and isinstance(tall, bool):
            factors._tall = _inputs.values_of(table)
        elif table is not None and not isinstance(tall, bool):
            table.write(tall)
        return factors


class QR(_Factors):
    """`X = q @ r`."""

    @property
    def q(self) -> Array | None:
        """Only if it was asked for. It is neither saved nor merged."""
        return self._tall


class SVD(_Factors):
    """`X = u * singular_values @ v.T`."""

    singular_values: Array
    v: Array

    @property
    def u(self) -> Array | None:
        """Only if it was asked for. It is neither saved nor merged."""
        return self._tall


def moments(X: Any) -> Moments:
    """The low-order moments of each column, with missing values skipped."""
    result: Moments = Moments._restore(Learn.moments(_inputs.dataset(X)))
    return result


def covariance(X: Any) -> Covariance:
    """The means, covariances and correlations of the columns."""
    result: Covariance = Covariance._restore(Learn.covariance(_inputs.dataset(X)))
    return result


def qr(X: Any, *, q: bool | Path = False) -> QR:
    """Factors the complete rows. `q=True` brings Q into this process, and a path writes it as CSV or `.npy`."""
    return QR._of(X, q)


def svd(X: Any, *, u: bool | Path = False) -> SVD:
    """Decomposes the complete rows, without centring. `u` is as `q` is for `qr`."""
    return SVD._of(X, u)
