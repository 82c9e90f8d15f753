"""Each library does its usual job on a cluster, unchanged, and gets what it gets without one."""

import os

import dask
import dask.array as da
import numpy as np
import pytest
from dask.distributed import Client, get_task_stream

OPTIONS = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
FEATURES = np.random.default_rng(3).uniform(-1, 1, (2000, 5))
TARGET = 3 * FEATURES[:, 0] - FEATURES[:, 2] ** 2


@pytest.fixture
def client():
    """It fails a test that has run nothing on it."""
    with Client(**OPTIONS) as client:
        with get_task_stream(client) as stream:
            yield client
        assert stream.data


def explained(prediction):
    return 1 - np.var(np.asarray(prediction) - TARGET) / np.var(TARGET)


@pytest.mark.parametrize("rows", [10, 1000])
def test_xgboost(client, rows):
    from xgboost import dask as xgb

    features, target = da.from_array(FEATURES, (rows, -1)), da.from_array(TARGET, rows)
    matrix = xgb.DaskQuantileDMatrix(client, features, target)
    trained = xgb.train(client, {"max_depth": 4}, matrix, num_boost_round=20, evals=[(matrix, "seen")])
    assert len(trained["history"]["seen"]["rmse"]) == 20
    assert explained(xgb.predict(client, trained, features)) > 0.99
    assert explained(xgb.DaskXGBRegressor(n_estimators=20).fit(features, target).predict(features)) > 0.99


def test_lightgbm(client):
    from lightgbm import DaskLGBMRegressor

    features, target = da.from_array(FEATURES, (500, -1)), da.from_array(TARGET, 500)
    assert explained(DaskLGBMRegressor(n_estimators=60, verbose=-1).fit(features, target).predict(features)) > 0.99


def test_optuna(client):
    import optuna
    from optuna_integration import DaskStorage

    def loss(trial):
        trial.set_user_attr("pid", os.getpid())
        return abs(trial.suggest_int("guess", 0, 100) - 37)

    study = optuna.create_study(storage=DaskStorage())
    client.gather([client.submit(study.optimize, loss, n_trials=5, pure=False) for _ in range(4)])
    assert [trial.number for trial in study.trials] == list(range(20))
    assert study.best_value == abs(study.best_params["guess"] - 37)
    assert os.getpid() not in {trial.user_attrs["pid"] for trial in study.trials}


def test_prefect(client, tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path))
    from prefect import flow, task
    from prefect.testing.utilities import prefect_test_harness
    from prefect_dask import DaskTaskRunner

    length, longest = task(lambda word: len(word), name="length"), task(lambda sizes: max(sizes), name="longest")

    @flow(task_runner=DaskTaskRunner(address=client.scheduler.address))
    def measure(words):
        return longest.submit(length.map(words)).result()

    with prefect_test_harness(server_startup_timeout=120):
        assert measure(["a", "three", "of"]) == 5
    client.submit(int).result()


def test_dask_ml(client):
    from dask_ml.cluster import KMeans
    from dask_ml.model_selection import GridSearchCV, IncrementalSearchCV
    from sklearn.linear_model import Ridge, SGDRegressor

    features, target = da.from_array(FEATURES, (500, -1)), da.from_array(TARGET, 500)
    assert GridSearchCV(Ridge(), {"alpha": [1e6, 1]}, cv=2).fit(FEATURES, TARGET).best_params_ == {"alpha": 1}
    assert KMeans(n_clusters=3, random_state=0).fit(features).cluster_centers_.shape == (3, 5)
    search = IncrementalSearchCV(SGDRegressor(), {"alpha": [1e-4, 100]}, n_initial_parameters=2, decay_rate=None)
    # Dask refuses its `persist` on the client's loop otherwise.
    with dask.config.set(scheduler=client.get):
        assert search.set_params(max_iter=5).fit(features, target).best_params_ == {"alpha": 1e-4}


def test_scikit_learn_through_joblib(client):
    import joblib
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.model_selection import cross_val_score

    model = RandomForestRegressor(5, random_state=0)
    with joblib.parallel_config(backend="dask"):
        scores = cross_val_score(model, FEATURES, TARGET, n_jobs=-1)
    assert scores.tolist() == cross_val_score(model, FEATURES, TARGET).tolist()


@pytest.mark.parametrize("name", ["data.nc", "data.zarr"])
def test_xarray_and_flox(client, tmp_path, name):
    import xarray as xr
    from flox.xarray import xarray_reduce

    data = xr.Dataset({"x": (("row", "column"), FEATURES)}, {"group": ("row", np.arange(2000) % 7)})
    getattr(data.chunk(row=250), "to_netcdf" if name.endswith("nc") else "to_zarr")(tmp_path / name)
    with xr.open_dataset(tmp_path / name, chunks={"row": 500}) as read:
        means = xarray_reduce(read, read.group.compute(), func="mean").x.transpose("group", ...).values
    np.testing.assert_allclose(means, [FEATURES[group::7].mean(0) for group in range(7)])


def test_streamz(client):
    import queue

    from streamz import Stream

    source, totals = Stream(), queue.Queue()
    source.scatter().map(lambda x: x * x).accumulate(lambda total, x: total + x).buffer(4).gather().sink(totals.put)
    for number in range(5):
        source.emit(number)
    assert [totals.get(timeout=60) for _ in range(5)] == [0, 1, 5, 14, 30]


def test_stumpy(client):
    import stumpy

    distances = stumpy.stumped(client, TARGET[:200], 10)[:, 0].astype(float)
    windows = np.lib.stride_tricks.sliding_window_view(TARGET[:200], 10)
    shapes = (windows - windows.mean(1, keepdims=True)) / windows.std(1, keepdims=True)
    assert distances[0] == pytest.approx(np.linalg.norm(shapes[4:] - shapes[0], axis=1).min())


def test_dask_image(client):
    from dask_image.ndmeasure import label
    from scipy import ndimage

    image = FEATURES.reshape(100, 100) > 0.5
    assert label(da.from_array(image, 50))[1].compute() == ndimage.label(image)[1]


def dagster_job():
    from dagster import job, op
    from dagster_dask import dask_executor

    @op
    def where():
        return os.getpid()

    @op
    def twice(pid):
        return [pid, pid]

    @job(executor_def=dask_executor)
    def chain():
        twice(where())

    return chain


def test_dagster(client, monkeypatch):
    # Its workers import the job from the working directory.
    monkeypatch.chdir(os.path.dirname(__file__))
    from dagster import execute_job, instance_for_test, reconstructable

    cluster = {"existing": {"address": client.scheduler.address}}
    with instance_for_test() as instance:
        settings = {"execution": {"config": {"cluster": cluster}}}
        with execute_job(reconstructable(dagster_job), instance, run_config=settings) as result:
            assert result.success and os.getpid() not in result.output_for_node("twice")
    client.submit(int).result()
