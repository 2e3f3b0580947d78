"""Huber regression as a QP (Mangasarian and Musicant): a residual costs its square up to delta, then linearly.

min  1/2 w.w + C sum_i (1/2 z_i^2 + delta t_i)
s.t. -t_i <= y_i - f(x_i) - z_i <= t_i    for all i
"""

import pyomo.environ as pyo

from svmopt.modelling import positive_param, regression_model


def huber(X, y, *, C=1.0, delta=0.5):
    m = regression_model(X, y)
    m.C, m.delta = positive_param("C", C), positive_param("delta", delta)
    m.w, m.b = pyo.Var(m.J), pyo.Var()
    m.z, m.t = pyo.Var(m.I), pyo.Var(m.I)

    @m.Expression(m.I)
    def decision(m, i):
        return sum(m.w[j] * m.x[i, j] for j in m.J) + m.b

    @m.Objective()
    def objective(m):
        loss = sum(0.5 * m.z[i] ** 2 + m.delta * m.t[i] for i in m.I)
        return 0.5 * sum(m.w[j] ** 2 for j in m.J) + m.C * loss

    @m.Constraint(m.I)
    def above(m, i):
        return m.y[i] - m.decision[i] - m.z[i] <= m.t[i]

    @m.Constraint(m.I)
    def below(m, i):
        return m.y[i] - m.decision[i] - m.z[i] >= -m.t[i]

    return m
