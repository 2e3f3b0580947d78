"""What the mathematics promises for any data."""

import warnings

import numpy as np
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose

import svmopt
from svmopt import formulations as F
from svmopt.kernels import RBF

pytestmark = pytest.mark.filterwarnings("ignore:The optimum is a constant function")


@st.composite
def problems(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    rows, features = draw(st.integers(2, 30)), draw(st.integers(1, 4))
    y = np.r_[-1, 1, rng.choice([-1, 1], rows - 2)]
    X = rng.normal(size=(rows, features)) + draw(st.sampled_from([0, 1, 4])) * y[:, None]
    if draw(st.booleans()):
        X = np.round(X)  # ties, duplicates and rows of both classes at one point
    return X, y, 10.0 ** draw(st.integers(-3, 3)), rng


forms = st.sampled_from([F.soft_margin, F.hinge, F.kernel_dual, F.representer])


def assert_same_scores(first, second):
    assert_allclose(first, second, atol=1e-6, rtol=1e-6)


@given(problems())
def test_weak_and_strong_duality(problem):
    X, y, C, rng = problem
    primal, dual = (svmopt.solve(build(X, y, C=C)).objective for build in (F.soft_margin, F.kernel_dual))
    assert primal == pytest.approx(dual, rel=1e-9)
    w, b, alpha = rng.normal(size=X.shape[1]), rng.normal(), rng.uniform(0, C, len(y))
    sums = np.where(y > 0, alpha[y > 0].sum(), alpha[y < 0].sum())
    alpha *= sums.min() / sums
    assert alpha.sum() - np.sum((alpha * y @ X) ** 2) / 2 <= primal * (1 + 1e-12)
    assert w @ w / 2 + C * np.maximum(0, 1 - y * (X @ w + b)).sum() >= dual * (1 - 1e-12)


@given(problems(), forms)
def test_row_order_translation_and_rotation_change_nothing(problem, build):
    X, y, C, rng = problem
    order, rotation = rng.permutation(len(y)), np.linalg.qr(rng.normal(size=(X.shape[1],) * 2))[0]
    moved = X @ rotation + 1000 * rng.normal(size=X.shape[1])
    first, second = svmopt.solve(build(X, y, C=C)), svmopt.solve(build(moved[order], y[order], C=C))
    assert second.objective == pytest.approx(first.objective, rel=1e-8)
    assert_same_scores(second.decision_function(moved), first.decision_function(X))


@given(problems(), forms)
def test_swapped_labels_negate_w_and_b(problem, build):
    X, y, C, _ = problem
    first, second = (svmopt.solve(build(X, labels, C=C)) for labels in (y, -y))
    assert_same_scores(np.r_[second.w, second.b], -np.r_[first.w, first.b])


@given(
    problems(), st.sampled_from([F.soft_margin, F.hinge, F.svr, lambda *a, **k: F.kernel_dual(*a, kernel=RBF(), **k)])
)
def test_a_weight_is_a_number_of_copies(problem, build):
    X, y, C, rng = problem
    copies = np.r_[2, 1, rng.integers(0, 3, len(y) - 2)]
    weighted = svmopt.solve(build(X, y, C=C, sample_weight=copies))
    repeated = svmopt.solve(build(np.repeat(X, copies, axis=0), np.repeat(y, copies), C=C))
    assert weighted.objective == pytest.approx(repeated.objective, rel=1e-9)
    assert_same_scores(weighted.decision_function(X), repeated.decision_function(X))
    assert len(weighted.alpha) == len(y) and not weighted.alpha[copies == 0].any()


@given(problems(), st.sampled_from([F.soft_margin, F.hinge]))
def test_the_lambda_form_is_the_C_form(problem, build):
    X, y, C, _ = problem
    lam = 1 / (2 * C * len(y))
    first, second = svmopt.solve(build(X, y, C=C)), svmopt.solve(build(X, y, lam=lam))
    assert second.objective == pytest.approx(2 * lam * first.objective, rel=1e-9)
    assert svmopt.compare([first, second]).ok


@given(problems(), forms)
def test_slacks_are_hinge_losses_and_w_is_a_sum_of_support_vectors(problem, build):
    X, y, C, _ = problem
    result = svmopt.solve(build(X, y, C=C))
    assert_same_scores(result.slacks, np.maximum(0, 1 - y * result.decision_function(X)))
    assert_same_scores(result.w, result.dual_coef[result.support] @ X[result.support])
    assert (result.alpha[result.roles == "outside"] == 0).all()
    assert_allclose(result.alpha[np.isin(result.roles, ["inside", "misclassified"])], C)


@pytest.mark.parametrize("build", [F.soft_margin, F.hinge, F.kernel_dual, F.representer])
def test_points_that_are_all_zero_have_multipliers(build):
    """Both rows lie inside the margin, so each multiplier is C."""
    assert_allclose(svmopt.solve(build(np.zeros((2, 1)), [-1, 1], C=3)).dual_coef, [-3, 3])


def test_a_degenerate_optimum_is_found_exactly():
    """No slope helps here, so w = 0 and b = -1, where every negative row is on its margin."""
    with warnings.catch_warnings(action="ignore", category=svmopt.SvmoptWarning):  # that the optimum is constant
        result = svmopt.solve(F.soft_margin([[2], [1], [0], [-1], [1], [-1], [-1]], [0, 1, 0, 0, 1, 1, 0], C=10))
    assert_allclose([*result.w, result.b], [0, -1], atol=1e-12)
