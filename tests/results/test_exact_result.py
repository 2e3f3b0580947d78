"""Result.exact gives fractions under the model's own names."""

import pickle
from fractions import Fraction

import numpy as np
import pyomo.environ as pyo
import pytest
from numpy.testing import assert_allclose
from test_inference import RANK, TARGET, X, variant, y

import svmopt
from svmopt import formulations as F
from svmopt.kernels import RBF

X7, Y7 = [[0], [1], [2], [4], [5], [6], [-3]], [0, 0, 0, 1, 1, 1, 1]


@pytest.mark.parametrize(
    ("build", "name"), [(F.soft_margin, "margin"), (F.representer, "margin"), (F.kernel_dual, None)]
)
def test_a_worked_problem(build, name):
    exact = svmopt.solve(build(X7, Y7)).exact()
    alpha = exact.value("alpha") if name is None else exact.multipliers(name)
    assert exact.objective == Fraction(122, 25)
    assert list(alpha) == [Fraction(12, 25), 1, 1, 1, Fraction(12, 25), 0, 1]
    assert all(type(entry) is Fraction for entry in alpha) and "122/25" in repr(exact)


def with_limits():
    m = F.soft_margin(X, y)
    m.limit = pyo.Constraint(expr=-2 * m.w[0] >= -0.25)
    m.pinned = pyo.Constraint(expr=-3 * m.b == 1.5)
    m.xi[5].fix(2)
    return m


@pytest.mark.parametrize(
    "build",
    [
        with_limits,
        lambda: F.least_squares(X, y),
        lambda: F.representer(X, y),
        lambda: F.l1_norm(X, y),
        lambda: F.svr_dual(X, TARGET, kernel=RBF(0.5)),
        lambda: variant("ordinal")(X, RANK, C=3),
        lambda: svmopt.dualize(F.soft_margin(X, y)),
    ],
)
def test_every_name_has_the_shape_and_sign_that_the_result_gives(build):
    result = svmopt.solve(build())
    exact = result.exact()
    low, high = result.certificate.bounds
    assert low <= exact.objective <= high
    for name in {*result._values, *result._multipliers}:
        for read in ("multipliers", "value")[: 1 + (name in result._values)]:
            ours, floats = np.array(getattr(exact, read)(name), dtype=float), getattr(result, read)(name)
            assert ours.shape == np.shape(floats)
            assert_allclose(ours, floats, atol=1e-7, err_msg=f"{read} of {name}")


def test_what_is_not_exact_says_so():
    assert "Gram" in svmopt.solve(F.kernel_dual(X, y, kernel=RBF(0.5))).exact().note
    with pytest.raises(svmopt.ModelError, match="cone"):
        svmopt.solve(F.robust(X, y)).exact()
    with pytest.raises(svmopt.ModelError, match="pickle"):
        pickle.loads(pickle.dumps(svmopt.solve(F.soft_margin(X7, Y7)))).exact()


def test_an_integer_optimum_says_what_it_rests_on():
    assert "rests on the solver's bound" in str(svmopt.solve(F.feature_budget(X, y, norm=1)))
