"""dualize: the written duals come out, and strong duality holds for any convex QP."""

import math
import os

import numpy as np
import pyomo.environ as pyo
import pytest
import scipy.sparse as sp
from pyomo.repn import generate_standard_repn

import svmopt
from svmopt import formulations as F
from svmopt.kernels import RBF

PROGRAMS = int(os.environ.get("SVMOPT_GENERATED_MODELS", 30))


def coefficients(model, names):
    """The expanded model as arrays: Q and c of the objective, the variables' bounds, and the equalities."""
    entries = [entry for name in names for entry in model.component(name).values()]
    assert len(entries) == len(list(model.component_data_objects(pyo.Var)))
    place, size = {id(entry): k for k, entry in enumerate(entries)}, len(entries)

    def read(expression):
        form, Q, c = generate_standard_repn(expression), np.zeros((size, size)), np.zeros(size)
        for (a, b), value in zip(form.quadratic_vars, form.quadratic_coefs, strict=True):
            Q[place[id(a)], place[id(b)]] += value
        c[[place[id(entry)] for entry in form.linear_vars]] = form.linear_coefs
        return Q + Q.T, c, form.constant

    lower, upper, equalities = [entry.lb for entry in entries], np.full(size, np.inf), []
    for row in model.component_data_objects(pyo.Constraint):
        _, c, constant = read(row.body)
        if row.equality:
            equalities.append(np.r_[c, row.ub - constant] / c[0])
        elif row.has_ub():
            (column,) = np.flatnonzero(c)
            upper[column] = (row.ub - constant) / c[column]
    return int(model.objective.sense), *read(model.objective.expr), lower, upper, equalities


@pytest.mark.parametrize("table", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    ("primal", "written", "options"),
    [
        (F.hard_margin, F.kernel_dual, {}),
        (F.soft_margin, F.kernel_dual, {"C": 3.0}),
        (F.soft_margin, F.kernel_dual, {"C": 3.0, "sample_weight": np.arange(1.0, 11)}),
        (F.svr, F.svr_dual, {"C": 2.0, "epsilon": 0.3}),
        (F.svr, F.svr_dual, {"C": math.inf, "epsilon": 0.3}),
    ],
)
def test_the_derived_dual_is_the_written_one(primal, written, options, table, blobs, line):
    X, y = (part[::4] for part in line) if primal is F.svr else (part[::6] for part in blobs)
    ours, theirs = (["above", "below"], ["alpha", "alpha_star"]) if primal is F.svr else (["margin"], ["alpha"])
    derived = coefficients(svmopt.dualize(primal(table(X), y, **options)), ours)
    expected = coefficients(written(X, y, **{"C": math.inf} | options), theirs)
    for found, wanted in zip(derived, expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-12)


def generated_qp(seed):
    """A QP built round a point and multipliers that meet the optimality conditions, and its optimum.

    Every number is a multiple of 1/16, so that the conditions hold exactly. Rounding would leave many of these
    degenerate problems infeasible or unbounded.
    """
    rng = np.random.default_rng(seed)

    def normal(size):
        return np.round(16 * rng.normal(size=size)) / 16

    def uniform(size=None):
        return np.round(16 * rng.random(size)) / 16

    n, rows = rng.integers(1, 7), rng.integers(0, 6)
    root = normal((rng.integers(0, n + 1), n)) * (rng.random(n) < 0.5)
    Q = root.T @ root + np.diag(uniform(n) * (rng.random(n) < 0.4))
    A = normal((rows, n)) * (rng.random((rows, n)) < 0.7)
    A, x = A[A.any(axis=1)], normal(n)

    def limits(value):
        """Lower, upper and multiplier."""
        near, far, price = float(value), 0.5 + uniform(), 0.5 + uniform()
        return [
            *[(near, near, price - 1), (near, None, price), (None, near, -price), (near, near + far, price)],
            *[(near - far, near, -price), (near - far, None, 0), (near - far, near + far, 0), (None, None, 0)],
        ][rng.integers(8)]

    m = pyo.ConcreteModel()
    m.x, m.scalar, m.rows = pyo.Var(range(n - 1)), pyo.Var(), pyo.ConstraintList()
    entries, cost = [*m.x.values(), m.scalar], -Q @ x
    for j, entry in enumerate(entries):
        lower, upper, price = limits(x[j]) if rng.random() < 0.7 else (None, None, 0)
        entry.bounds = lower, upper
        if lower is not None and lower == upper and rng.random() < 0.7:
            entry.bounds = None, None
            entry.fix(lower)
        cost[j] += price
    for row in A:
        lower, upper, price = limits(row @ x)
        if (lower, upper) != (None, None):
            m.rows.add((lower, sum(a * entry for a, entry in zip(row, entries, strict=True)), upper))
        cost += price * row
    sign = int(rng.choice([1, -1]))
    square = sum(Q[j, k] * entries[j] * entries[k] for j in range(n) for k in range(n))
    body = 0.5 * square + sum(c * entry for c, entry in zip(cost, entries, strict=True)) + 7
    m.objective = pyo.Objective(expr=sign * body, sense=sign)
    return m, sign * (0.5 * x @ Q @ x + cost @ x + 7)


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_a_qp_its_dual_and_the_dual_of_that_share_an_optimum(seed):
    model, optimum = generated_qp(seed)
    dual = svmopt.dualize(model)
    assert dual.objective.sense != model.objective.sense
    for m in (model, dual, svmopt.dualize(dual)):
        assert svmopt.solve(m).objective == pytest.approx(optimum, rel=1e-6)


@pytest.mark.parametrize("name", sorted(set(F.__all__) - {"robust", "feature_budget", "hard_margin", "one_class"}))
def test_the_dual_of_a_formulation_predicts_as_it_does(name, blobs):
    X, y = blobs[0][::2], blobs[1][::2]
    options = {"kernel": RBF(gamma=0.5)} if name in ("representer", "kernel_dual", "svr_dual") else {}
    model = getattr(F, name)(X, y, **options)
    primal, dual = (svmopt.solve(m, "clarabel") for m in (model, svmopt.dualize(model)))
    assert dual.objective == pytest.approx(primal.objective, rel=1e-6)
    assert dual.decision_function(blobs[0]) == pytest.approx(primal.decision_function(blobs[0]), abs=1e-5)


def test_the_dual_is_an_ordinary_model_whose_variables_are_the_multipliers(blobs):
    model = F.soft_margin(*blobs)
    dual, primal = svmopt.dualize(model).clone(), svmopt.solve(model, "clarabel")
    pyo.SolverFactory("highs").solve(dual)
    assert dual.objective() == pytest.approx(primal.objective, rel=1e-6)
    assert [dual.margin[i].value for i in dual.I] == pytest.approx(primal.multipliers("margin"), abs=1e-4)


def test_refusals_say_why(blobs):
    with pytest.raises(svmopt.ModelError, match="mixed-integer"):
        svmopt.dualize(F.feature_budget(*blobs))
    with pytest.raises(svmopt.ModelError, match="Expected a Pyomo ConcreteModel"):
        svmopt.dualize(F.soft_margin)
    model = F.soft_margin(*blobs)
    model.objective.sense = pyo.maximize
    with pytest.raises(svmopt.ModelError, match="negative eigenvalue -1"):
        svmopt.dualize(model)
    model = F.soft_margin(*blobs)
    model.loose = pyo.Var()
    model.objective += model.loose
    with pytest.raises(svmopt.UnboundedError, match="loose"):
        svmopt.dualize(model)
