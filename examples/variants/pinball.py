"""The pinball SVM (Huang, Shi and Suykens), which also charges rows that lie far on their own side.

min  1/2 w.w + C sum_i xi_i
s.t. 1 - xi_i <= y_i f(x_i) <= 1 + xi_i / tau    for all i
"""

import pyomo.environ as pyo

from svmopt.modelling import classification_model, positive_param


def pinball(X, y, *, C=1.0, tau=0.5):
    m = classification_model(X, y)
    m.C, m.tau = positive_param("C", C), positive_param("tau", tau)
    m.w, m.b = pyo.Var(m.J), pyo.Var()
    m.xi = pyo.Var(m.I)

    @m.Expression(m.I)
    def decision(m, i):
        return sum(m.w[j] * m.x[i, j] for j in m.J) + m.b

    @m.Objective()
    def objective(m):
        return 0.5 * sum(m.w[j] ** 2 for j in m.J) + m.C * sum(m.xi[i] for i in m.I)

    @m.Constraint(m.I)
    def near(m, i):
        return m.y[i] * m.decision[i] >= 1 - m.xi[i]

    @m.Constraint(m.I)
    def far(m, i):
        return m.y[i] * m.decision[i] <= 1 + m.xi[i] / m.tau

    return m
