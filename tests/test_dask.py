"""The same calls on a real cluster: two worker processes of two threads each, on loopback."""

import os

import numpy as np
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris
from sklearn.metrics import f1_score
from svmopt.formulations import kernel_dual

from svmopt import SVC, tune


def test_folds_and_pairs_run_on_a_cluster_that_loses_a_worker(needs, tmp_path):
    needs(module="distributed")
    from distributed import Client, LocalCluster

    X, y = load_iris(return_X_y=True)
    settings = {"C": [0.1, 10], "gamma": [0.01, 0.1, 1], "cv": 3}
    home, log, lost = os.getpid(), tmp_path / "processes", tmp_path / "lost"

    def noted():
        with log.open("a") as file:
            print(os.getpid(), file=file)

    def scorer(model, X, y):
        noted()
        if os.getpid() != home and len(log.read_text().split()) > 6:
            try:
                lost.mkdir()
            except FileExistsError:
                pass
            else:
                os._exit(1)  # one worker dies in the middle of a job
        return f1_score(y, model.predict(X), average="macro")

    def formulation(X, y, *, C, kernel):
        noted()
        return kernel_dual(X, y, C=C, kernel=kernel)

    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        local_directory=tmp_path,
    )
    with cluster, Client(cluster), parallel_config("dask"):
        model = SVC(formulation=formulation).fit(X, y)
        assert set(log.read_text().split()) - {str(home)}
        log.unlink()
        tuning = tune(X, y, scoring=scorer, **settings)

    assert lost.exists()
    assert_allclose(model.decision_function(X), SVC().fit(X, y).decision_function(X))
    alone = tune(X, y, scoring="f1_macro", **settings)
    assert np.array_equal(tuning.table["mean_score"], alone.table["mean_score"])
    assert (tuning.best_params, tuning.test_score) == (alone.best_params, pytest.approx(alone.test_score))
