"""The compiled RBF products, against the C library and scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel

from svmopt.kernels import RBF
from svmopt.kernels.fused import FusedRBF


@pytest.mark.parametrize(("dtype", "floor", "error"), [(np.float64, -495, 2 * 2.0**-52), (np.float32, -60, 1e-6)])
def test_exponentials_are_as_accurate_as_stated(dtype, floor, error):
    x = np.r_[np.linspace(floor, 1, 100_001), -np.logspace(-20, 0, 1000), -1e30].astype(dtype)
    values = FusedRBF(np.ones((1, 1), dtype), x[:, None]).write_rows([0], np.empty((1, len(x)), dtype))[0]
    assert np.abs(values[:-1] / np.exp(x[:-1].astype(np.longdouble)) - 1).max() <= error
    assert values[-1] == values[0]


@pytest.mark.parametrize(("dtype", "error"), [(np.float64, 1e-14), (np.float32, 1e-5)])
@pytest.mark.parametrize(("height", "width"), [(1, 1), (3, 31), (65, 32), (130, 257)])
def test_blocks_of_any_shape_write_nothing_outside_themselves(height, width, dtype, error):
    X, memory = np.random.default_rng(0).normal(size=(300, 3)), np.full((height + 2, width), 7.0)
    block = FusedRBF.of(RBF(0.3), X).restricted(np.arange(300), np.arange(width), dtype)
    block.write_rows(np.arange(height), memory[1:-1])
    assert_allclose(memory[1:-1], rbf_kernel(X[:height], X[:width], gamma=0.3), atol=error)
    assert (memory[[0, -1]] == 7).all()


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
