"""The multiclass SVM of Weston and Watkins, with f_c(x) = w_c.x + b_c.

min  1/2 sum_c w_c.w_c + C sum_i sum_{c != y_i} xi_ic
s.t. f_{y_i}(x_i) >= f_c(x_i) + 2 - xi_ic,  xi_ic >= 0    for all i and c != y_i

Adding one number to every b_c changes nothing.
"""

import pyomo.environ as pyo

from svmopt.modelling import multiclass_model, positive_param


def weston_watkins(X, y, *, C=1.0):
    m = multiclass_model(X, y)
    m.C = positive_param("C", C)
    m.w, m.b = pyo.Var(m.L, m.J), pyo.Var(m.L)
    m.xi = pyo.Var(m.I, m.L, within=pyo.NonNegativeReals)

    @m.Expression(m.I, m.L)
    def decision(m, i, c):
        return sum(m.w[c, j] * m.x[i, j] for j in m.J) + m.b[c]

    @m.Objective()
    def objective(m):
        loss = sum(m.xi[i, c] for i in m.I for c in m.L if c != m.y[i])
        return 0.5 * sum(m.w[c, j] ** 2 for c in m.L for j in m.J) + m.C * loss

    @m.Constraint(m.I, m.L)
    def margin(m, i, c):
        if c == m.y[i]:
            return pyo.Constraint.Skip
        return m.decision[i, m.y[i]] >= m.decision[i, c] + 2 - m.xi[i, c]

    return m
