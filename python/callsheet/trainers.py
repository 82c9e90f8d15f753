"""Models that are trained by their gradients, with the habits of `callsheet.learn`.

For example::

    from callsheet.trainers import LogisticRegression

    model = LogisticRegression().fit("wine.csv", "quality")
    print(model.score("wine.csv"))

Settings that are left at `None` are chosen from the model and the size of the data. The loss is live on the dashboard.
"""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from callsheet._native import Block, Dataset, Fitted, Trainers
from callsheet.learn import _inputs
from callsheet.learn._base import Classifier, Estimator, warn_of_dropped
from callsheet.learn._inputs import Array
from callsheet.learn._parameters import count_of, real_of, refuse_options, seed_of

__all__ = ["LogisticRegression", "MLPClassifier", "MatrixFactorization"]

_BLOCK_RATINGS = 1 << 18


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class _Trained(Estimator):
    """The settings and the results that all three have."""

    epochs: int | None = None
    #: The most rows in one step of one trainer.
    batch_size: int | None = None
    #: Adam's at the start. It falls evenly to zero.
    learning_rate: float | None = None
    trainers: int | None = None
    #: `asynchronous`, `bounded:STEPS`, `synchronous` or `averaged`.
    consistency: str | None = None
    #: Whether the run survives the death of a worker. Without it steps are faster.
    durable: bool = True
    random_state: Any = 0

    #: Each epoch's mean loss, without the penalty, and the last of those.
    loss_curve_: list[float] = dataclasses.field(init=False)
    loss_: float = dataclasses.field(init=False)
    #: The epochs, and the pushes of all trainers.
    n_iter_: int = dataclasses.field(init=False)
    n_updates_: int = dataclasses.field(init=False)

    def _settings(self) -> dict[str, Any]:
        counts = {name: getattr(self, name) for name in ("epochs", "batch_size", "trainers")}
        return {name: None if value is None else count_of(name, value) for name, value in counts.items()} | {
            "learning_rate": None if self.learning_rate is None else real_of("learning_rate", self.learning_rate),
            "consistency": None if self.consistency is None else str(self.consistency),
            "durable": bool(self.durable),
            "seed": seed_of(self.random_state),
        }


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class LogisticRegression(_Trained, Classifier):
    """A linear classifier of two classes or more. `l2` is the penalty on the weights of the scaled columns.

    It is fitted by L-BFGS, and warns unless it ends within 0.1% of its optimum. Any setting of training by steps, such
    as `epochs`, selects that instead.
    """

    l2: float = 1.0
    #: The most iterations of L-BFGS, each of which is a pass over the rows. The default is 1,000.
    max_iter: int | None = None

    #: Whether it is known to be that near, or `None` if steps were asked for.
    converged_: bool | None = dataclasses.field(init=False)
    #: For the columns as they were given. Two classes have one row, which is for the second.
    coef_: Array = dataclasses.field(init=False)
    intercept_: Array = dataclasses.field(init=False)

    def _fit(self, data: Dataset) -> Fitted:
        iterations = None if self.max_iter is None else count_of("max_iter", self.max_iter)
        fitted = Trainers.logistic(data, real_of("l2", self.l2), iterations, self._settings())
        if warning := fitted.attributes()["warning"]:
            warnings.warn(warning, stacklevel=4)
        return fitted

    def _describe(self, attributes: dict[str, Any]) -> None:
        [(weights, biases)] = attributes["layers"]
        super()._describe(
            {**attributes, "coef_": weights.T, "intercept_": biases, "converged_": attributes["converged"]}
        )


@dataclasses.dataclass(eq=False, repr=False)
class MLPClassifier(_Trained, Classifier):
    """A network of dense layers. `activation` is `relu` or `tanh`, and `l2` is the penalty on the weights."""

    hidden_layer_sizes: Sequence[int] | int = (128, 64)
    activation: str = "relu"
    l2: float = dataclasses.field(default=1.0, kw_only=True)

    #: Each layer's weights, with a row for each input, and its biases.
    coefs_: list[Array] = dataclasses.field(init=False)
    intercepts_: list[Array] = dataclasses.field(init=False)

    def _fit(self, data: Dataset) -> Fitted:
        hidden = [count_of("a layer's size", units) for units in np.ravel(self.hidden_layer_sizes).tolist()]
        return Trainers.network(data, hidden, str(self.activation), real_of("l2", self.l2), self._settings())

    @classmethod
    def _parameters_of(cls, attributes: dict[str, Any]) -> dict[str, Any]:
        hidden = tuple(len(biases) for _, biases in attributes["layers"][:-1])
        return {"hidden_layer_sizes": hidden, "activation": attributes["activation"]}

    def _describe(self, attributes: dict[str, Any]) -> None:
        weights, biases = map(list, zip(*attributes["layers"], strict=True))
        super()._describe({**attributes, "coefs_": weights, "intercepts_": biases})


@dataclasses.dataclass(eq=False, repr=False)
class MatrixFactorization(_Trained):
    """Predicts a rating as a mean, plus a user's bias and an item's, plus the product of up to `rank` factors.

    `X` has two columns of ids, which may be text: the user and the item. Of a file those are the `columns` of a `File`,
    and `y` names the column of ratings. By default they are found as by `callsheet fit factors`.
    """

    _role = "targets"

    rank: int = 16

    mean_: float = dataclasses.field(init=False)
    #: The ids, in the order of the biases and of the factors' rows.
    users_: Array = dataclasses.field(init=False)
    items_: Array = dataclasses.field(init=False)
    user_biases_: Array = dataclasses.field(init=False)
    item_biases_: Array = dataclasses.field(init=False)
    user_factors_: Array = dataclasses.field(init=False)
    item_factors_: Array = dataclasses.field(init=False)

    @classmethod
    def _parameters_of(cls, attributes: dict[str, Any]) -> dict[str, Any]:
        return {"rank": attributes["user_factors_"].shape[1]}

    def _describe(self, attributes: dict[str, Any]) -> None:
        self._columns: list[str] = attributes["columns"]
        ids = {name: _inputs.label_values(attributes[name]) for name in ("users_", "items_")}
        super()._describe({**attributes, **ids, "n_features_in_": 2})

    def fit(self, X: Any, y: Any = None, **options: None) -> Self:
        """Fits the complete rows."""
        refuse_options(options)
        data = _ratings(X, _required(X, y, _Usual("rating")), (_Usual("user"), _Usual("item")))
        self._adopt(Trainers.factors(data, count_of("rank", self.rank), self._settings()))
        warn_of_dropped(self.n_samples_, self.n_dropped_, 2)
        return self

    def _rows(self, X: Any) -> Dataset:
        return self._pairs(X, None)

    def _pairs(self, X: Any, y: Any) -> Dataset:
        data = _ratings(X, y, self._columns[:2], self._native())
        note = Trainers.unseen(self._native(), data)
        _inputs.log_notes([note] if note else [])
        return data

    def predict(self, X: Any) -> Array:
        """Each pair's rating, or NaN if an id is missing. An id that was not seen has a bias and factors of zero."""
        return _inputs.values_of(self._predictions(X))[:, 0]

    def score(self, X: Any, y: Any = None) -> float:
        """R² on the complete rows."""
        fitted = self._native()
        [(rmse, share)] = fitted.errors(self._pairs(X, _required(X, y, self._columns[2])))
        return share if np.isfinite(share) else float(rmse == 0)


@dataclasses.dataclass(frozen=True)
class _Usual:
    """The column that `callsheet fit factors` would take for the user, the item or the rating."""

    usual: str


def _required(X: Any, y: Any, usual: str | _Usual) -> Any:
    if y is None and not _inputs.is_file(X):
        raise ValueError("this estimator requires y to be passed, but the target y is None")
    return usual if y is None else y


def _ratings(X: Any, y: Any, usual: Sequence[str | _Usual], model: Fitted | None = None) -> Dataset:
    """Users and items as labels, and any ratings as the target. `usual` are the columns of a file that names none."""
    link = _inputs.client()._connection
    if _inputs.is_file(X):
        file = _inputs.file_for(X, model, keep_empty_rows=y is None)
        pair = usual if file.columns is None else file.columns
        if len(pair) != 2 or not isinstance(y, str | int | _Usual | None):
            raise ValueError("a file's `columns` are the user's and the item's, and y names the column of ratings")
        with _inputs.opening():
            table = Dataset.read(link, dataclasses.replace(file, columns=()), [] if y is None else [y], pair)
        _inputs.log_notes(table.notes)
        return table
    if len(np.shape(X)) != 2 or np.shape(X)[1] != 2:
        raise ValueError(f"X must have two columns, the user and the item, but has the shape {np.shape(X)}")
    # A frame's columns are taken one by one, lest large integers be rounded to fit floats beside them.
    ids = [np.asarray(X[name]) for name in X.columns] if hasattr(X, "columns") else list(np.asarray(X).T)
    names = [str(name) for name in X.columns] if hasattr(X, "columns") else ["user", "item"]
    ratings = None if y is None else _inputs._numbers(np.asanyarray(y), "y")
    if ratings is not None and ratings.shape != ids[0].shape:
        raise ValueError(f"X has {len(ids[0])} rows, but y has the shape {ratings.shape}")
    blocks = []
    for start in range(0, max(len(ids[0]), 1), _BLOCK_RATINGS):
        span = slice(start, start + _BLOCK_RATINGS)
        labels = [_inputs._labels(column[span]) for column in ids]
        block = Block(np.empty((len(ids[0][span]), 0)), None if ratings is None else ratings[span, None], labels)
        blocks.append(link.scatter_retained(block))
    targets = [] if y is None else [y.name if isinstance(getattr(y, "name", None), str) else "rating"]
    return Dataset.of_blocks(link, blocks, ([], targets, names), False)
