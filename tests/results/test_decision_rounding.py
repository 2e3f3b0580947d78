"""Rounding never decides a label."""

import pickle

import numpy as np
import pytest

import svmopt
from svmopt import formulations as F
from svmopt.kernels import RBF, Polynomial


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
@pytest.mark.parametrize(("kernel", "shift"), [(None, 3), (RBF(0.5), 0), (RBF(20), 1e4), (Polynomial(coef0=1), 3)])
def test_a_row_on_a_one_class_boundary_is_inside(kernel, shift, solver, tmp_path):
    """A multiplier below its cap of 1 means that the row has no slack."""
    X = np.random.default_rng(1).normal(size=(80, 3)) + shift
    formulation = F.one_class if kernel is None else svmopt.kernelize(F.one_class, kernel)
    result = svmopt.solve(formulation(X, nu=0.21), solver)
    inside = result.multipliers("margin") < 1 - 1e-4
    outside = result.value("xi") > 1e-5
    assert (result.multipliers("margin")[inside] > 1e-4).any()
    result.save(tmp_path / "model.svm")
    for model in (result, svmopt.load(tmp_path / "model.svm"), pickle.loads(pickle.dumps(result))):
        together, alone = model.predict(X), np.concatenate([model.predict(row[None]) for row in X])
        assert np.array_equal(together, alone)
        assert (together[inside] == 1).all() and (together[outside] == -1).all()
        assert np.array_equal(model.decision_function(X) >= 0, together == 1)


def test_a_point_midway_between_mirrored_classes_takes_the_first_label():
    rng = np.random.default_rng(0)
    half, midway = rng.normal(size=(20, 3)) + np.array([2, 0, 0]), rng.normal(size=(50, 3)) * [0, 1, 1]
    result = svmopt.solve(F.kernel_dual(np.vstack([half, half * [-1, 1, 1]]), ["a"] * 20 + ["b"] * 20, kernel="rbf"))
    assert set(result.predict(midway)) == {result.predict(row[None])[0] for row in midway} == {"a"}
    assert set(result.predict(midway - np.array([1e-9, 0, 0]))) == {"b"}
