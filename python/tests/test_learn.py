"""`callsheet.learn` gives what NumPy, pandas and scikit-learn give, from every kind of input."""

import json
import pickle
import subprocess
import sys

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import cluster as sklearn_cluster
from sklearn import decomposition, linear_model, model_selection, naive_bayes, pipeline
from sklearn.utils import validation

from callsheet import learn

pytestmark = pytest.mark.usefixtures("client")

RANDOM = np.random.default_rng(0)
X = RANDOM.poisson(1.0, (300, 5)) * RANDOM.random((300, 5))
Y = X @ RANDOM.normal(size=(5, 2)) + RANDOM.normal(size=(300, 2)) + 3
CLASSES = X[:, :3].argmax(axis=1)
FORMS = {
    "numpy": lambda rows: rows,
    "strided": lambda rows: np.asfortranarray(rows.astype(">f8")),
    "sparse": sparse.coo_matrix,
    "dask": lambda rows: da.from_array(rows, chunks=(70, 2)),
    "dask of sparse": lambda rows: da.from_array(rows, chunks=(70, -1)).map_blocks(sparse.csr_matrix),
}


def assert_alike(own, peer, *names):
    for name in names:
        assert np.shape(getattr(own, name)) == np.shape(getattr(peer, name)), name
        assert_allclose(getattr(own, name), getattr(peer, name), rtol=1e-9, atol=1e-12, err_msg=name)


@pytest.mark.parametrize("form", FORMS)
def test_models_match_scikit_learn(form):
    rows = FORMS[form](X)
    for own, peer, y in [
        (learn.LinearRegression(), linear_model.LinearRegression(), Y[:, 0]),
        (learn.LinearRegression(method="normal-equations"), linear_model.LinearRegression(), Y[:, :1]),
        (learn.Ridge([0.5, 30]), linear_model.Ridge(np.array([0.5, 30])), Y),
    ]:
        assert_alike(own.fit(rows, y), peer.fit(X, y), "coef_", "intercept_", "n_features_in_")
        assert_allclose(own.predict(rows), peer.predict(X), strict=True)
        assert own.score(rows, y) == pytest.approx(peer.score(X, y))

    own, peer = learn.MultinomialNB(alpha=0.5).fit(rows, CLASSES), naive_bayes.MultinomialNB(alpha=0.5).fit(X, CLASSES)
    assert_alike(own, peer, "classes_", "class_count_", "class_log_prior_", "feature_log_prob_")
    assert_allclose(own.predict_proba(rows), peer.predict_proba(X))
    assert_allclose(own.predict_log_proba(rows * 1000), peer.predict_log_proba(X * 1000), atol=1e-9)
    assert own.score(rows, CLASSES) == peer.score(X, CLASSES)

    own, peer = learn.KMeans(4, init=X[:4]).fit(rows), sklearn_cluster.KMeans(4, init=X[:4]).fit(X)
    assert_alike(own, peer, "cluster_centers_", "inertia_", "labels_", "n_iter_")
    assert_allclose(own.transform(rows), peer.transform(X))
    assert learn.KMeans(4, random_state=0).fit(rows).inertia_ < 1.03 * peer.inertia_
    own, peer = learn.PCA(3), decomposition.PCA(3)
    assert_allclose(own.fit_transform(rows), peer.fit_transform(X), atol=1e-11)
    assert_alike(own, peer, "components_", "explained_variance_", "explained_variance_ratio_", "singular_values_")


def test_a_share_of_the_variance_chooses_the_components():
    for share in (0.1, 0.7, 0.999):
        assert_alike(learn.PCA(share).fit(X), decomposition.PCA(share).fit(X), "n_components_", "components_")


def test_statistics_and_factors_match_pandas_and_numpy(tmp_path):
    frame = pd.DataFrame(np.where(X > 2, np.nan, X), columns=list("abcde"))
    moments, pairs = learn.moments(frame), learn.covariance(frame)
    assert_allclose(moments.variance, frame.var())
    assert moments["b"]["missing"] == frame["b"].isna().sum() > 0
    assert_allclose(pairs.covariance, frame.cov())
    assert_allclose(pairs.correlation, frame.corr())
    assert_allclose(pairs.means, frame.mean())
    present = frame.notna().to_numpy(np.int64)
    assert_array_equal(pairs.counts, present.T @ present, strict=True)

    qr, svd = learn.qr(X, q=True), learn.svd(X, u=tmp_path / "u.npy")
    assert_allclose(qr.q @ qr.r, X, atol=1e-13)
    assert_allclose(svd.singular_values, np.linalg.svd(X, compute_uv=False))
    assert_allclose(np.load(tmp_path / "u.npy") * svd.singular_values @ svd.v.T, X, atol=1e-13)
    assert qr.rank == 5


@pytest.mark.parametrize(
    "classes", [["b", "a", "07"], ["1", "2", "3"], [0.5, 2.0, -1.0], [True, False, True], [7, 8, 10]]
)
def test_labels_come_back_as_they_were_given(classes):
    y = np.array(classes)[CLASSES]
    names, codes = np.unique(y, return_inverse=True)
    expected = names[naive_bayes.MultinomialNB().fit(X, codes).predict(X)]
    assert_array_equal(learn.MultinomialNB().fit(X, y).predict(X), expected, strict=True)
    assert list(learn.MultinomialNB().fit(X, pd.Series(y, dtype=object)).predict(X)) == list(expected)


def test_incomplete_rows_are_counted_and_get_no_prediction():
    rows = X.copy()
    rows[1, 2] = np.nan
    with pytest.warns(UserWarning, match="dropped 1 of 300 rows"):
        models = [model.fit(rows, CLASSES) for model in (learn.Ridge(), learn.MultinomialNB(), learn.KMeans(2))]
    for figures in (models[1].predict_log_proba(rows), models[2].transform(rows)):
        assert np.isnan(figures).any(axis=1).nonzero()[0].tolist() == [1]
    value, label, group = (model.predict(rows)[1] for model in models)
    assert np.isnan(value) and label is None and group == -1
    with pytest.warns(UserWarning, match="coefficient of 0: 6"):
        assert learn.LinearRegression().fit(np.c_[X, X[:, 0] - X[:, 1]], Y).rank_ == 5


def test_a_loaded_result_has_its_class_and_still_merges(tmp_path):
    for model, y, name in [
        (learn.Ridge(2.0, fit_intercept=False), Y, "coef_"),
        (learn.MultinomialNB(fit_prior=False), CLASSES, "feature_log_prob_"),
        (learn.PCA(3, standardise=True), Y, "components_"),
    ]:
        model.fit(X[:298], y[:298]).save(tmp_path / "saved", compress=True)
        loaded = pickle.loads(pickle.dumps(learn.load(tmp_path / "saved")))
        assert repr(loaded) == repr(model)
        assert_alike(loaded.partial_fit(X[298:], y[298:]), model.fit(X, y), name)
    halves = [learn.from_bytes(learn.moments(half).to_bytes()) for half in (X[:100], X[100:])]
    assert_allclose(halves[0].merge(halves[1]).mean, X.mean(axis=0))
    assert_allclose(learn.moments(learn.from_bytes(learn.Table(X).to_bytes())).sum, X.sum(axis=0))
    with pytest.raises(ValueError, match="not a model"):
        learn.from_bytes(pickle.dumps(model))


def test_files_and_models_pass_between_python_and_the_command_line(client, tmp_path):
    frame = pd.DataFrame(X, columns=list("abcde")).assign(y=Y[:, 0], kind=np.array(["x", "y", "z"])[CLASSES])
    frame.to_csv(path := tmp_path / "rows.csv", sep=";", decimal=",", index=False)
    model = learn.LinearRegression().fit(learn.File(path, columns=["b", "a"], block_rows=50), "y")
    assert_alike(model, linear_model.LinearRegression().fit(X[:, [1, 0]], Y[:, 0]), "coef_", "intercept_")
    assert model.score(path) == pytest.approx(model.r_squared_)
    assert learn.MultinomialNB().fit(learn.File(path, exclude="y")).classes_.tolist() == ["x", "y", "z"]

    clusters = learn.KMeans(2).fit(frame[["b", "a"]])
    assert_allclose(clusters.transform(path), clusters.transform(X[:, [1, 0]]))
    with pytest.raises(ValueError, match="in the same order"):
        clusters.transform(frame[["a", "b"]])

    model.save(tmp_path / "saved")
    command = [sys.executable, "-m", "callsheet", "predict", tmp_path / "saved", path, "--json"]
    printed = subprocess.run(command, capture_output=True, check=True).stdout
    assert_allclose(json.loads(printed)["predictions"], model.predict(frame[["b", "a"]]))
    with pytest.raises(ValueError, match="expected the column `b`"):
        model.predict(frame[["a", "b"]])
    assert model.partial_fit(X[:, [1, 0]], Y[:, 0]).n_samples_ == 600


def test_estimators_work_in_pipelines_and_searches():
    steps = pipeline.make_pipeline(learn.PCA(), learn.Ridge())
    search = model_selection.GridSearchCV(steps, {"ridge__alpha": [1e5, 0.1]}, cv=2).fit(X, Y[:, 0])
    assert search.best_params_ == {"ridge__alpha": 0.1}
    scores = [model_selection.cross_val_score(kind.MultinomialNB(), X, CLASSES, cv=2) for kind in (learn, naive_bayes)]
    assert_array_equal(*scores)


def test_a_messy_file_says_what_is_left_out_and_names_its_remedy_in_python(tmp_path, caplog):
    rows = [f"Ulm\t{'k.A.' if row == 20 else row}\t{2 * row}\n" for row in range(40)]
    (path := tmp_path / "flats.txt").write_text("town\tarea\tprice\n" + "".join(rows))
    with pytest.raises(ValueError, match=r"`k.A.` is not a number.*File\(path, na=...\)"):
        learn.Ridge().fit(path, "price")
    assert "left out `town`" in caplog.text
    assert learn.moments(learn.File(path, na="k.A.", separator="tab"))["area"]["missing"] == 1
    with pytest.raises(TypeError, match="names a column only of a file"):
        learn.Ridge().fit(pd.read_csv(path, sep="\t"), "price")


def test_weights_are_refused_and_not_announced():
    assert not validation.has_fit_parameter(learn.Ridge(), "sample_weight")
    with pytest.raises(TypeError, match="no sample_weight; repeat"):
        learn.Ridge().fit(X, Y, sample_weight=np.ones(300))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: learn.Ridge().predict(X), "not fitted"),
        (lambda: learn.Ridge().fit(X), "requires y"),
        (lambda: learn.Ridge().fit(X, Y[:7]), "300 rows, but y has 7"),
        (lambda: learn.moments(X[:, 0]), "2 dimensions"),
        (lambda: learn.moments([["a"]]), "only numbers"),
        (lambda: learn.moments(pd.DataFrame({"a": [1], "town": ["Ulm"]})), "column 'town' must hold only numbers"),
        (lambda: learn.moments(dd.from_dict({"town": ["Ulm"]}, 1)), "column 'town' must hold only numbers"),
        (lambda: learn.File("rows.csv", separator=";;"), "one character"),
        (lambda: learn.PCA().fit(X[:0]), "no rows"),
        (lambda: learn.KMeans(-1).fit(X), "n_clusters"),
        (lambda: learn.KMeans(2, init=X[:3]).fit(X), "2 rows of 5"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
