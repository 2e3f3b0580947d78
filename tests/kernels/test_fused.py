"""The compiled RBF products, against the C library and scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel

from svmopt.kernels import RBF
from svmopt.kernels.fused import FusedRBF, exp32, exp64


@pytest.mark.parametrize(("function", "dtype", "floor"), [(exp64, np.float64, -495), (exp32, np.float32, -60)])
def test_exponentials_are_within_two_units_in_the_last_place(function, dtype, floor):
    x = np.r_[np.linspace(floor, 1, 100_001), -np.logspace(-20, 0, 1000), 0].astype(dtype)
    values = np.append(x, dtype(-1e30))
    function(values)
    assert np.abs(values[:-1] / np.exp(x.astype(np.longdouble)) - 1).max() <= 2 * np.finfo(dtype).eps
    assert values[-1] == values[0] and values[-2] == 1


@pytest.mark.parametrize("support", [0, 1, 64, 512, 700, 1100])
def test_products_for_any_support(support):
    rng = np.random.default_rng(0)
    X, V = rng.normal(5, 1, (1100, 3)), rng.normal(size=(1100, 2))
    V[rng.permutation(1100)[support:]] = 0
    K, fused = rbf_kernel(X, gamma=0.3), FusedRBF.of(RBF(0.3), X)
    assert_allclose(fused.times(V), K @ V, atol=1e-11)
    assert_allclose(fused.times(V[:, 0]), K @ V[:, 0], atol=1e-11)
    rows, kept = np.flatnonzero(V[:, 0]), np.zeros((support // 2, 1100))
    assert_allclose(fused.weighted_rows(rows, V[rows].T, kept), V.T @ K, atol=1e-11)
    assert_allclose(kept, K[rows[: support // 2]], atol=1e-13)
