"""What results and estimators share: saving, loading, merging and scikit-learn's protocol."""

from __future__ import annotations

import copy
import importlib
import inspect
import warnings
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from callsheet._native import Dataset, Fitted
from callsheet.learn import _inputs
from callsheet.learn._inputs import Array, Path, Role
from callsheet.learn._parameters import refuse_options

#: The class for each tag. A file chooses among these, and can name no other.
_CLASSES = {
    "table/1": "callsheet.learn:Table",
    "moments/2": "callsheet.learn:Moments",
    "covariance/1": "callsheet.learn:Covariance",
    "qr/1": "callsheet.learn:QR",
    "svd/1": "callsheet.learn:SVD",
    "pca/2": "callsheet.learn:PCA",
    "linear/2": "callsheet.learn:LinearRegression",
    "naive-bayes/2": "callsheet.learn:MultinomialNB",
    "kmeans/2": "callsheet.learn:KMeans",
    "logistic/2": "callsheet.trainers:LogisticRegression",
    "network/2": "callsheet.trainers:MLPClassifier",
    "factors/2": "callsheet.trainers:MatrixFactorization",
    "topic-model/1": "callsheet.topics:LDA",
}


class NotFittedError(ValueError, AttributeError):
    """An estimator was used before `fit`."""


def load(path: Path) -> Any:
    """Reads a saved table, result or model, of whichever kind it is. It runs no code from the file."""
    with _inputs.opening():
        return _restore(Fitted.load(path))


def from_bytes(stored: bytes) -> Any:
    """The same for what `to_bytes` gave."""
    return _restore(Fitted(bytes(stored)))


def _restore(fitted: Fitted) -> Any:
    module, _, name = _CLASSES[fitted.tag].partition(":")
    return getattr(importlib.import_module(module), name)._restore(fitted)


class Saved:
    """A result that can be stored, and merged with that of other rows."""

    _fitted: Fitted

    @classmethod
    def _restore(cls, fitted: Fitted) -> Any:
        return cls.__new__(cls)._adopt(fitted)

    def _adopt(self, fitted: Fitted) -> Self:
        self._describe(fitted.attributes())
        self._fitted = fitted
        return self

    def _describe(self, attributes: dict[str, Any]) -> None:
        """Sets the attributes that the native result gives."""
        vars(self).update(attributes)

    def _native(self) -> Fitted:
        if "_fitted" not in vars(self):
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet; call fit first")
        return self._fitted

    def save(self, path: Path, *, compress: bool = False) -> None:
        """Writes one file, which `load` and the command line read."""
        self._native().save(path, compress)

    def to_bytes(self, *, compress: bool = False) -> bytes:
        """The contents of that file."""
        return self._native().to_bytes(compress)

    def merge(self, other: Self) -> Self:
        """The result of these rows and the other's together. Neither is changed."""
        return copy.copy(self)._adopt(self._native().merge(other._native()))


def warn_of_dropped(rows: int, dropped: int, stacklevel: int) -> None:
    if dropped:
        warnings.warn(f"dropped {dropped} of {rows + dropped} rows for a missing value", stacklevel=stacklevel + 1)


class Estimator(Saved):
    """The base of all models. Its parameters are those of `__init__`, which only stores them."""

    #: What `y` is, if there is one.
    _role: ClassVar[Role | None] = None
    #: The columns that `y` was in a file.
    _targets: list[str] | None = None

    #: The complete rows, and the others.
    n_samples_: int
    n_dropped_: int
    n_features_in_: int
    #: Only if the columns had names.
    feature_names_in_: Array

    def _fit(self, data: Dataset) -> Fitted:
        raise NotImplementedError

    @classmethod
    def _restore(cls, fitted: Fitted) -> Any:
        return cls(**cls._parameters_of(fitted.attributes()))._adopt(fitted)

    @classmethod
    def _parameters_of(cls, attributes: dict[str, Any]) -> dict[str, Any]:
        """The parameters that a loaded model was fitted with, as far as its file says."""
        return {}

    def _adopt(self, fitted: Fitted) -> Self:
        columns = fitted.columns
        self.n_features_in_ = len(columns)
        vars(self).pop("feature_names_in_", None)
        if columns != _inputs.numbered(len(columns)):
            self.feature_names_in_ = np.array(columns, object)
        return super()._adopt(fitted)

    def _describe(self, attributes: dict[str, Any]) -> None:
        super()._describe({name: value for name, value in attributes.items() if name.endswith("_")})

    def _notice(self, X: Any, y: Any) -> None:
        """Remembers what predictions should look like."""

    def _fit_to(self, X: Any, y: Any, *, keep_empty_rows: bool = False) -> Dataset:
        data = _inputs.dataset(X, y, self._role, keep_empty_rows=keep_empty_rows)
        fitted = self._fit(data)
        self._notice(X, y)
        self._adopt(fitted)
        warn_of_dropped(self.n_samples_, self.n_dropped_, 3)
        return data

    def fit(self, X: Any, y: Any = None, **options: None) -> Self:
        """Fits the complete rows. With a file for `X`, `y` names its column, by default the last."""
        refuse_options(options)
        self._fit_to(X, y)
        return self

    def _rows(self, X: Any) -> Dataset:
        return _inputs.dataset(X, model=self._native(), keep_empty_rows=True)

    def _rows_with(self, X: Any, y: Any) -> Dataset:
        y = self._targets if y is None and _inputs.is_file(X) else y
        return _inputs.dataset(X, y, self._role, self._native())

    def _predictions(self, X: Any) -> Dataset:
        return self._native().predict(self._rows(X))

    def predict_to(self, X: Any, path: Path) -> None:
        """Writes the predictions as CSV or `.npy`, without holding them all."""
        self._predictions(X).write(path)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, by name."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **parameters: Any) -> Self:
        """Changes parameters for the next `fit`."""
        known = self.get_params()
        for name in parameters.keys() - known.keys():
            raise ValueError(f"{type(self).__name__} has no parameter {name!r}; it has {', '.join(known)}")
        vars(self).update(parameters)
        return self

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        shown = {name: repr(value) for name, value in self.get_params().items()}
        changed = [f"{name}={text}" for name, text in shown.items() if text != repr(defaults[name].default)]
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = importlib.import_module("sklearn.utils")
        kind = {"targets": "regressor", "labels": "classifier", None: None}[self._role]
        return tags.Tags(
            estimator_type=kind,
            target_tags=tags.TargetTags(required=kind is not None, multi_output=kind == "regressor"),
            transformer_tags=tags.TransformerTags() if hasattr(self, "transform") else None,
            classifier_tags=tags.ClassifierTags() if kind == "classifier" else None,
            regressor_tags=tags.RegressorTags() if kind == "regressor" else None,
            input_tags=tags.InputTags(sparse=True, allow_nan=True),
        )


class Incremental(Estimator):
    """A model whose fits merge exactly."""

    def _fit_more(self, data: Dataset) -> Fitted:
        """What is merged into the model, whose own settings then hold."""
        return self._fit(data)

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None, **options: None) -> Self:
        """Adds rows to those fitted so far, also after `load`. New classes need not be announced."""
        refuse_options(options)
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y)
        rows, dropped = self.n_samples_, self.n_dropped_
        self._adopt(self._fitted.merge(self._fit_more(self._rows_with(X, y))))
        warn_of_dropped(self.n_samples_ - rows, self.n_dropped_ - dropped, 2)
        return self


class Classifier(Estimator):
    """A model that predicts a class, with a column of probabilities for each of `classes_`."""

    _role = "labels"
    _label_type: np.dtype[Any] | None = None
    #: The classes that were given in another form than the composed one, by that form.
    _spellings: Mapping[str | None, str] = {}

    classes_: Array

    def _notice(self, X: Any, y: Any) -> None:
        kind = None if _inputs.is_file(X) else y.dtype if hasattr(y, "dtype") else np.asarray(y).dtype
        is_plain = isinstance(kind, np.dtype) and (kind.kind != "O" or _holds_text(y))
        self._label_type = kind if is_plain else None
        is_text = self._label_type is not None and self._label_type.kind in "UO" and not hasattr(y, "__dask_graph__")
        texts = {value for value in np.asarray(y).ravel().tolist() if isinstance(value, str)} if is_text else set()
        self._spellings = {
            _inputs.label_text(text): text for text in sorted(texts) if _inputs.label_text(text) not in texts
        }

    def _describe(self, attributes: dict[str, Any]) -> None:
        self._targets = [attributes["label"]] if "label" in attributes else None
        classes = [self._spellings.get(name, name) for name in attributes["classes_"]]
        super()._describe({**attributes, "classes_": _inputs.label_values(classes, self._label_type)})

    def predict(self, X: Any) -> Array:
        """Each row's class, or `None` if the row is incomplete."""
        return _inputs.labels_of(self._predictions(X), self.classes_)

    def predict_proba(self, X: Any) -> Array:
        """Each row's probability of each of `classes_`. An incomplete row gives NaN."""
        return _inputs.values_of(self._predictions(X))

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithms of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.predict_proba(X)))

    def score(self, X: Any, y: Any = None) -> float:
        """The accuracy on the complete rows."""
        accuracy, note = self._native().accuracy(self._rows_with(X, y))
        _inputs.log_notes([note] if note else [])
        return accuracy


def _holds_text(y: Any) -> bool:
    return hasattr(y, "__dask_graph__") or any(isinstance(value, str) for value in np.asarray(y).flat)
