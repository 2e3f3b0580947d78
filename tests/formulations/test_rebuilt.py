"""A built-in formulation that a user rebuilds predicts with what it then is, not with the `decision` left behind."""

import pickle

import numpy as np
import pyomo.environ as pyo
import pytest

import svmopt
from svmopt import formulations as F
from svmopt.modelling import classification_model
from svmopt.results.decision.declared import has_decision

X, Y = np.array([[1.0], [3.0]]), [-1, 1]  # the widest margin is f(x) = x - 2


def dot(m, i):
    return sum(m.w[j] * m.x[i, j] for j in m.J)


@pytest.mark.parametrize("name", F.__all__)
def test_each_formulation_declares_its_decision(name):
    m = getattr(F, name)(*([X] if name == "one_class" else [X, Y]))
    assert all(map(has_decision, (m, m.clone(), pickle.loads(pickle.dumps(m)))))


def test_a_margin_with_the_other_sign_of_b():
    m = F.hard_margin(X, Y)
    m.margin.deactivate()
    m.mine = pyo.Constraint(m.I, rule=lambda m, i: m.y[i] * (dot(m, i) - m.b) >= 1)
    assert svmopt.solve(m).decision_function(X) == pytest.approx([-1, 1])


def test_a_primal_without_its_intercept():
    m = F.hard_margin(X - 1.5, Y)
    del m.margin, m.b
    m.margin = pyo.Constraint(m.I, rule=lambda m, i: m.y[i] * dot(m, i) >= 1)
    assert svmopt.solve(m).decision_function([[0], [1]]) == pytest.approx([0, 2])


def test_a_dual_without_its_equality():
    m = F.kernel_dual(X - 1.5, Y, C=100)
    m.balance.deactivate()
    assert svmopt.solve(m).decision_function([[0], [1]]) == pytest.approx([0, 2])


def test_a_dual_with_its_objective_turned_round():
    m = F.kernel_dual(X, Y, C=100)
    m.objective.deactivate()
    m.cost = pyo.Objective(expr=-2 * m.objective.expr)
    assert svmopt.solve(m).decision_function(X) == pytest.approx([-1, 1])


def test_a_users_own_decision_is_never_dropped():
    m = classification_model(X, Y)
    m.w, m.b = pyo.Var(m.J), pyo.Var()
    m.decision = pyo.Expression(m.I, rule=lambda m, i: dot(m, i) + m.b)
    del m.b
    m.b = pyo.Var()
    m.objective = pyo.Objective(expr=m.w[0] ** 2)
    m.margin = pyo.Constraint(m.I, rule=lambda m, i: m.y[i] * (dot(m, i) - m.b) >= 1)
    with pytest.raises(svmopt.ModelError, match="uses b, which was since deleted"):
        svmopt.solve(m).predict(X)
