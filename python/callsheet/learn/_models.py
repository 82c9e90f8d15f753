"""Naive Bayes, k-means and principal components."""

from __future__ import annotations

import json
from typing import Any, Self

import numpy as np

from callsheet._native import Dataset, Fitted, Learn
from callsheet.learn import _inputs
from callsheet.learn._base import Classifier, Estimator, Incremental
from callsheet.learn._inputs import Array, local_blocks
from callsheet.learn._parameters import count_of, refuse_options, seed_of


class MultinomialNB(Classifier, Incremental):
    """A classifier of counts, such as those of words. `alpha` may have an element for each column."""

    class_count_: Array
    class_log_prior_: Array
    feature_count_: Array
    feature_log_prob_: Array

    def __init__(self, *, alpha: Any = 1.0, fit_prior: bool = True, class_prior: Any = None) -> None:
        self.alpha = alpha
        self.fit_prior = fit_prior
        self.class_prior = class_prior

    def _fit(self, data: Dataset) -> Fitted:
        given = None if self.class_prior is None else np.ravel(self.class_prior).tolist()
        return Learn.naive_bayes(data, np.ravel(self.alpha).tolist(), bool(self.fit_prior), given)

    def _fit_more(self, data: Dataset) -> Fitted:
        # A batch may lack classes that the prior has.
        return Learn.naive_bayes(data, [1.0], True, None)

    @classmethod
    def _parameters_of(cls, attributes: dict[str, Any]) -> dict[str, Any]:
        settings = json.loads(attributes["settings"])
        alphas, prior = settings["alphas"], settings["prior"]
        given = prior["Given"] if isinstance(prior, dict) else None
        return {
            "alpha": alphas[0] if len(alphas) == 1 else alphas,
            "fit_prior": prior != "Uniform",
            "class_prior": given,
        }

    def _describe(self, attributes: dict[str, Any]) -> None:
        super()._describe({**attributes, "class_count_": np.array(attributes["class_count_"], np.float64)})

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithms of the probabilities, also of those that round to 0. This process computes them."""
        blocks = local_blocks(X, self._native())
        joint = np.concatenate([rows @ self.feature_log_prob_.T + self.class_log_prior_ for rows in blocks])
        with np.errstate(invalid="ignore"):
            return np.asarray(joint - np.logaddexp.reduce(joint, axis=1, keepdims=True))


class KMeans(Estimator):
    """Clusters by Lloyd's algorithm. `init` is `k-means++`, `random`, `first`, or an array of centres.

    The same `random_state` gives the same start, whatever the blocks and workers.
    """

    cluster_centers_: Array
    cluster_sizes_: Array
    inertia_: float
    n_iter_: int
    #: Only after `fit` with `compute_labels`. An incomplete row has -1.
    labels_: Array

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = 1,
        max_iter: int = 300,
        tol: float = 1e-4,
        random_state: Any = None,
        compute_labels: bool = True,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.compute_labels = compute_labels

    def _fit(self, data: Dataset) -> Fitted:
        start = self.init if isinstance(self.init, str) else np.ascontiguousarray(self.init, np.float64)
        runs = (10 if isinstance(start, str) and start == "random" else 1) if self.n_init == "auto" else self.n_init
        limits = (count_of("n_init", runs), count_of("max_iter", self.max_iter), self.tol)
        return Learn.kmeans(data, count_of("n_clusters", self.n_clusters), start, seed_of(self.random_state), limits)

    @classmethod
    def _parameters_of(cls, attributes: dict[str, Any]) -> dict[str, Any]:
        return {"n_clusters": len(attributes["cluster_sizes_"])}

    def _describe(self, attributes: dict[str, Any]) -> None:
        vars(self).pop("labels_", None)
        super()._describe({**attributes, "cluster_sizes_": np.array(attributes["cluster_sizes_"])})

    def _labels(self, data: Dataset) -> Array:
        return np.nan_to_num(_inputs.values_of(self._native().predict(data))[:, 0], nan=-1).astype(np.int32)

    def fit(self, X: Any, y: Any = None, **options: None) -> Self:
        """Clusters the complete rows."""
        refuse_options(options)
        data = self._fit_to(X, None, keep_empty_rows=bool(self.compute_labels))
        if self.compute_labels:
            self.labels_ = self._labels(data)
        return self

    def fit_predict(self, X: Any, y: Any = None) -> Array:
        """Clusters the rows, and returns `labels_`."""
        self.labels_ = self._labels(self._fit_to(X, None, keep_empty_rows=True))
        return self.labels_

    def predict(self, X: Any) -> Array:
        """Each row's nearest centre, or -1 if the row is incomplete."""
        return self._labels(self._rows(X))

    def transform(self, X: Any) -> Array:
        """Each row's distance from each centre, or NaN if the row is incomplete. This process computes them."""
        return np.concatenate([self._distances(rows) for rows in local_blocks(X, self._native())])

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Clusters the rows, and returns their distances from the centres."""
        return self.fit(X).transform(X)

    def _distances(self, rows: Any) -> Array:
        centres = self.cluster_centers_
        if isinstance(rows, np.ndarray):
            return np.column_stack([np.linalg.norm(rows - centre, axis=1) for centre in centres])
        # Subtracting would make sparse rows dense.
        own = np.asarray(rows.multiply(rows).sum(axis=1)).reshape(-1, 1)
        return np.asarray(np.sqrt(np.maximum(own - 2 * (rows @ centres.T) + (centres**2).sum(axis=1), 0)))

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the sum of the squared distances to the nearest centres."""
        return -Learn.inertia(self._native(), self._rows(X))


class PCA(Incremental):
    """Principal components. With `standardise`, each column is first divided by its standard deviation.

    An `n_components` between 0 and 1 keeps as many as explain that share of the variance, and takes a second pass.
    """

    components_: Array
    explained_variance_: Array
    explained_variance_ratio_: Array
    singular_values_: Array
    mean_: Array
    scale_: Array
    n_components_: int

    def __init__(self, n_components: float | None = None, *, standardise: bool = False) -> None:
        self.n_components = n_components
        self.standardise = standardise

    def _fit(self, data: Dataset) -> Fitted:
        wanted, standardise = self.n_components, bool(self.standardise)
        if isinstance(wanted, float) and 0 < wanted < 1:
            shares = Learn.pca(data, None, standardise).attributes()["explained_variance_ratio_"]
            wanted = 1 + int((np.cumsum(shares)[:-1] <= wanted).sum())
        return Learn.pca(data, None if wanted is None else count_of("n_components", wanted), standardise)

    def _fit_more(self, data: Dataset) -> Fitted:
        # A batch may have fewer rows than there are components.
        return Learn.pca(data, None, False)

    @classmethod
    def _parameters_of(cls, attributes: dict[str, Any]) -> dict[str, Any]:
        settings = json.loads(attributes["settings"])
        return {"n_components": settings["components"], "standardise": settings["is_standardised"]}

    def _describe(self, attributes: dict[str, Any]) -> None:
        super()._describe({**attributes, "n_components_": len(attributes["components_"])})

    def transform(self, X: Any) -> Array:
        """Each row's coordinates along the components. An incomplete row gives NaN."""
        return _inputs.values_of(self._predictions(X))

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Fits the rows, and returns their coordinates."""
        data = self._fit_to(X, None, keep_empty_rows=True)
        return _inputs.values_of(self._fitted.predict(data))

    def inverse_transform(self, X: Any) -> Array:
        """The rows that have these coordinates."""
        self._native()
        return np.asarray(np.asarray(X) @ self.components_ * self.scale_ + self.mean_)
