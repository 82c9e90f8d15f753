"""joblib, and scikit-learn through it."""

import os

import numpy as np
import pytest
from joblib import Parallel, delayed, parallel_config


@pytest.mark.parametrize("backend", ["callsheet", "dask"])
def test_calls_run_on_the_workers_and_keep_their_order(client, backend):
    with parallel_config(backend=backend):
        results = Parallel()(delayed(lambda n: (n, os.getpid()))(n) for n in range(200))
    assert [n for n, _ in results] == list(range(200))
    assert os.getpid() not in {pid for _, pid in results}


def test_an_error_keeps_its_type_and_leaves_the_backend_usable(client):
    with parallel_config(backend="callsheet"):
        with pytest.raises(ZeroDivisionError):
            Parallel()(delayed(divmod)(1, n) for n in range(-5, 50))
        assert Parallel()(delayed(abs)(n) for n in (-1, -2)) == [1, 2]


def test_a_large_argument_is_uploaded_once_for_each_call(client, monkeypatch):
    uploads, scatter = [], client._scatter_value
    monkeypatch.setattr(client, "_scatter_value", lambda *args, **named: uploads.append(1) or scatter(*args, **named))
    data = np.zeros(100_000)
    with parallel_config(backend="callsheet"), Parallel(batch_size=2) as parallel:
        for fill in (1, 2):
            data[:] = fill
            assert parallel(delayed(np.take)(a=data, indices=n) for n in range(20)) == [fill] * 20
    assert len(uploads) == 2


def test_results_can_be_taken_as_they_come(client):
    table = {"a": 1, "b": 2}
    with parallel_config(backend="callsheet", scatter=[table]):
        assert sorted(Parallel(return_as="generator_unordered")(delayed(dict.get)(table, k) for k in "ab")) == [1, 2]


def test_tasks_use_the_backend_without_deadlock(client):
    def total(count):
        with parallel_config(backend="callsheet"):
            return sum(Parallel()(delayed(abs)(-n) for n in range(count)))

    assert client.gather(client.map(total, [3, 4])) == [3, 6]


def test_an_unknown_option_is_refused(client):
    with pytest.raises(TypeError, match="colour"):
        parallel_config(backend="callsheet", colour="red")


def test_scikit_learn_cross_validates(client):
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import cross_validate

    x = np.random.default_rng(0).random((2000, 10))
    with parallel_config(backend="callsheet"):
        scoring = lambda model, x, y: {"r2": model.score(x, y), "pid": os.getpid()}  # noqa: E731
        scores = cross_validate(Ridge(), x, x.sum(axis=1), cv=3, scoring=scoring, n_jobs=-1)
    assert min(scores["test_r2"]) > 0.99
    assert os.getpid() not in scores["test_pid"]
