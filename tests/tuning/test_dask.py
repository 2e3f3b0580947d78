"""The same calls on a real cluster: two workers of two threads each, over TCP on loopback."""

import asyncio
import math

from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris

import svmopt


def test_folds_and_pairs_run_on_a_cluster_that_loses_a_worker(needs, tmp_path):
    needs(module="distributed")
    from distributed import Client, LocalCluster, get_worker

    X, y = load_iris(return_X_y=True)
    settings = {"C": [0.1, 10], "gamma": [0.01, 0.1, 1], "cv": 3, "test_size": 0}

    def formulation(X, y, *, C, kernel):
        (tmp_path / f"pair {y.min()} {y.max()} {in_a_worker()}").touch()
        return svmopt.formulations.kernel_dual(X, y, C=C, kernel=kernel)

    def in_a_worker():
        try:
            return get_worker() is not None
        except ValueError:
            return False

    def scorer(model, X, y):
        worker = get_worker()
        if worker.name != 0:
            return model.score(X, y)
        closing = asyncio.run_coroutine_threadsafe(worker.close(executor_wait=False), worker.loop.asyncio_loop)
        closing.result(60)
        return math.nan  # this worker is gone in the middle of its job, which must run again on the other

    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=2,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        local_directory=tmp_path,
    )
    with cluster, Client(cluster) as client, parallel_config("dask"):
        model = svmopt.SVC(formulation=formulation).fit(X, y)
        tuning = svmopt.tune(X, y, scoring=scorer, **settings)
        assert len(client.nthreads()) == 1

    assert len(list(tmp_path.glob("pair * True"))) == 3
    assert_allclose(model.decision_function(X), svmopt.SVC().fit(X, y).decision_function(X))
    alone = svmopt.tune(X, y, **settings)
    assert_array_equal(tuning.table["mean_score"], alone.table["mean_score"])
    assert tuning.best_params == alone.best_params
