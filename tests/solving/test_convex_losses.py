"""Smooth convex losses are certified in every form, and match CVXPY."""

import math
import runpy
from pathlib import Path

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest
from numpy.testing import assert_allclose
from pyomo.environ import exp, log, sqrt
from sklearn.linear_model import LogisticRegression

import svmopt
from svmopt import formulations as F
from svmopt.kernels import RBF
from svmopt.modelling import classification_model, maximum
from svmopt.results.optimum import optimal_face

rng = np.random.default_rng(0)
X = rng.normal(size=(30, 3))
y = np.where(X[:, 0] + rng.normal(size=30) > 0, 1, -1)
KERNEL = RBF(0.3)
ROOT = np.linalg.cholesky(KERNEL(X, X))
LOSSES = {
    "softplus": (lambda z: log(1 + exp(-z)), lambda z: cp.logistic(-z)),
    "likelihood": (lambda z: -log(1 / (1 + exp(-z))), lambda z: cp.logistic(-z)),
    "exponential": (lambda z: exp(-z), lambda z: cp.exp(-z)),
    "negative log": (lambda z: -log(z + 3), lambda z: -cp.log(z + 3)),
    "entropy": (lambda z: (3 - z) * log(3 - z), lambda z: -cp.entr(3 - z)),
    "power": (lambda z: abs(1 - z) ** 1.5, lambda z: cp.abs(1 - z) ** 1.5),
    "power of a hinge": (lambda z: maximum(0, 1 - z) ** 3, lambda z: cp.pos(1 - z) ** 3),
    "inverse power": (lambda z: (2 / (z + 2)) ** 1.5, lambda z: 2**1.5 * cp.power(z + 2, -1.5)),
    "root": (lambda z: -sqrt(z + 2), lambda z: -cp.sqrt(z + 2)),
    "log-sum-exp": (
        lambda z: log(1 + exp(-z) + 2 * exp(z - 3)),
        lambda z: cp.log_sum_exp(cp.vstack([0 * z, -z, z - 3 + np.log(2)]), axis=0),
    ),
    "mixed": (lambda z: maximum(0, 1 - z) + 2 ** (-z), lambda z: cp.pos(1 - z) + cp.exp(-z * np.log(2))),
    "composed": (lambda z: exp(maximum(0, 1 - z)), lambda z: cp.exp(cp.pos(1 - z))),
}


def with_loss(loss, *, by_rule=True):
    def formulation(X, y):
        m = classification_model(X, y)
        m.w, m.b = pyo.Var(m.J), pyo.Var()
        m.decision = pyo.Expression(m.I, rule=lambda m, i: sum(m.w[j] * m.x[i, j] for j in m.J) + m.b)

        def cost(m):
            return sum(m.w[j] ** 2 for j in m.J) / 2 + 2 * sum(loss(m.y[i] * m.decision[i]) for i in m.I)

        m.cost = pyo.Objective(rule=cost) if by_rule else pyo.Objective(expr=cost(m))
        return m

    return formulation


def optimum(features, loss, limits=lambda z: []):
    w = cp.Variable(features.shape[1])
    z = cp.multiply(y, features @ w + cp.Variable())
    return cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + 2 * cp.sum(loss(z))), limits(z)).solve(cp.CLARABEL)


def assert_optimum(model, expected, solver="auto"):
    result = svmopt.solve(model, solver)
    assert result.status == "optimal" and result.objective == pytest.approx(expected, rel=1e-6)
    return result


@pytest.mark.parametrize("name", LOSSES)
def test_the_primal_its_dual_and_its_kernel_form(name):
    formulation, expected = with_loss(LOSSES[name][0]), optimum(X, LOSSES[name][1])
    primal, dual = (assert_optimum(m, expected) for m in (formulation(X, y), svmopt.dualize(formulation(X, y))))
    assert_allclose(dual.decision_function(X), primal.decision_function(X), atol=1e-4)
    assert_optimum(formulation(X, y), expected, "clarabel")
    assert_optimum(svmopt.kernelize(formulation, KERNEL)(X, y), optimum(ROOT, LOSSES[name][1]), "smo")


@pytest.mark.parametrize("solver", ["tall", "ipopt", "highs"])
def test_logistic_regression(solver):
    weights = np.arange(30) % 3
    model, reference = F.logistic(X, y, C=3, sample_weight=weights), LogisticRegression(C=3, tol=1e-12)
    result = svmopt.solve(model, solver)
    assert result.status == "optimal"
    assert_allclose(result.w, reference.fit(X, y, weights).coef_[0], atol=1e-5)
    assert_optimum(svmopt.dualize(model), result.objective)


@pytest.mark.parametrize("by_rule", [True, False])
def test_where_exp_overflows(by_rule):
    far = X.copy()
    far[np.argmax(y), 0] = 2000
    result = svmopt.solve(with_loss(lambda z: log(1 + exp(z)) - z, by_rule=by_rule)(far, y))
    reference = LogisticRegression(C=2, solver="newton-cholesky", tol=1e-12).fit(far, y)
    assert result.status == "optimal" and "the objective" in result.certificate.checks[0]
    assert_allclose(result.w, reference.coef_[0], atol=1e-4)


def test_a_written_out_objective_has_a_dual_and_a_kernel_form():
    loss, reference = LOSSES["softplus"]
    assert_optimum(svmopt.dualize(with_loss(loss, by_rule=False)(X, y)), optimum(X, reference))
    assert_optimum(svmopt.kernelize(with_loss(loss, by_rule=False), KERNEL)(X, y), optimum(ROOT, reference))


def test_a_smooth_term_in_a_constraint():
    m = with_loss(lambda z: maximum(0, 1 - z))(X, y)
    m.budget = pyo.Constraint(rule=lambda m: sum(exp(-m.y[i] * m.decision[i]) for i in m.I if i < 8) <= 2)
    result = assert_optimum(m, optimum(X, lambda z: cp.pos(1 - z), lambda z: [cp.sum(cp.exp(-z[:8])) <= 2]))
    assert result.multipliers("budget") > 0
    with pytest.raises(svmopt.ModelError, match="perspective"):
        svmopt.dualize(m)


def test_the_largest_entropy_and_its_multiplier():
    m = pyo.ConcreteModel()
    m.p, m.dual = pyo.Var(range(4), bounds=(0, 1)), pyo.Suffix(direction=pyo.Suffix.IMPORT)
    m.entropy = pyo.Objective(expr=-sum(p * log(p) for p in m.p.values()), sense=pyo.maximize)
    m.total = pyo.Constraint(expr=sum(m.p.values()) == 1)
    assert_optimum(m, math.log(4))
    assert m.dual[m.total] == pytest.approx(math.log(4) - 1)


def test_the_derivation_holds_at_the_optimum_and_what_has_no_meaning_is_refused():
    model = F.logistic(X, y)
    result = svmopt.solve(model)
    assert max(svmopt.kkt(model, result).residuals.values()) < 1e-6
    with pytest.raises(svmopt.ModelError, match="not rational"):
        result.exact()
    with pytest.raises(svmopt.ModelError, match="smooth"):
        _ = result.slacks
    with pytest.raises(svmopt.ModelError, match="convex position"):
        svmopt.solve(with_loss(lambda z: -exp(-z))(X, y))


def test_intercepts_that_may_all_shift_are_centred_without_a_linear_program(monkeypatch):
    monkeypatch.setattr(optimal_face, "linprog", None)
    X = np.random.default_rng(0).normal(size=(400, 3))
    y = (X + np.random.default_rng(1).normal(size=X.shape)).argmax(axis=1)
    multinomial = runpy.run_path(str(Path(__file__).parents[2] / "examples/variants/multinomial.py"))["multinomial"]
    expected = LogisticRegression(tol=1e-10).fit(X, y).intercept_
    assert svmopt.solve(multinomial(X, y)).b == pytest.approx(expected - expected[0], abs=1e-6)
