"""Ordinary Pyomo, where laziness or tracing could change the meaning."""

import pickle

import pyomo.environ as pyo
import pytest

import svmopt
from svmopt import formulations
from svmopt.modelling import Model

X, y = [[0.0], [1], [2], [4], [5], [6], [-3]], [0, 0, 0, 1, 1, 1, 1]


@pytest.mark.parametrize(
    ("edit", "optimum"),
    [
        (lambda w: w[0].setub(0.5), 36.25),
        (lambda w: w[0].fix(0.5), 36.25),
        (lambda w: w.setub(0.9), 33.62),
        (lambda w: w[0].setub(None), 16),
    ],
)
def test_edits_of_whole_number_bounds(edit, optimum):
    m = Model()
    m.J = pyo.RangeSet(0, 1)
    m.w = pyo.Var(m.J, bounds=(-1, 1))
    m.objective = pyo.Objective(rule=lambda m: sum((m.w[j] - 5) ** 2 for j in m.J))
    edit(m.w)
    assert svmopt.solve(m).objective == pytest.approx(optimum)


def test_a_default_is_read_when_pyomo_would_read_it():
    models = []
    for cap in (1.0, 2.0, 3.0):
        m = Model()
        m.J = pyo.RangeSet(0, 1)
        m.w, m.cap = pyo.Var(m.J), pyo.Param(m.J, mutable=True, default=lambda m, j: cap)  # noqa: B023
        m.limit = pyo.Constraint(m.J, rule=lambda m, j: m.w[j] <= m.cap[j])
        m.objective = pyo.Objective(rule=lambda m: -sum(m.w[j] for j in m.J))
        models.append(m)
    assert [svmopt.solve(m).objective for m in models] == pytest.approx([-2, -4, -6])


def test_a_rule_is_called_as_pyomo_calls_it():
    optima = []
    for m in (Model(), pyo.ConcreteModel()):
        m.w = pyo.Var()
        m.objective = pyo.Objective(expr=-m.w)
        m.limit = pyo.Constraint(rule=lambda m, tight=True: m.w <= (1 if tight else 5))
        optima.append(svmopt.solve(m).objective)
    assert optima[0] == pytest.approx(optima[1])


def test_an_index_made_of_text():
    m = Model()
    m.S = pyo.Set(initialize=["a", "b"])
    m.v = pyo.Var(["a_hi", "b_hi"], bounds=(1, 2))
    m.objective = pyo.Objective(rule=lambda m: sum(m.v[s + "_hi"] for s in m.S))
    assert svmopt.solve(m).objective == pytest.approx(2)


def test_a_model_pickles():
    m = formulations.soft_margin(X, y)
    assert svmopt.solve(pickle.loads(pickle.dumps(m))).objective == pytest.approx(svmopt.solve(m).objective)
