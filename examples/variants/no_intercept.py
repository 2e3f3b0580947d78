"""The soft margin with no intercept. Its dual has bounds and no equality.

min  1/2 w.w + C sum_i xi_i
s.t. y_i w.x_i >= 1 - xi_i,  xi_i >= 0    for all i
"""

import pyomo.environ as pyo

from svmopt.modelling import classification_model, positive_param


def no_intercept(X, y, *, C=1.0):
    m = classification_model(X, y)
    m.C = positive_param("C", C)
    m.w = pyo.Var(m.J)
    m.xi = pyo.Var(m.I, within=pyo.NonNegativeReals)

    @m.Expression(m.I)
    def decision(m, i):
        return sum(m.w[j] * m.x[i, j] for j in m.J)

    @m.Objective()
    def objective(m):
        return 0.5 * sum(m.w[j] ** 2 for j in m.J) + m.C * sum(m.xi[i] for i in m.I)

    @m.Constraint(m.I)
    def margin(m, i):
        return m.y[i] * m.decision[i] >= 1 - m.xi[i]

    return m
