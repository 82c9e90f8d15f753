"""`callsheet.trainers` has the habits of scikit-learn, and shares its files with the command line."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import base, linear_model, metrics

from callsheet import learn
from callsheet.trainers import LogisticRegression, MatrixFactorization, MLPClassifier

pytestmark = pytest.mark.usefixtures("client")

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(400, 3))
X = (X - X.mean(axis=0)) / X.std(axis=0)


@pytest.mark.parametrize("epochs", [None, 125])
@pytest.mark.parametrize(("form", "classes"), [(np.asarray, ["no", "yes"]), (sparse.csr_matrix, [3, 10, 20])])
def test_logistic_regression_finds_the_optimum_that_scikit_learn_finds(form, classes, epochs):
    y = np.array(classes)[(X + np.random.default_rng(1).normal(size=X.shape))[:, : len(classes)].argmax(axis=1)]
    own = LogisticRegression(l2=4, epochs=epochs, random_state=1).fit(form(X), y)
    peer = linear_model.LogisticRegression(C=1 / 4).fit(X, y)
    assert (own.converged_, own.n_updates_ > 0) == ((None, True) if epochs else (True, False))
    assert_array_equal(own.classes_, peer.classes_, strict=True)
    assert_allclose(own.coef_, peer.coef_, atol=0.03, strict=True)
    assert_allclose(own.predict_proba(X), peer.predict_proba(X), atol=0.02)
    assert own.score(X, y) == np.mean(own.predict(X) == y)


def hard_table(kind, random):
    """Values, and the log odds of each class."""
    normal = random.normal(size=(3000, 4))
    if kind == "rare":
        return normal, normal[:, :2] * [0, 2] - [0, 8]
    if kind == "correlated":
        return 1e9 + normal[:, :1] + 0.02 * normal, normal @ random.normal(size=(4, 12))
    if kind == "long-tailed":
        return np.exp(3 * normal) * [1e-8, 1, 1e4, 1e12], np.exp(3 * normal[:, :2]) * [0, 1]
    width, classes = {"sparse": (30, 3), "wide": (5000, 2), "wide, of many classes": (5000, 4)}[kind]
    places = (np.arange(3000).repeat(8), random.zipf(1.2, 24_000) % width)
    counts = sparse.csr_matrix((np.ones(24_000), places), (3000, width + 5))
    return counts, counts @ random.normal(size=(width + 5, classes))


@pytest.mark.parametrize("kind", ["rare", "correlated", "long-tailed", "sparse", "wide", "wide, of many classes"])
def test_logistic_regression_converges_on_hard_tables(kind):
    random = np.random.default_rng(3)
    values, odds = hard_table(kind, random)
    y = (odds + random.gumbel(size=odds.shape)).argmax(axis=1)
    if sparse.issparse(values):
        scales = np.sqrt(values.power(2).sum(axis=0).A1.clip(1) / values.getnnz(axis=0).clip(1))
        scaled = values @ sparse.diags(1 / scales)
    else:
        scales = values.std(axis=0)
        scaled = (values - values.mean(axis=0)) / scales
    own = LogisticRegression().fit(values, y)
    peer = linear_model.LogisticRegression(solver="newton-cg", tol=1e-7).fit(scaled, y)
    reached = metrics.log_loss(y, own.predict_proba(values), normalize=False) + ((own.coef_ * scales) ** 2).sum() / 2
    optimum = metrics.log_loss(y, peer.predict_proba(scaled), normalize=False) + (peer.coef_**2).sum() / 2
    assert own.converged_ and reached == pytest.approx(optimum, rel=1e-4)


@pytest.mark.parametrize("settings", [{"max_iter": 2}, {"l2": 0}], ids=["cut short", "without an optimum"])
def test_logistic_regression_says_when_it_has_not_converged(settings):
    with pytest.warns(UserWarning, match="has not converged"):
        model = LogisticRegression(**settings).fit(X, X[:, 0] > 0)
    assert pickle.loads(pickle.dumps(model)).converged_ is False and model.score(X, X[:, 0] > 0) > 0.9


def test_a_network_learns_what_no_line_can_and_survives_saving(tmp_path):
    y = X[:, 0] * X[:, 1] > 0
    model = base.clone(MLPClassifier((12,), "tanh", l2=0.01, epochs=50, learning_rate=0.1)).fit(X, y)
    assert model.score(X, y) > 0.95 and len(model.loss_curve_) == model.n_iter_ == 50
    hidden = np.tanh(X @ model.coefs_[0] + model.intercepts_[0])
    assert_array_equal(model.predict(X), (hidden @ model.coefs_[1] + model.intercepts_[1])[:, 0] > 0, strict=True)
    model.save(tmp_path / "model")
    loaded = learn.load(tmp_path / "model")
    assert repr(loaded) == "MLPClassifier(hidden_layer_sizes=(12,), activation='tanh')"
    for copy in (loaded, pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.predict_proba(X), model.predict_proba(X))


def test_factors_take_frames_arrays_and_files_and_the_command_line_reads_them(tmp_path):
    users, items = np.random.default_rng(2).integers(20, size=(2, 600))
    stars = 3 + np.sin(users) * np.cos(items) + users / 20
    frame = pd.DataFrame({"who": [f"u{user}" for user in users], "film": items, "stars": stars})
    frame.to_csv(tmp_path / "rated.csv", index=False)
    model = MatrixFactorization(3, epochs=30).fit(frame[["who", "film"]], frame["stars"])
    assert model.score(tmp_path / "rated.csv") > 0.95
    user, item = model.users_.tolist().index("u7"), model.items_.tolist().index(11)
    biases = model.mean_ + model.user_biases_[user] + model.item_biases_[item]
    expected = [biases + model.user_factors_[user] @ model.item_factors_[item], model.mean_, np.nan]
    assert_allclose(model.predict([["u7", 11], ["nobody", 99], [None, 11]]), expected)

    frame.rename(columns={"who": "User ID"}).iloc[:, ::-1].to_csv(tmp_path / "reversed.csv", index=False)
    assert "u7" in MatrixFactorization(0, epochs=2).fit(tmp_path / "reversed.csv").users_

    MatrixFactorization(0, epochs=2).fit(learn.File(tmp_path / "rated.csv", columns=["film", "who"]), "stars").save(
        tmp_path / "model"
    )
    command = [sys.executable, "-m", "callsheet", "predict", "model", "rated.csv", "--json"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    assert_allclose(json.loads(printed)["predictions"], learn.load(tmp_path / "model").predict(frame[["film", "who"]]))


def test_bad_settings_and_a_diverging_run_say_why():
    y = np.arange(400) % 2
    for fit, kind, text in [
        (lambda: LogisticRegression(learning_rate=1e6).fit(X, y), RuntimeError, "diverged"),
        (lambda: LogisticRegression(epochs=-1).fit(X, y), ValueError, "epochs must be a whole number"),
        (lambda: LogisticRegression(epochs=3, max_iter=9).fit(X, y), ValueError, "those of L-BFGS"),
        (lambda: LogisticRegression(consistency="strict").fit(X, y), ValueError, "bounded:STEPS"),
        (lambda: MLPClassifier(activation="step").fit(X, y), ValueError, "relu or tanh"),
        (lambda: MatrixFactorization().fit(X, y), ValueError, "two columns"),
        (lambda: MatrixFactorization().fit(X[:, :2], y[1:]), ValueError, "400 rows"),
        (lambda: MatrixFactorization().predict(X[:, :2]), learn.NotFittedError, "call fit first"),
    ]:
        with pytest.raises(kind, match=text):
            fit()
