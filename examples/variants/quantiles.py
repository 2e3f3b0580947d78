"""Quantile regression with curves that do not cross on the data (Takeuchi et al.). f_q(x) = w_q.x + b_q.

min  1/2 sum_q w_q.w_q + C sum_q sum_i max(q r_iq, (q - 1) r_iq),    r_iq = y_i - f_q(x_i)
s.t. f_q(x_i) <= f_q'(x_i)    for all i, where q' is the level after q

It predicts one column for each level.
"""

import pyomo.environ as pyo

from svmopt.modelling import maximum, positive_param, regression_model


def quantiles(X, y, *, C=1.0, levels=(0.1, 0.5, 0.9)):
    m = regression_model(X, y)
    m.C = positive_param("C", C)
    m.Q = pyo.Set(initialize=sorted(levels))
    m.w, m.b = pyo.Var(m.Q, m.J), pyo.Var(m.Q)

    @m.Expression(m.I, m.Q)
    def decision(m, i, q):
        return sum(m.w[q, j] * m.x[i, j] for j in m.J) + m.b[q]

    def loss(m, i, q):
        residual = m.y[i] - m.decision[i, q]
        return maximum(q * residual, (q - 1) * residual)

    @m.Objective()
    def objective(m):
        norm = sum(m.w[q, j] ** 2 for q in m.Q for j in m.J)
        return 0.5 * norm + m.C * sum(loss(m, i, q) for i in m.I for q in m.Q)

    @m.Constraint(m.I, m.Q)
    def no_crossing(m, i, q):
        if q == m.Q.last():
            return pyo.Constraint.Skip
        return m.decision[i, q] <= m.decision[i, m.Q.next(q)]

    return m
