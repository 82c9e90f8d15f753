"""Statistics, factorisations and models of tables of any height, with scikit-learn's habits.

For example::

    from callsheet.learn import LinearRegression

    model = LinearRegression().fit("wine.csv", "quality")
    print(model.coef_)

A table is a NumPy array, a data frame, a SciPy sparse matrix, a Dask array, a path or a `File`. The work is done on the
default client's cluster, or else on a local one that starts at first use.
"""

from callsheet.learn._base import NotFittedError, from_bytes, load
from callsheet.learn._inputs import File
from callsheet.learn._linear import LinearRegression, Ridge
from callsheet.learn._models import PCA, KMeans, MultinomialNB
from callsheet.learn._statistics import QR, SVD, Covariance, Moments, Table, covariance, moments, qr, svd

__all__ = [
    "PCA",
    "QR",
    "SVD",
    "Covariance",
    "File",
    "KMeans",
    "LinearRegression",
    "Moments",
    "MultinomialNB",
    "NotFittedError",
    "Ridge",
    "Table",
    "covariance",
    "from_bytes",
    "load",
    "moments",
    "qr",
    "svd",
]
