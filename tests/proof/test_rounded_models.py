"""Models whose own numbers strain float64: large offsets, and rows that agree only up to rounding."""

import numpy as np
import pyomo.environ as pyo
import pytest

import svmopt
from svmopt import formulations
from svmopt.kernels import RBF
from svmopt.modelling import multiclass_model
from svmopt.program.reals import Reals
from svmopt.proof.enclosure.dependence import spanning_rows
from svmopt.proof.exact.rational import Terms

rng = np.random.default_rng(3)
X = rng.integers(-9, 10, (20, 2)) * 1.0
y = X @ [2, -1] + rng.integers(-2, 3, 20)
FORMS = {
    "primal": formulations.svr,
    "dual": formulations.svr_dual,
    "kernel dual": lambda X, y, **options: formulations.svr_dual(X, y, kernel=RBF(0.1), **options),
    "kernel primal": svmopt.kernelize(formulations.svr, RBF(0.1)),
}


@pytest.mark.parametrize("offset", [1.7e9, 1.7e12])
@pytest.mark.parametrize("form", FORMS)
def test_an_offset_in_the_targets_goes_into_b(form, offset):
    """Whole targets and a dyadic epsilon make the shift exact."""
    near, far = (svmopt.solve(FORMS[form](X, y + shift, epsilon=0.125)) for shift in (0, offset))
    low, high = far.certificate.bounds
    assert far.status == "optimal" and low - 1e-9 <= near.objective <= high + 1e-9
    assert far.predict(X) - offset == pytest.approx(near.predict(X), abs=1e-3)


def test_rows_that_agree_only_up_to_rounding_give_the_nearest_consistent_answer():
    m = pyo.ConcreteModel()
    m.a, m.b = pyo.Var(), pyo.Var()
    m.c = pyo.Var(bounds=(1, None))
    m.rows = pyo.ConstraintList()
    for row in (m.a + m.c == 0.1, m.b - m.c == 0.2, m.a + m.b == 0.3):  # in binary, 0.1 + 0.2 is not 0.3
        m.rows.add(row)
    m.cost = pyo.Objective(expr=m.c**2 + m.a)
    with pytest.warns(svmopt.SvmoptWarning, match="agree only up to rounding"):
        result = svmopt.solve(m)
    assert result.status == "perturbed" and result.objective == pytest.approx(0.1)
    assert result.certificate.bounds[1] == np.inf  # as written, there is no feasible point


@pytest.mark.parametrize("form", [formulations.soft_margin, formulations.kernel_dual])
def test_an_offset_in_a_feature_keeps_the_decision_values_or_is_not_optimal(form):
    near, shift = svmopt.solve(form(X, y > 0)), np.array([1.7e12, 0])
    far = svmopt.solve(form(X + shift, y > 0))
    edge = np.array([[0.0, (0.004 - near.b) / near.w[1]]])  # just on the positive side
    assert far.status == "optimal" and far.decision_function(edge + shift) == pytest.approx(0.004, abs=1e-3)
    with pytest.warns(svmopt.SvmoptWarning, match="lost in rounding.*Centre the data"):
        assert svmopt.solve(form(X + 1000 * shift, y > 0)).status == "inaccurate"


def test_an_offset_is_noticed_in_a_column_that_begins_with_ties():
    points, labels = np.r_[np.tile(X[:1], (70, 1)), X], np.r_[np.tile(y[:1], 70), y] > 0
    with pytest.warns(svmopt.SvmoptWarning, match="lost in rounding"):
        assert svmopt.solve(formulations.soft_margin(points + np.array([1.7e15, 0]), labels)).status == "inaccurate"


def sum_to_zero(X, labels, *, for_each_row):
    """Lee, Lin and Wahba's SVM. On data of full rank, f sums to 0 at every row exactly if w and b do."""
    m = multiclass_model(X, labels)
    m.w, m.b, m.xi = pyo.Var(m.L, m.J), pyo.Var(m.L), pyo.Var(m.I, m.L, within=pyo.NonNegativeReals)
    m.decision = pyo.Expression(m.I, m.L, rule=lambda m, i, c: sum(m.w[c, j] * m.x[i, j] for j in m.J) + m.b[c])
    m.margin = pyo.Constraint(
        m.I, m.L, rule=lambda m, i, c: pyo.Constraint.Skip if c == m.y[i] else m.decision[i, c] <= m.xi[i, c] - 0.5
    )
    if for_each_row:
        m.centred = pyo.Constraint(m.I, rule=lambda m, i: sum(m.decision[i, c] for c in m.L) == 0)
    else:
        m.centred_w = pyo.Constraint(m.J, rule=lambda m, j: sum(m.w[c, j] for c in m.L) == 0)
        m.centred_b = pyo.Constraint(rule=lambda m: sum(m.b[c] for c in m.L) == 0)
    m.cost = pyo.Objective(rule=lambda m: sum(w**2 for w in m.w.values()) / 2 + sum(m.xi.values()))
    return m


def test_more_dependent_equalities_than_any_solver_would_take():
    points = np.random.default_rng(0).normal(size=(5000, 4))
    labels = (points[:, :3] + points[:, 3:] * [1, 0, -1]).argmax(axis=1)
    each, few = (svmopt.solve(sum_to_zero(points, labels, for_each_row=flag), "tall") for flag in (True, False))
    assert each.status == "optimal" and each.objective == pytest.approx(few.objective, rel=1e-6)


def test_spanning_rows_are_found_only_where_the_rank_is_exactly_low():
    half, none = np.random.default_rng(0).integers(-99, 99, (80, 3)) * 1.0, np.zeros(6, dtype=bool)
    row, col = np.indices((80, 6)).reshape(2, -1)

    def basis(table, limits):
        return spanning_rows(Terms(row, col, table.ravel()), Reals(limits), none, Reals(none))

    exact = Reals(np.c_[half, half]) * np.array([0.1, 0.1, 0.1, 0.3, 0.3, 0.3])
    assert basis(exact, np.zeros(80)).sum() == 3
    assert basis(Reals(exact.value), np.zeros(80)) is None  # the rounded products have rank 6
    assert basis(exact, 1e-30 * np.eye(80)[77]) is None


@pytest.mark.parametrize("square", [0, 1])
def test_an_integer_model_in_large_units(square):
    m = pyo.ConcreteModel()
    m.w, m.z, m.xi = pyo.Var(range(2)), pyo.Var(range(2), within=pyo.Binary), pyo.Var(range(20), bounds=(0, None))
    m.margin = pyo.Constraint(range(20), rule=lambda m, i: np.sign(y[i]) * (X[i] @ [m.w[0], m.w[1]]) >= 1 - m.xi[i])
    m.used = pyo.Constraint(range(2), [-1, 1], rule=lambda m, j, sign: sign * m.w[j] <= 5 * m.z[j])
    m.unit = pyo.Param(initialize=1.0, mutable=True)
    m.cost = pyo.Objective(expr=m.unit * (sum(m.xi.values()) + sum(m.z[j] + square * m.w[j] ** 2 for j in m.w)))
    plain = svmopt.solve(m).objective
    m.unit = 1e12
    result = svmopt.solve(m)
    assert result.status == "optimal" and result.objective == pytest.approx(1e12 * plain)
