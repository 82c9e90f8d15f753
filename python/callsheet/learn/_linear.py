"""Linear and ridge regression."""

from __future__ import annotations

import json
import warnings
from typing import Any, Literal, Self

import numpy as np

from callsheet._native import Dataset, Fitted, Learn
from callsheet.learn import _inputs
from callsheet.learn._base import Incremental
from callsheet.learn._inputs import Array
from callsheet.learn._parameters import refuse_options

Method = Literal["qr", "normal-equations"]


class _Linear(Incremental):
    _role = "targets"
    #: Whether `y` had one dimension, as predictions then have.
    _is_flat = True

    fit_intercept: bool
    method: Method

    #: With several targets, these have a row or an element for each.
    coef_: Array
    intercept_: Any
    standard_errors_: Array
    intercept_standard_error_: Any
    r_squared_: Any
    rmse_: Any
    residual_standard_deviation_: Any
    residual_sum_of_squares_: Any
    regression_sum_of_squares_: Any
    total_sum_of_squares_: Any
    residual_degrees_of_freedom_: Any
    f_statistic_: Any
    #: As in scikit-learn, it does not count the intercept.
    rank_: int
    #: The columns that those before them reproduce, up to rounding.
    dependent_columns_: list[str]

    def _alphas(self) -> list[float]:
        return [0.0]

    def _fit(self, data: Dataset) -> Fitted:
        return Learn.regression(data, self._alphas(), bool(self.fit_intercept), self.method)

    def _notice(self, X: Any, y: Any) -> None:
        self._is_flat = not isinstance(y, list | tuple) if _inputs.is_file(X) else np.ndim(y) == 1

    @classmethod
    def _restore(cls, fitted: Fitted) -> Any:
        settings = json.loads(fitted.attributes()["settings"])
        alphas = settings["alphas"]
        model = Ridge(alphas[0] if len(alphas) == 1 else alphas) if any(alphas) else LinearRegression()
        method = "qr" if settings["method"] == "Qr" else "normal-equations"
        return model.set_params(fit_intercept=settings["has_intercept"], method=method)._adopt(fitted)

    def _describe(self, attributes: dict[str, Any]) -> None:
        super()._describe(attributes)
        responses = json.loads(attributes["responses"])
        self._targets = [response["target"] for response in responses]
        self._is_flat &= len(responses) == 1
        for key in responses[0].keys() - {"target", "alpha"}:
            figures = np.array([response[key] for response in responses], np.float64)
            setattr(self, "coef_" if key == "coefficients" else f"{key}_", self._per_target(figures))

    def _per_target(self, figures: Array) -> Any:
        return figures[0] if self._is_flat else figures

    def predict(self, X: Any) -> Array:
        """An incomplete row gives NaN."""
        predictions = _inputs.values_of(self._predictions(X))
        return predictions[:, 0] if self._is_flat else predictions

    def score(self, X: Any, y: Any = None) -> float:
        """R² on the complete rows, averaged over the targets."""
        errors = self._native().errors(self._rows_with(X, y))
        return float(np.mean([share if np.isfinite(share) else float(rmse == 0) for rmse, share in errors]))

    def confidence_intervals(self, level: float = 0.95) -> Array:
        """The low and high bound of the intercept, and then of each coefficient, by Student's t."""
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, not {level}")
        return np.asarray(self._per_target(np.array([own for own, _ in Learn.uncertainty(self._native(), level)])))

    def coefficient_covariance(self) -> Array:
        """The estimated covariance of `coef_`."""
        return np.asarray(self._per_target(np.array([own for _, own in Learn.uncertainty(self._native(), 0.95)])))


class LinearRegression(_Linear):
    """Least squares. A column that depends on those before it gets a coefficient of 0, and a warning names it.

    The normal equations are faster than QR, most of all for sparse rows, but less accurate.
    """

    def __init__(self, *, fit_intercept: bool = True, method: Method = "qr") -> None:
        self.fit_intercept = fit_intercept
        self.method = method

    def fit(self, X: Any, y: Any = None, **options: None) -> Self:
        """Fits the complete rows. With a file for `X`, `y` names its column, by default the last."""
        refuse_options(options)
        self._fit_to(X, y)
        if self.dependent_columns_:
            names = ", ".join(self.dependent_columns_)
            message = f"these columns are constant or depend on those before them, and get a coefficient of 0: {names}"
            warnings.warn(message, stacklevel=2)
        return self


class Ridge(_Linear):
    """Least squares plus `alpha` times the squared coefficients. `alpha` may have an element for each target."""

    def __init__(self, alpha: Any = 1.0, *, fit_intercept: bool = True, method: Method = "qr") -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.method = method

    def _alphas(self) -> list[float]:
        return [float(alpha) for alpha in np.ravel(self.alpha)]
