"""Times XGBoost's training and an Optuna study, which run the same code on either engine.

benches/peers/loopback-only python benches/peers/libraries.py callsheet|dask
"""

import json
import sys
import time

if sys.argv[1:] == ["callsheet"]:
    import callsheet.as_distributed  # noqa: F401

import dask.array as da
import optuna
import xgboost.dask
from distributed import Client, wait
from optuna_integration import DaskStorage

TRIALS = 100


def boost(client, rows):
    x = da.random.default_rng(0).random((rows, 20), chunks=(rows // 8, 20)).persist()
    y = (x[:, 0] + x[:, 1] > 1).astype(int).persist()
    wait([x, y])
    began = time.perf_counter()
    data = xgboost.dask.DaskDMatrix(client, x, y)
    trained = xgboost.dask.train(
        client, {"objective": "binary:logistic"}, data, 20, evals=[(data, "all")], verbose_eval=False
    )
    assert trained["history"]["all"]["logloss"][-1] < 0.1
    return time.perf_counter() - began


def optimize(study):
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study.optimize(lambda trial: trial.suggest_float("x", -10, 10) ** 2, n_trials=1)


def tune(client, trials):
    began = time.perf_counter()
    study = optuna.create_study(storage=DaskStorage())
    client.gather([client.submit(optimize, study, pure=False) for _ in range(trials)])
    assert len(study.trials) == trials
    return time.perf_counter() - began


if __name__ == "__main__":
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        # The small rounds load the libraries everywhere.
        boost(client, 8_000), tune(client, 4)
        print(json.dumps({"xgboost_s": round(boost(client, 400_000), 2), "optuna_s": round(tune(client, TRIALS), 2)}))
