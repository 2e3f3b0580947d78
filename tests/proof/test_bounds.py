"""Optima that are hard to prove, and the error bounds that the proofs rest on."""

import math
from fractions import Fraction

import numpy as np
import pytest

import svmopt
from svmopt import formulations as F
from svmopt.kernels import RBF, Polynomial
from svmopt.kernels.gram import Gram
from svmopt.proof.kernel_error import product_error, wide_product
from svmopt.proof.rounding import accurate_product
from svmopt.solving.solve import solve_quietly


def test_accurate_products_hold_the_exact_sum():
    rng = np.random.default_rng(0)
    table, vector = rng.normal(size=(20, 30)) * 10.0 ** rng.integers(-12, 12, (20, 30)), rng.normal(size=30)
    table[:, 0] -= table @ vector / vector[0]
    for row, value, tail, error in zip(table, *accurate_product(table, vector), strict=True):
        exact = sum(Fraction(a) * Fraction(b) for a, b in zip(row, vector, strict=True))
        assert abs(exact - Fraction(value) - Fraction(tail)) <= error <= 1e-28 * np.abs(row) @ np.abs(vector)


@pytest.mark.parametrize("spread", [1, 15, 100])
@pytest.mark.parametrize("kernel", [RBF(0.5), Polynomial(degree=4, coef0=1)])
def test_a_kernel_product_is_within_its_error_bound(kernel, spread):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 3)) + spread * rng.choice([-1, 1], (80, 1))
    gram, v = Gram(kernel, X), rng.normal(size=80)
    wide, error = wide_product(gram, v.astype(np.longdouble), math.inf)
    assert (np.abs(gram @ v - wide) <= product_error(gram, np.abs(v)) + error).all()


def test_a_hard_tube_with_a_kernel_has_bounds_that_meet_those_of_its_dual(blobs):
    X, y = blobs[0][::2], blobs[0][::2, 0] ** 2
    primal = svmopt.solve(svmopt.kernelize(F.svr, RBF(1.0))(X, y, C=math.inf)).certificate.bounds
    dual = svmopt.solve(F.svr_dual(X, y, C=math.inf, kernel=RBF(1.0))).certificate.bounds
    assert max(primal[0], dual[0]) <= min(primal[1], dual[1])


@pytest.mark.parametrize("solver", ["clarabel", "piqp"])
def test_a_nu_form_whose_optimum_is_zero(solver):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(28, 2))
    model = svmopt.kernelize(F.nu_svc, Polynomial(degree=2, gamma=1))(X, X[:, 0] + rng.normal(size=28) > 0, nu=0.2)
    result = solve_quietly(model, solver)
    assert result.status == "optimal" and result.certificate.bounds[0] <= 0 <= result.certificate.bounds[1]
